package fileops

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func TestEditChangesNoOtherByte(t *testing.T) {
	f := newFixture(t)
	for _, c := range []struct{ name, before, old, new, after string }{
		{"dollars", "a OLD b", "OLD", "$$ $& $1 ${x}", "a $$ $& $1 ${x} b"},
		{"CRLF and Latin-1", "a=1\r\nb=2\r\n# caf\xe9\r\n", "a=1\nb=2", "a=1\nb=3", "a=1\r\nb=3\r\n# caf\xe9\r\n"},
		{"new line in CRLF", "a\r\nb\r\n", "a", "a\nx", "a\r\nx\r\nb\r\n"},
		{"mixed endings", "a\r\nb\nc\r\nd\n", "a\nb\nc", "A\nb\nC", "A\r\nb\nC\r\nd\n"},
		{"line removed", "a\r\nb\r\nc\r\n", "b\n", "", "a\r\nc\r\n"},
		{"CRLF spelled out", "a\r\nb\r\n", "a\r\nb", "a\r\nc", "a\r\nc\r\n"},
		{"CRLF spelled for an LF file", "a\nb\n", "a\r\nb", "a\r\nc", "a\nc\n"},
		{"to LF", "a\r\nb\n", "\r\n", "\n", "a\nb\n"},
		{"to CRLF", "a\r\nb\n", "\n", "\r\n", "a\r\nb\r\n"},
		{"lone CR", "a\rb\r", "b", "c", "a\rc\r"},
		{"byte-order mark", "\ufeffa", "a", "é", "\ufeffé"},
		{"lines in a CR file", "a\rb\r", "a\nb", "a\nx\nb", "a\rx\rb\r"},
		{"UTF-16LE", inUTF16("\ufeffa😀\r\nb\r\n", false), "😀\nb", "😀\n€\n😁", inUTF16("\ufeffa😀\r\n€\r\n😁\r\n", false)},
		{"UTF-16BE", inUTF16("\ufeffa a", true), "a", "bc", inUTF16("\ufeffbc bc", true)},
	} {
		f.put(c.name, c.before)
		f.ok(Request{Op: Replace, Path: c.name, Old: c.old, New: c.new, All: true}, "")
		f.holds(c.name, c.after)
	}
}

func TestDoubtfulEditChangesNothing(t *testing.T) {
	f := newFixture(t)
	for _, c := range []struct {
		content, old, new string
		code              Code
		words             string
	}{
		{"x", "", "y", Invalid, "empty"},
		{"", "x", "y", Failed, "not found"},
		{"x x", "x", "y", Failed, "2 matches"},
		{"aaa", "aa", "y", Failed, "2 matches"},
		{"a\n\tif x {\n", "    if x {", "y", Failed, "line 2"},
		{"caf\xe9", "caf", "€", Failed, "charset"},
		{"x\x00", "x", "y", Failed, "binary"},
	} {
		f.put("a", c.content)
		f.fails(Request{Op: Replace, Path: "a", Old: c.old, New: c.new}, "", c.code, c.words)
		f.holds("a", c.content)
	}
}

func TestWrite(t *testing.T) {
	f := newFixture(t)
	f.ok(Request{Op: Write, Path: "new/deep/a", Append: true}, "one")
	f.ok(Request{Op: Write, Path: "new/deep/a", Append: true}, "two")
	f.holds("new/deep/a", "onetwo")

	must(t, os.Chmod(f.abs("new/deep/a"), 0o771))
	hasAttribute := unix.Setxattr(f.abs("new/deep/a"), "user.note", []byte("x"), 0) == nil
	f.link("link", "new/deep/a")
	f.ok(Request{Op: Write, Path: "link"}, "three")
	f.ok(Request{Op: Replace, Path: "link", Old: "ee", New: "ow"}, "")
	f.holds("new/deep/a", "throw")
	if info, err := os.Lstat(f.abs("new/deep/a")); err != nil || info.Mode() != 0o771 {
		t.Errorf("the mode was not kept: %v, %v", info, err)
	}
	if _, err := unix.Getxattr(f.abs("new/deep/a"), "user.note", nil); hasAttribute && err != nil {
		t.Errorf("the attribute was not kept: %v", err)
	}
	f.link("dangling", "target")
	f.ok(Request{Op: Write, Path: "dangling"}, "four")
	f.holds("target", "four")

	f.put("wide", inUTF16("\ufeffa", false))
	f.ok(Request{Op: Write, Path: "wide", Append: true}, "é")
	f.holds("wide", inUTF16("\ufeffaé", false))
}

func TestSingleFileGrantIsWrittenInPlace(t *testing.T) {
	f := newFixture(t)
	f.Write = append(f.Write, f.abs("../data-old/secrets"))
	must(t, os.Link(f.abs("../data-old/secrets"), f.abs("same")))
	for _, content := range []string{"longer than it was before", "short"} {
		f.ok(Request{Op: Write, Path: "../data-old/secrets"}, content)
		f.holds("same", content)
	}
	f.fails(Request{Op: Write, Path: "../data-old/other"}, "", Denied, "outside")
}

// changes are the ways to make a file that holds "old" into one that holds data.
func changes(path, data string) []Request {
	return []Request{{Op: Write, Path: path}, {Op: Write, Path: path, Append: true}, {Op: Replace, Path: path, Old: "old", New: data}}
}

func TestRefusedWriteLeavesTheFileWhole(t *testing.T) {
	f := newFixture(t)
	f.MaxFileSize = 10
	f.put("a", "old")
	for _, r := range changes("a", "eleven byte") {
		f.fails(r, "eleven byte", TooLarge, "limits.file_size")
	}
	must(t, os.Chmod(f.abs("a"), 0o444))
	for _, r := range changes("a", "x") {
		f.fails(r, "x", Failed, "read-only (mode 0444)")
	}
	f.holds("a", "old")
	must(t, os.Chmod(f.abs("a"), 0o644))
	f.ok(Request{Op: Write, Path: "a"}, "ten bytes.")
}

func TestWriteThatFailsMidwayLeavesTheFileWhole(t *testing.T) {
	f := newFixture(t)
	f.put("a", "old")
	f.put("granted", "old")
	f.Write = append(f.Write, f.abs("granted"))
	// A bound on file size makes write fail part-way, as a full disk does.
	var was unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &was))
	must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 4 << 20, Max: was.Max}))
	defer func() { _ = unix.Setrlimit(unix.RLIMIT_FSIZE, &was) }()
	data := strings.Repeat("x", 5<<20)
	for _, name := range []string{"a", "granted"} {
		for _, r := range changes(name, data) {
			f.fails(r, data, TooLarge, "too large")
			f.holds(name, "old")
		}
	}
	f.fails(Request{Op: Write, Path: "new"}, data, TooLarge, "too large")
	if left, _ := os.ReadDir(f.Workspace); len(left) != 2 {
		t.Errorf("the folder holds %v", left)
	}
}

func TestNamedDraftIsTheFallback(t *testing.T) {
	f := newFixture(t)
	dir, err := openat(unix.AT_FDCWD, f.Workspace, unix.O_PATH, 0)
	must(t, err)
	defer unix.Close(dir)
	for _, outcome := range []error{unix.EIO, nil} {
		err := withDraft(dir, "", 0o644, contentOf([]byte("data")), func(d *draft) error {
			if d.name == "" {
				return errNeedsName
			}
			if outcome != nil {
				return outcome
			}
			return d.rename("a", 0)
		})
		if !errors.Is(err, outcome) {
			t.Errorf("got %v, want %v", err, outcome)
		}
	}
	f.holds("a", "data")
	if left, _ := os.ReadDir(f.Workspace); len(left) != 1 {
		t.Errorf("the folder holds %v", left)
	}
}

func TestConcurrentEditsLoseNothing(t *testing.T) {
	f := newFixture(t)
	second := &fixture{Server: &Server{Workspace: f.Workspace, Write: f.Write}, t: t}
	const edits = 24
	var before, after string
	for i := range edits {
		before, after = before+fmt.Sprintf("old %d\n", i), after+fmt.Sprintf("new %d\n", i)
	}
	f.put("a", before)
	f.link("link", "a")
	var all sync.WaitGroup
	for i := range edits {
		server, path := []*fixture{f, f, second}[i%3], []string{"a", "link"}[i%2]
		for _, r := range []Request{
			{Op: Replace, Path: path, Old: fmt.Sprintf("old %d\n", i), New: fmt.Sprintf("new %d\n", i)},
			{Op: Write, Path: path, Append: true},
			{Op: Write, Path: "new/log", Append: true},
			{Op: Read, Path: path},
		} {
			all.Go(func() {
				if reply, data := server.do(t.Context(), r, "+"); reply.Error != nil || r.Op == Read && len(data) < len(before) {
					t.Errorf("%s: %v, with %d bytes", r.Op, reply.Error, len(data))
				}
			})
		}
	}
	all.Wait()
	f.holds("a", after+strings.Repeat("+", edits))
	f.holds("new/log", strings.Repeat("+", edits))
}

func TestDelete(t *testing.T) {
	f := newFixture(t)
	f.put("tree/sub/a", "a")
	f.put("holder/grant/a", "a")
	f.link("tree/sub/out", f.top+"/data-old")
	f.link("link", "../data-old")
	must(t, os.Mkdir(f.abs("empty"), 0o755))
	f.Read = []string{f.abs("holder/grant")}

	f.fails(Request{Op: Delete, Path: "tree"}, "", Failed, "recursive")
	f.fails(Request{Op: Delete, Path: "missing"}, "", NotFound, "does not exist")
	f.fails(Request{Op: Delete, Path: "tree/..", Recursive: true}, "", Denied, "workspace")
	f.fails(Request{Op: Delete, Path: "holder", Recursive: true}, "", Denied, "granted path")
	f.holds("holder/grant/a", "a")
	f.holds("tree/sub/a", "a")
	for path, folder := range map[string]bool{"tree": true, "link/": false, "empty": true} {
		reply, _ := f.ok(Request{Op: Delete, Path: path, Recursive: path != "empty"}, "")
		if _, err := os.Lstat(f.abs(path)); !os.IsNotExist(err) || reply.Folder != folder {
			t.Errorf("%s: folder %v, then %v", path, reply.Folder, err)
		}
	}
	f.holds("../data-old/secrets", canary)
}
