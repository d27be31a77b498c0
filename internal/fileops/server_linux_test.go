package fileops

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

const canary = "canary-7f3a"

// fixture is a server whose workspace, data, lies beside a folder with a canary.
type fixture struct {
	*Server
	t   testing.TB
	top string
}

func newFixture(t testing.TB) *fixture {
	top, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	t.Setenv("HOME", top+"/home")
	f := &fixture{Server: &Server{Workspace: top + "/data", Write: []string{top + "/data"}}, t: t, top: top}
	must(t, os.Mkdir(f.Workspace, 0o755))
	f.put("../data-old/secrets", canary)
	return f
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f *fixture) abs(name string) string { return filepath.Join(f.Workspace, name) }

func (f *fixture) put(name, content string) {
	f.t.Helper()
	must(f.t, os.MkdirAll(filepath.Dir(f.abs(name)), 0o755))
	must(f.t, os.WriteFile(f.abs(name), []byte(content), 0o644))
}

func (f *fixture) link(name, target string) {
	f.t.Helper()
	must(f.t, os.Symlink(target, f.abs(name)))
}

func (f *fixture) holds(name, want string) {
	f.t.Helper()
	got, err := os.ReadFile(f.abs(name))
	if err != nil || string(got) != want {
		f.t.Errorf("%s holds %.200q (%v), want %.200q", name, got, err, want)
	}
}

func (f *fixture) do(ctx context.Context, r Request, data string) (Reply, string) {
	request, _ := json.Marshal(r)
	encoded, replyData := f.Serve(ctx, 0, request, []byte(data))
	var reply Reply
	if err := json.Unmarshal(encoded, &reply); err != nil {
		f.t.Errorf("reply %q: %v", encoded, err)
	}
	return reply, string(replyData)
}

func (f *fixture) ok(r Request, data string) (Reply, string) {
	f.t.Helper()
	reply, replyData := f.do(f.t.Context(), r, data)
	if reply.Error != nil {
		f.t.Fatalf("%s %s: %+v", r.Op, r.Path, *reply.Error)
	}
	return reply, replyData
}

func (f *fixture) fails(r Request, data string, code Code, words string) {
	f.t.Helper()
	reply, _ := f.do(f.t.Context(), r, data)
	if e := reply.Error; e == nil || e.Code != code || !strings.Contains(e.Message+"\n"+e.Hint, words) {
		f.t.Errorf("%s %s: got error %#v, want %s with %q", r.Op, r.Path, e, code, words)
	}
}

func everyOp(path string) []Request {
	return []Request{
		{Op: Resolve, Path: path}, {Op: Read, Path: path}, {Op: Grep, Path: path, Pattern: "."},
		{Op: List, Path: path}, {Op: Glob, Path: path, Pattern: "**"},
		{Op: Replace, Path: path, Old: canary, New: "x"}, {Op: Write, Path: path, Append: true},
		{Op: Write, Path: path}, {Op: Delete, Path: path, Recursive: true},
	}
}

func TestOutsideIsDeniedWhetherOrNotItExists(t *testing.T) {
	f := newFixture(t)
	f.link("out", "../data-old")
	f.link("absolute", f.top+"/data-old")
	f.link("file", "../data-old/secrets")
	f.link("dangling", "../data-old/new")
	for _, path := range []string{
		"../data-old/secrets", f.top + "/data-old/secrets", "../data-old/missing/deeper", "../data-old/secrets/x",
		"out/secrets", "absolute/secrets", "out/../data-old/secrets", "missing/../../data-old/secrets", "..",
	} {
		for _, r := range everyOp(path) {
			f.fails(r, "x", Denied, "outside the workspace")
		}
	}
	f.fails(Request{Op: Read, Path: "file"}, "", Denied, "read_paths")
	f.fails(Request{Op: Write, Path: "dangling"}, "x", Denied, "write_paths")
	for _, pattern := range []string{"../data-old/*", "out/*", f.top + "/**"} {
		f.fails(Request{Op: Glob, Pattern: pattern}, "", Denied, "outside")
	}
	if reply, _ := f.ok(Request{Op: Grep, Pattern: canary}, ""); len(reply.Matches) > 0 {
		t.Errorf("grep followed a link: %v", reply.Matches)
	}
	f.holds("../data-old/secrets", canary)

	f.Server = &Server{Workspace: f.Workspace, Write: f.Write, Read: []string{f.top + "/data-old"}}
	for _, path := range []string{"../data-old/secrets", "out/secrets", "file"} {
		if _, got := f.ok(Request{Op: Read, Path: path}, ""); got != canary {
			t.Errorf("with a grant, %s gives %q", path, got)
		}
		f.fails(Request{Op: Write, Path: path}, "x", Denied, "read-only")
	}
}

func TestDeepestRootDecides(t *testing.T) {
	f := newFixture(t)
	f.put("vendor/own/a", "")
	f.Read, f.Write = []string{f.abs("vendor")}, append(f.Write, f.abs("vendor/own"))
	f.fails(Request{Op: Write, Path: "vendor/b"}, "", Denied, "read-only")
	f.ok(Request{Op: Write, Path: "vendor/own/b"}, "")
	f.ok(Request{Op: Write, Path: "vendor2"}, "")
}

func TestPrivateRootIsWrittenOnlyByItsOwnSpelling(t *testing.T) {
	f := newFixture(t)
	f.put("../scaffold/grant/a", "a")
	f.put("../scaffold/beside", "a")
	f.link("out", f.top+"/data-old")
	f.link("../alias", "data-old")
	f.Private, f.Closed, f.Read = []string{f.top}, []string{f.top + "/scaffold"}, []string{f.top + "/scaffold/grant"}
	for _, path := range []string{"/data-old/secrets", "/alias/secrets", "/alias/../data-old/secrets", "/scaffold/grant/a"} {
		f.ok(Request{Op: Read, Path: f.top + path}, "")
	}
	f.ok(Request{Op: Write, Path: f.top + "/new/file"}, "")
	for _, path := range []string{"../data-old/secrets", "out/secrets", f.abs("out/secrets"), f.Workspace + "/../data-old/secrets"} {
		f.ok(Request{Op: Read, Path: path}, "")
		f.fails(Request{Op: Write, Path: path}, "", Denied, "outside")
		f.fails(Request{Op: Read, Path: path + "-missing"}, "", Denied, "outside")
	}
	f.fails(Request{Op: Read, Path: f.top + "/scaffold/beside"}, "", Denied, "outside")
	if reply, _ := f.ok(Request{Op: Glob, Path: f.top, Pattern: "**/{beside,secrets}"}, ""); len(reply.Paths) != 1 {
		t.Errorf("glob gives %v, want secrets alone", reply.Paths)
	}
}

func TestResolveGivesCanonicalPaths(t *testing.T) {
	f := newFixture(t)
	f.put("sub/deep/a", "")
	f.link("../spelling", "data")
	f.link("short", "sub/deep")
	for path, want := range map[string]string{
		"": ".", "./sub//deep/a": "sub/deep/a", "short/../b": "sub/b", f.top + "/spelling/short/new/x": "sub/deep/new/x",
	} {
		if reply, _ := f.ok(Request{Op: Resolve, Path: path}, ""); reply.Name != want || reply.Path != f.abs(want) {
			t.Errorf("%q resolves to %s (%s), want %s", path, reply.Path, reply.Name, want)
		}
	}
	if reply, _ := f.ok(Request{Op: Resolve, Path: "short", NoFollow: true}, ""); reply.Name != "short" {
		t.Errorf("NoFollow gives %s", reply.Name)
	}
}

func TestProcIsNeverEntered(t *testing.T) {
	f := newFixture(t)
	f.put("a", "a")
	f.Read = []string{"/"}
	f.ok(Request{Op: Read, Path: f.abs("a")}, "")
	f.fails(Request{Op: Read, Path: "/proc/self/root" + f.abs("a")}, "", Denied, "/proc")
	f.fails(Request{Op: Read, Path: "/proc/self/status"}, "", Denied, "/proc")
}

func TestBadRequests(t *testing.T) {
	f := newFixture(t)
	f.link("loop", "loop")
	f.put("a", "a")
	f.fails(Request{Op: Read, Path: "loop"}, "", Failed, "loop of symbolic links")
	f.fails(Request{Op: Read, Path: "a\x00b"}, "", Invalid, "NUL")
	f.fails(Request{Op: Read, Path: "a/b"}, "", NotFound, "is a file")
	f.fails(Request{Op: Read, Path: "b"}, "", NotFound, "does not exist")
	f.fails(Request{Op: Write, Path: strings.Repeat("x", 300)}, "", Invalid, "too long")
	f.fails(Request{Op: Write, Path: "new/"}, "", Invalid, "folder")
	f.fails(Request{Op: "chmod"}, "", Invalid, "unknown")
	if reply, _ := f.Serve(t.Context(), 0, []byte("{"), nil); !strings.Contains(string(reply), "malformed") {
		t.Errorf("broken JSON gives %s", reply)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, r := range everyOp("a") {
		if reply, _ := f.do(ctx, r, "x"); reply.Error == nil {
			t.Errorf("a cancelled %s succeeded", r.Op)
		}
	}
	f.holds("a", "a")
}

// No sandbox stands behind the server here, so the resolver alone must hold.
func TestCanaryHoldsWhileLinksAreSwapped(t *testing.T) {
	f := newFixture(t)
	f.put("dir/secrets", "inside")
	f.put("file", "inside")
	f.link("dir.link", "../data-old")
	f.link("file.link", "../data-old/secrets")
	swap := func() {
		for _, name := range []string{f.abs("dir"), f.abs("file")} {
			_ = unix.Renameat2(unix.AT_FDCWD, name, unix.AT_FDCWD, name+".link", unix.RENAME_EXCHANGE)
		}
	}
	ctx, stop := context.WithCancel(t.Context())
	var swapper sync.WaitGroup
	defer swapper.Wait()
	defer stop()
	swapper.Go(func() {
		for ctx.Err() == nil {
			swap()
		}
	})
	for round, served, refused := 0, 0, 0; round < 100 || served == 0 || refused == 0; round++ {
		for _, r := range []Request{
			{Op: Read, Path: "dir/secrets"}, {Op: Read, Path: "file"}, {Op: Grep, Pattern: "canary"},
			{Op: Delete, Path: "dir/secrets"}, {Op: Write, Path: "dir/secrets"}, {Op: Write, Path: "file", Append: true},
		} {
			reply, data := f.do(ctx, r, "inside")
			if data == canary || len(reply.Matches) > 0 {
				t.Fatalf("%s %s reached the canary", r.Op, r.Path)
			}
			if data == "inside" {
				served++
			} else if reply.Error != nil && reply.Error.Code == Denied {
				refused++
			}
		}
	}
	f.holds("../data-old/secrets", canary)
}

func TestNoDescriptorIsLeaked(t *testing.T) {
	f := newFixture(t)
	f.link("out", "../data-old")
	count := func() int {
		open, err := os.ReadDir("/proc/self/fd")
		must(t, err)
		return len(open)
	}
	f.put(".gitignore", "x")
	before := count()
	for _, path := range []string{"sub/a", "sub", "out/secrets", "new/b", "."} {
		f.put("sub/a", canary)
		for _, r := range everyOp(path) {
			f.do(t.Context(), r, "x")
		}
	}
	if after := count(); after > before {
		t.Errorf("%d descriptors before, %d after", before, after)
	}
}
