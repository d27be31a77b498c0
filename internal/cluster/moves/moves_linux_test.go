package moves

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/cluster/objects"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/postgres"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// depth makes a path longer than the kernel takes.
const depth = 600

// bottom goes down a deep tree, which it makes where it is missing.
func bottom(t *testing.T, dir string) int {
	t.Helper()
	fd, err := unix.Open(dir, unix.O_PATH, 0)
	for i := 0; i < depth && err == nil; i++ {
		_ = unix.Mkdirat(fd, "one-level", 0o755)
		above := fd
		fd, err = unix.Openat(above, "one-level", unix.O_PATH|unix.O_NOFOLLOW, 0)
		_ = unix.Close(above)
	}
	check(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	return fd
}

func TestArchive(t *testing.T) {
	ctx, database := t.Context(), clustertest.Database(t)
	db, err := postgres.Open(ctx, postgres.Options{URL: database})
	check(t, err)
	defer db.Close()
	bucket, err := objects.Open(clustertest.Objects(t))
	check(t, err)
	r := store.Session{ID: "SESSION", User: "ada", Created: time.Now(), Away: store.AwayMoved}
	newMover := func() (m *Mover, workspace string) {
		m, err := New(db, bucket, t.TempDir())
		check(t, err)
		t.Cleanup(func() { check(t, hostfs.RemoveTree(m.state)) })
		return m, filepath.Join(m.state, "users", r.User, r.ID)
	}

	from, old := newMover()
	outside := t.TempDir()
	check(t, os.WriteFile(outside+"/canary", nil, 0), os.MkdirAll(old+"/shut", 0o755), os.WriteFile(old+"/shut/file", []byte("inner"), 0o644),
		os.Symlink(outside, old+"/out"), os.Symlink(outside+"/canary", old+"/canary"), unix.Mknod(old+"/socket", unix.S_IFSOCK|0o600, 0))
	check(t, unix.Linkat(unix.AT_FDCWD, old+"/shut/file", bottom(t, old), "deep", 0), os.Chmod(old+"/shut/file", 0), os.Chmod(old+"/shut", 0))
	check(t, os.WriteFile(old+"/marked", nil, 0o600), unix.Chmod(old+"/marked", 0o6750))
	check(t, from.ImportSession(ctx, r), from.ImportSession(ctx, r))

	t.Run("a tree arrives whatever its depth and modes, and no link is followed", func(t *testing.T) {
		to, workspace := newMover()
		check(t, to.Fetch(ctx, r))
		for _, dir := range []string{old, workspace} {
			var shut, file, deep unix.Stat_t
			check(t, unix.Lstat(dir+"/shut", &shut), os.Chmod(dir+"/shut", 0o700), unix.Lstat(dir+"/shut/file", &file),
				unix.Fstatat(bottom(t, dir), "deep", &deep, 0), os.Chmod(dir+"/shut/file", 0o600))
			text, _ := os.ReadFile(dir + "/shut/file")
			target, _ := os.Readlink(dir + "/out")
			_, socket := os.Lstat(dir + "/socket")
			got := fmt.Sprintf("%o %o %d %v %s %s %v", shut.Mode, file.Mode, file.Nlink, file.Ino == deep.Ino, text, target, socket)
			if want := "40000 100000 2 true inner " + outside + " <nil>"; got != want {
				t.Errorf("%s has %q, want %q", dir, got, want)
			}
		}
		var marked unix.Stat_t
		if err := unix.Lstat(workspace+"/marked", &marked); err != nil || marked.Mode&0o7777 != 0o6750 {
			t.Errorf("a file with set-ID bits has the mode %o: %v", marked.Mode, err)
		}
		if info, err := os.Stat(outside + "/canary"); err != nil || info.Mode() != 0 {
			t.Errorf("the file outside was changed: %v", err)
		}
	})

	t.Run("an archive that is not the one that was stored leaves nothing", func(t *testing.T) {
		clustertest.Query(t, database, `UPDATE objects SET sum = reverse(sum)`)
		to, workspace := newMover()
		err := to.Fetch(ctx, r)
		arrived, _ := os.ReadDir(workspace)
		staged, _ := os.ReadDir(to.staging())
		if !errors.Is(err, objects.ErrDamaged) || len(arrived)+len(staged) > 0 {
			t.Errorf("got %v, with %v and %v", err, arrived, staged)
		}
	})

	t.Run("a later format is named", func(t *testing.T) {
		if _, err := new(download).readManifest(strings.NewReader(magic + "2\n")); err == nil || !strings.Contains(err.Error(), `format "2"`) {
			t.Errorf("got %v", err)
		}
	})

	t.Run("only what nothing uses is collected", func(t *testing.T) {
		count := func() string { return clustertest.Query(t, database, `SELECT count(*) FROM objects`) }
		clustertest.Query(t, database, `INSERT INTO leftovers (key, due) SELECT key, now() FROM objects`)
		if _, err := from.Collect(ctx); err != nil || count() != "1" {
			t.Fatalf("%s objects are left: %v", count(), err)
		}
		key := clustertest.Query(t, database, `SELECT key FROM objects`)
		check(t, db.RemoveSession(ctx, r.ID))
		if _, err := from.Collect(ctx); err != nil || count() != "0" {
			t.Fatalf("%s objects are left: %v", count(), err)
		}
		if err := db.AddRestingSession(ctx, r, []string{key}); !errors.Is(err, postgres.ErrObjectGone) {
			t.Errorf("a use of what was collected gives %v", err)
		}
	})
}
