//go:build linux

package secretfile

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/box/plan/gitmeta"
	"github.com/mitten/mitten/internal/hostfs"
)

type fixture struct {
	*testing.T
	ws, record string
}

func newFixture(t *testing.T) fixture {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("git is not installed")
	}
	ws, err := filepath.EvalSymlinks(t.TempDir())
	f := fixture{t, ws, filepath.Join(t.TempDir(), "state", "dotenv.json")}
	f.must(err)
	f.git("init", "-q")
	return f
}

func (f fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f fixture) git(args ...string) string {
	f.Helper()
	cmd := exec.Command("git", args...)
	cmd.Dir = f.ws
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=/dev/null"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		f.Fatalf("git %v: %v\n%s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (f fixture) write(name, text string) {
	f.Helper()
	f.must(os.MkdirAll(filepath.Dir(filepath.Join(f.ws, name)), 0o755))
	f.must(os.WriteFile(filepath.Join(f.ws, name), []byte(text), 0o644))
}

func (f fixture) saveByRename(name, text string) {
	f.Helper()
	f.write("saving", text)
	f.must(os.Rename(f.ws+"/saving", filepath.Join(f.ws, name)))
}

// own makes a change to a name as the broker does for a sandbox.
func (f fixture) own(s *Set, name string, change func()) {
	f.Helper()
	file := filepath.Join(f.ws, name)
	s.Claim(1, file, true)
	change()
	s.Claimed(file, s.stateOf(name).ID)
	f.must(s.Glance())
	f.must(s.Release(1))
}

func (f fixture) track(name, text string) {
	f.Helper()
	f.write(name, text)
	f.git("add", name)
}

func (f fixture) open() *Set {
	f.Helper()
	s, err := Open(f.ws, gitmeta.Inspect(new(hostfs.Reader), f.ws, nil), f.record, "")
	f.must(err)
	f.Cleanup(s.Close)
	return s
}

func (f fixture) wantHidden(s *Set, names ...string) {
	f.Helper()
	f.must(s.Search())
	f.wantLast(s, names...)
}

// wantLast checks the last answer, with no new search.
func (f fixture) wantLast(s *Set, names ...string) {
	f.Helper()
	var got, want []string
	for _, file := range s.Hidden() {
		got = append(got, file.Path)
	}
	for _, name := range names {
		want = append(want, filepath.Join(f.ws, name))
	}
	if !slices.Equal(got, want) {
		f.Errorf("hidden: %q, want %q", got, want)
	}
}

// settle waits until s relies on its stamps and no longer scans.
func (f fixture) settle(s *Set) {
	for !s.settled {
		time.Sleep(10 * time.Millisecond)
		f.must(s.Search())
	}
}

func TestNamesAndIgnoreAgree(t *testing.T) {
	f := newFixture(t)
	shown := []string{".env.d/x", ".env.defaults", ".env.dist", ".env.example", ".env.local.sample", ".env.template", "sub/.env.example"}
	hidden := []string{".env", ".env.example.bak", ".env.link", ".env.local"}
	f.must(os.Mkdir(f.ws+"/.env.d", 0o755))
	f.must(os.Mkdir(f.ws+"/sub", 0o755))
	for _, name := range slices.Concat(shown, hidden) {
		f.write(name, "x")
	}
	f.must(os.Remove(f.ws + "/.env.link"))
	f.must(os.Symlink("missing", f.ws+"/.env.link"))
	f.must(syscall.Mkfifo(f.ws+"/.env.pipe", 0o600))
	f.wantHidden(f.open(), append(hidden, ".env.pipe")...)

	f.write(".git/ignore", Ignore)
	if got := strings.Fields(f.git("-c", "core.excludesFile=.git/ignore", "ls-files", "-o", "--exclude-standard")); !slices.Equal(got, shown) {
		t.Errorf("git sees %q, want %q", got, shown)
	}
}

func TestChangesBetweenCalls(t *testing.T) {
	f := newFixture(t)
	s := f.open()
	f.settle(s)
	for range 50 {
		f.write(".env", "secret")
		f.wantHidden(s, ".env")
		f.must(os.Remove(f.ws + "/.env"))
		f.wantHidden(s)
	}
}

func TestTrackedFiles(t *testing.T) {
	f := newFixture(t)
	f.track(".env", "A=1")
	f.write(".env", "A=2") // changed before the first look
	s := f.open()
	f.wantHidden(s)

	f.write(".env", "A=3")
	f.wantHidden(f.open())

	f.saveByRename(".env", "A=1") // as git checkout does
	f.track(".env.test", "B=1")   // as git pull does
	f.wantHidden(s)

	f.own(s, ".env", func() { f.saveByRename(".env", "A=4") })
	f.wantHidden(s)
	f.wantHidden(f.open())

	f.saveByRename(".env", "A=secret")
	f.wantHidden(s, ".env")

	f.settle(s)
	f.git("rm", "-q", "--cached", ".env.test")
	f.wantHidden(s, ".env", ".env.test")
}

func TestOnceHiddenStaysHidden(t *testing.T) {
	for _, stored := range []bool{true, false} {
		f := newFixture(t)
		if !stored {
			f.record = ""
		}
		name := ".env.\xff"
		f.write(name, "secret")
		f.track(".env", "public")
		s := f.open()
		f.must(os.Remove(filepath.Join(f.ws, name)))
		f.wantHidden(s)
		f.track(name, "secret")
		f.must(s.Glance())
		f.wantHidden(s, name)
		if stored {
			f.wantHidden(f.open(), name)
		}
	}
}

func TestAnEntryPlantedBeforehandRevealsNothing(t *testing.T) {
	f := newFixture(t)
	f.open()
	f.track(".env", "bait")
	f.must(os.Remove(f.ws + "/.env"))
	f.write(".env", "secret")
	f.wantHidden(f.open(), ".env")
}

func TestFirstLookNeedsRealStatData(t *testing.T) {
	f := newFixture(t)
	f.track(".env.real", "x")
	f.git("update-index", "--add", "--cacheinfo", "100644,"+f.git("rev-parse", ":.env.real")+",.env")
	f.write(".env.real", "changed")
	f.write(".env", "secret")
	f.write(".env.intended", "secret")
	f.git("add", "-N", ".env.intended")
	f.wantHidden(f.open(), ".env", ".env.intended")
}

func TestRecordIsWrittenOnlyOnChange(t *testing.T) {
	f := newFixture(t)
	f.track(".env.test", "x")
	f.write(".env", "secret")
	f.open()
	before, err := StampOf(f.record)
	f.must(err)
	f.write("other", "")
	f.open()
	if after, _ := StampOf(f.record); after != before {
		t.Error("the record was rewritten")
	}
}

func TestDamagedAndNewerRecords(t *testing.T) {
	f := newFixture(t)
	f.track(".env.same", "x")
	f.track(".env", "x")
	f.write(".env", "secret")
	f.wantHidden(f.open())

	f.must(os.WriteFile(f.record, nil, 0o600))
	f.wantHidden(f.open(), ".env")

	f.must(os.WriteFile(f.record, []byte(`{"version": 3, "hidden": {}}`), 0o600))
	if _, err := Open(f.ws, gitmeta.Repo{}, f.record, ""); err == nil || !strings.Contains(err.Error(), "newer") {
		t.Errorf("err = %v", err)
	}
}

func TestFloodingForgetsNothing(t *testing.T) {
	f := newFixture(t)
	f.track(".env.test", "x")
	s := f.open()
	for round := range maxRecorded/1000 + 1 {
		for i := range 1000 {
			f.write(fmt.Sprintf(".env.%d.%d", round, i), "")
		}
		f.must(s.Search())
		for _, file := range s.Hidden() {
			f.must(os.Remove(file.Path))
		}
	}
	if len(s.known.Hidden) != maxRecorded {
		t.Errorf("%d names are recorded", len(s.known.Hidden))
	}
	f.write(".env", "secret")
	f.wantHidden(s, ".env")
	f.git("add", ".env")
	f.wantHidden(f.open(), ".env")

	for i := range maxFiles {
		f.write(fmt.Sprintf(".env.%d", i), "")
	}
	if err := s.Search(); err == nil {
		t.Error("more files than can be hidden gave no error")
	}
}

func TestWritersLoseNoNames(t *testing.T) {
	f := newFixture(t)
	var wg sync.WaitGroup
	for i := range 16 {
		// Each writer has its own folder, so that it alone knows its name.
		ws := t.TempDir()
		f.must(os.WriteFile(fmt.Sprintf("%s/.env.%d", ws, i), nil, 0o600))
		wg.Go(func() {
			if _, err := Open(ws, gitmeta.Repo{}, f.record, ""); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if r, err := load(f.record); err != nil || len(r.Hidden) != 16 {
		t.Errorf("record %+v, err %v", r, err)
	}
}
