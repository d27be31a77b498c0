package layer_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	it "github.com/mitten/mitten/internal/image/imagetest"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/owners"
	"github.com/mitten/mitten/internal/image/worker"
)

type seen struct {
	Content, Attributes string
	Mode, UID, GID      uint32
	Links               uint64
	Time                int64
}

var look = worker.Define("look", func(root string, _ io.Reader, _ io.Writer) (map[string]seen, error) {
	all := map[string]seen{}
	return all, filepath.Walk(root, func(file string, info fs.FileInfo, err error) error {
		if err != nil || file == root {
			return err
		}
		stat, content, names := info.Sys().(*syscall.Stat_t), "/", make([]byte, 1000)
		switch info.Mode().Type() {
		case 0:
			data, _ := os.ReadFile(file)
			content = string(data)
		case fs.ModeSymlink:
			content, _ = os.Readlink(file)
			content = "-> " + content
		case fs.ModeNamedPipe:
			content = "|"
		}
		n, err := unix.Llistxattr(file, names)
		all[file[1:]] = seen{content, string(names[:max(n, 0)]), stat.Mode & 0o7777, stat.Uid, stat.Gid, uint64(stat.Nlink), stat.Mtim.Sec} //nolint:unconvert // on arm64 it is narrower
		return err
	})
})

func newStore(t *testing.T) layer.Store {
	t.Helper()
	s := layer.Store{State: t.TempDir()}
	release, err := s.Hold()
	if err != nil {
		t.Fatal(err)
	}
	release()
	t.Cleanup(func() {
		if err := layer.Remove(s.Folder()); err != nil {
			t.Error(err)
		}
	})
	return s
}

// stack unpacks layers on one another, and returns what an overlay of them shows.
func stack(t *testing.T, s layer.Store, layers ...[]it.Entry) map[string]seen {
	t.Helper()
	var names []string
	for i, entries := range layers {
		if err := s.Unpack(t.Context(), fmt.Sprint(i), names, bytes.NewReader(it.Layer(t, entries...)), layer.FullBudget()); err != nil {
			t.Fatal(err)
		}
		names = append(names, fmt.Sprint(i))
	}
	all, err := look.Run(t.Context(), worker.View{Folders: []worker.Folder{{Path: s.Folder(), At: "/l"}}, Root: &worker.Overlay{Dir: "/l", Lower: names}}, "/")
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func file(name, body string) it.Entry { return it.File(name, body, 0o644) }

func special(name string, kind byte) it.Entry {
	return it.Entry{Header: tar.Header{Name: name, Typeflag: kind, Mode: 0o666, Devmajor: 1, Devminor: 3}}
}

func TestALayerAppliesToThoseBelow(t *testing.T) {
	t.Parallel()
	all := stack(t, newStore(t), []it.Entry{
		file("gone", "1"), file("tree/a/b", "1"), file("opaque/old", "1"), file("opaque/sub/old", "1"), file("again/old", "1"),
		file("late/old", "1"), file("was-folder/x", "1"), file("was-file", "1"), file("usr/bin/old", "1"), file("target", "1"), file("device", "1"),
		it.Symlink("bin", "usr/bin"), it.Symlink("var/run", "../run/deep"), it.Symlink("was-link", "usr"), it.Symlink("replaced", "target"),
	}, []it.Entry{
		file(".wh.gone", ""), file(".wh.tree", ""), file(".wh.never-there", ""),
		file("opaque/sub/before", "2"), file("opaque/.wh..wh..opq", ""), file("opaque/after", "2"),
		file(".wh.again", ""), file("again/new", "2"), file("late/new", "2"), file(".wh.late", ""),
		file("was-folder", "2"), it.Dir("was-file", 0o755), it.Dir("was-link", 0o755), file("replaced", "2"),
		file("bin/new", "2"), file("bin/.wh.old", ""), file("var/run/pid", "2"), it.Link("hard", "target"),
		file("twice", "first"), file("./twice", "second"), it.Link("twice", "twice"),
		special("device", tar.TypeChar), special("disk", tar.TypeBlock), special("pipe", tar.TypeFifo), file(".wh..wh.plnk/1", ""),
		it.Link("same-disk", "disk"), it.Link("that-disk", "same-disk"), special("bin/tty", tar.TypeChar), it.Link("same-tty", "bin/tty"),
	})
	got := map[string]string{}
	for name, s := range all {
		got[name] = s.Content
	}
	want := map[string]string{
		"opaque": "/", "opaque/sub": "/", "opaque/sub/before": "2", "opaque/after": "2", "again": "/", "again/new": "2", "late": "/", "late/new": "2",
		"was-folder": "2", "was-file": "/", "was-link": "/", "replaced": "2", "target": "1", "hard": "1", "twice": "second", "pipe": "|",
		"usr": "/", "usr/bin": "/", "usr/bin/new": "2", "bin": "-> usr/bin",
		"var": "/", "var/run": "-> ../run/deep", "run": "/", "run/deep": "/", "run/deep/pid": "2",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if all["target"].Links != 2 {
		t.Errorf("a file with a hard link from the layer above has %d names", all["target"].Links)
	}
}

func TestUnpackKeepsWhatIsSafeOfAFile(t *testing.T) {
	t.Parallel()
	marked, later := it.Dir("lower", 0o711), file("later", "\x00")
	marked.PAXRecords = map[string]string{
		"SCHILY.xattr.user.note": "kept", "SCHILY.xattr.user.overlay.opaque": "y", "SCHILY.xattr.trusted.overlay.opaque": "y", "SCHILY.xattr.security.capability": "x",
	}
	later.ModTime, later.Body = time.Unix(4e9, 0), strings.Repeat("\x00", 1<<17)
	all := stack(t, newStore(t), []it.Entry{
		it.Dir("shared", 0o3775).Owned(5, 50), it.Dir("closed", 0), it.File("closed/secret", "s", 0).Owned(1000, 1000), it.Dir("lower", 0o755), file("lower/kept", "1"),
	}, []it.Entry{
		marked, later, it.File("shared/su", "x", 0o6755), file("far", "").Owned(1<<20, 1<<21), it.Symlink("link", "far").Owned(7, 8),
	})
	then := it.Time.Unix()
	want := map[string]seen{
		"shared": {"/", "", 0o3775, 5, 50, 0, then}, "shared/su": {"x", "", 0o755, 0, 0, 0, then},
		"closed": {"/", "", 0, 0, 0, 0, then}, "closed/secret": {"s", "", 0, 1000, 1000, 0, then},
		"lower": {"/", "user.note\x00", 0o711, 0, 0, 0, then}, "lower/kept": {"1", "", 0o644, 0, 0, 0, then},
		"later": {later.Body, "", 0o644, 0, 0, 0, 4e9}, "far": {"", "", 0o644, 65534, 65534, 0, then}, "link": {"-> far", "", 0o777, 7, 8, 0, then},
	}
	for name, w := range want {
		if w.Links = all[name].Links; !owners.Find().Real() {
			w.UID, w.GID = 0, 0
		}
		want[name] = w
	}
	if diff := cmp.Diff(want, all); diff != "" {
		t.Error(diff)
	}
}

func TestNothingInALayerLeadsOut(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	// Anyone could change it, and the store holds it too, which is the folder that the worker is given.
	outside := filepath.Join(s.Folder(), "outside")
	if err := errors.Join(os.Mkdir(outside, 0o777), os.Chmod(outside, 0o777), os.WriteFile(outside+"/canary", []byte("alive"), 0o644)); err != nil {
		t.Fatal(err)
	}
	all := stack(t, s, []it.Entry{it.Symlink("absolute", outside), it.Symlink("given", "/layers/outside"), it.Symlink("up", "../.."), it.Symlink("direct", outside+"/canary")}, []it.Entry{
		file("../../outside/dots", "x"), file(outside+"/named", "x"), file("absolute/through", "x"), file("given/through", "x"), file("up/outside/up", "x"),
		file("direct", "x"), file("absolute/.wh.canary", ""), file("up/outside/.wh.canary", ""), file("given/.wh..wh..opq", ""),
	})
	for _, name := range []string{"outside/dots", "outside/up", outside[1:] + "/named", outside[1:] + "/through", "layers/outside/through", "direct"} {
		if all[name].Content != "x" {
			t.Errorf("%s is not in the image", name)
		}
	}
	for _, target := range []string{outside + "/canary", "../../outside/canary", "/layers/outside/canary"} {
		if err := s.Unpack(t.Context(), "link", nil, bytes.NewReader(it.Layer(t, it.Link("stolen", target))), layer.FullBudget()); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("a hard link to %s: %v", target, err)
		}
	}
	entries, _ := os.ReadDir(outside)
	if text, _ := os.ReadFile(outside + "/canary"); string(text) != "alive" || len(entries) != 1 {
		t.Errorf("outside are %v, and the canary says %q", entries, text)
	}
}

func TestABadLayerLeavesNothing(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	stack(t, s, []it.Entry{file("large", strings.Repeat("x", 6000))})
	tarOf := func(entries ...it.Entry) io.Reader { return bytes.NewReader(it.Layer(t, entries...)) }
	var huge bytes.Buffer
	_ = tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "huge", Size: 1 << 50})
	deep := strings.Repeat("d/", 200)
	for _, c := range []struct {
		tar  io.Reader
		want string
	}{
		{&huge, "more than 128 GiB"},
		{tarOf(file("a", strings.Repeat("x", 6000)), file("b", strings.Repeat("x", 6000))), "more than 128 GiB"},
		{tarOf(file("a", strings.Repeat("x", 6000)), it.Link("copy", "large")), "more than 128 GiB"},
		{io.MultiReader(tarOf(), bytes.NewReader(make([]byte, 2<<20))), "more than 128 GiB"},
		{tarOf(file("a/"+deep+"f", ""), file("b/"+deep+"f", "")), "more than 4000000 files"},
		{tarOf(file(deep+deep+"f", "")), "256 folders"},
		{tarOf(it.Symlink("l", deep), file("l/"+deep[:120]+"f", "")), "256 folders"},
		{tarOf(it.Symlink("l", "l"), file("l/f", "")), "too many levels"},
		{tarOf(file("large/f", "")), "not a directory"},
		{tarOf(file("a/.wh...", "")), "names no file"},
		{tarOf(it.Link("a", "\x1b[2Jmissing")), `"/\x1b[2Jmissing": no such file`},
		{tarOf(special("volume", 'V')), "no kind of file"},
		{io.LimitReader(tarOf(file("cut", strings.Repeat("x", 1000))), 1000), "unexpected EOF"},
		{strings.NewReader(strings.Repeat("no tar", 100)), "invalid tar header"},
		{io.MultiReader(tarOf(file("a", "")), iotest.ErrReader(errors.New("wrong digest"))), "wrong digest"},
	} {
		err := s.Unpack(t.Context(), "bad", []string{"0"}, c.tar, &layer.Budget{Bytes: 10000, Entries: 300})
		if entries, _ := os.ReadDir(s.Folder()); err == nil || !strings.Contains(err.Error(), c.want) || len(entries) != 1 {
			t.Errorf("got %v and the layers %v; want %q", err, entries, c.want)
		}
	}
	left := layer.Budget{Bytes: 10000, Entries: 300}
	if err := s.Unpack(t.Context(), "good", []string{"0"}, tarOf(file(deep+"f", "four"), it.Link("copy", "large")), &left); err != nil || left != (layer.Budget{Bytes: 3996, Entries: 98}) {
		t.Errorf("within its budget: %v, with %+v left", err, left)
	}
}
