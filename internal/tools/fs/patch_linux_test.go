package fs

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/mitten/mitten/tool"
)

func envelope(body string) string { return beginPatch + "\n" + body + endPatch + "\n" }

func (s *session) lacks(name string) {
	s.t.Helper()
	if _, err := os.Lstat(s.abs(name)); !os.IsNotExist(err) {
		s.t.Errorf("%s is there (%v)", name, err)
	}
}

func TestPatchKeepsAllOtherBytes(t *testing.T) {
	s := newSession(t)
	const head, update = "--- a/f\n+++ b/f\n", "*** Update File: f\n"
	simple := head + "@@ -1,3 +1,4 @@\n a\n-b\n+B\n+é\n c\n"
	for _, c := range []struct{ name, before, patch, after, charset string }{
		{"plain", "a\nb\nc\n", simple, "a\nB\né\nc\n", ""},
		{"CRLF", "a\r\nb\r\nc\r\n", simple, "a\r\nB\r\né\r\nc\r\n", ""},
		{"CR", "a\rb\rc\r", simple, "a\rB\ré\rc\r", ""},
		{"mixed endings", "a\nb\r\nc\n", simple, "a\nB\r\né\r\nc\n", ""},
		{"a mark", "\ufeffa\nb\nc\n", simple, "\ufeffa\nB\né\nc\n", ""},
		{"UTF-16", "\xff\xfea\x00\n\x00b\x00\n\x00c\x00", simple, "\xff\xfea\x00\n\x00B\x00\n\x00\xe9\x00\n\x00c\x00", ""},
		{"a charset", "a\nb\nc\n\xe0\n", simple, "a\nB\n\xe9\nc\n\xe0\n", "windows-1252"},
		{"ASCII in an unknown charset", "\xe0\nb\n", head + "@@\n-b\n+c\n", "\xe0\nc\n", ""},
		{"a patch in CRLF, with a mark", "a\nb\nc\n", "\ufeff" + strings.ReplaceAll(simple, "\n", "\r\n"), "a\nB\né\nc\n", ""},
		{"stray ends of header lines", "a\n", "--- a/f\r\n+++ b/f \n@@ -1 +1 @@\r\n-a\r\n+b\n", "b\n", ""},
		{"fenced", "a\nb\nc\n", "```diff\n" + simple + "\n```\n", "a\nB\né\nc\n", ""},
		{"mailed", "a\nb\nc\n", "Subject: x\n\n---\n f | 2 +-\n\n" + simple + "-- \n2.43.0\n\n", "a\nB\né\nc\n", ""},
		{"counted short", "a\nb\nc\n", head + "@@ -1 +1 @@\n-a\n+A\n b\n-c\n+C", "A\nb\nC\n", ""},
		{"the wrong line", "x\nx\na\nb\nc\n", simple, "x\nx\na\nB\né\nc\n", ""},
		{"the line picks one", "a\na\na\n", head + "@@ -2 +2 @@\n-a\n+b\n", "a\nb\na\n", ""},
		{"an insertion", "a\nb\n", head + "@@ -0,0 +1 @@\n+0\n@@ -1,0 +3 @@\n+1\n", "0\na\n1\nb\n", ""},
		{"trailing space", "a  \n\nb\n", head + "@@ -1,3 +1,3 @@\n a\n\n-b\n+c\n", "a  \n\nc\n", ""},
		{"no final newline stays", "a\nb", head + "@@ -2 +2,2 @@\n b\n+c\n", "a\nb\nc", ""},
		{"one is added", "a", head + "@@ -1 +1 @@\n-a\n\\ No newline at end of file\n+a\n", "a\n", ""},
		{"one is dropped", "a\n", head + "@@ -1 +1 @@\n-a\n+a\n\\ No newline at end of file\n", "a", ""},
		{"diff -u", "a\n", "--- f.orig\t2024-01-01 00:00:00\n+++ f\t2024-01-01 00:00:01\n@@ -1 +1 @@\n-a\n+b\n", "b\n", ""},
		{"envelope", "a\r\nb\r\n", envelope(update + " a\n-b\n+c\n\n"), "a\r\nc\r\n", ""},
		{"anchors", "class A:\n def f():\n  x\nclass B:\n def f():\n  x\n def g():\n  x\n",
			envelope(update + "@@ class B:\n@@ def f():\n-  x\n+  y\n@@ class B:\n@@ def g\n-  x\n+  z\n"), "class A:\n def f():\n  x\nclass B:\n def f():\n  y\n def g():\n  z\n", ""},
		{"the end", "x\nx\n", envelope(update + "@@\n-x\n+y\n*** End of File\n"), "x\ny\n", ""},
		{"an appendix", "x\n", envelope(update + "@@\n+y\n"), "x\ny\n", ""},
		{"an appendix after no final newline", "w\r\nx", envelope(update + "@@\n+y\n"), "w\r\nx\r\ny", ""},
		{"twice", "x\n", envelope(update + "-x\n+y\n" + update + "-y\n+z\n"), "z\n", ""},
		{"in a here-document", "x\n", "apply_patch <<'EOF'\n" + envelope(update+"-x\n+y\n") + "EOF\n", "y\n", ""},
	} {
		t.Log(c.name)
		s.put("f", c.before)
		s.says("patch", args{"patch": c.patch, "charset": c.charset}, "modified f")
		s.holds("f", c.after)
	}
}

func TestAHunkNeverLandsInAnotherPlaceThanItNames(t *testing.T) {
	s := newSession(t)
	const head, update = "--- a/f\n+++ b/f\n", "*** Update File: f\n"
	const functions, classes = "def a\n x\ndef b\n y\ndef c\n x\n", "class A\ndef f\n x\n y\nclass B\ndef f\n y\n"
	for _, c := range []struct{ before, patch, words string }{
		{functions, envelope(update + "@@ def b\n- y\n+ Y\n@@ def a\n- x\n+ X\n"), "the file's order"},
		{functions, envelope(update + "@@ def b\n- y\n+ Y\n@@ def a\n+ new\n"), "the file's order"},
		{functions, head + "@@ -4 +4 @@\n- y\n+ Y\n@@ -2 +2 @@\n- x\n+ X\n", "the file's order"},
		{functions, envelope(update + "@@ def b\n@@ def a\n- x\n+ X\n"), "lacks"},
		{"def a\n x \ndef c\n x\n", envelope(update + "@@ def a\n- x\n+ X\n"), "at line 2 and again at line 4"},
		{"def a\n x \ndef c\n x\n", head + "@@ -2 +2 @@\n- x\n+ X\n", "at line 2 and again at line 4"},
	} {
		s.put("f", c.before)
		s.fails("patch", args{"patch": c.patch}, tool.Failed, c.words)
		s.holds("f", c.before)
	}
	for _, c := range []struct{ before, body, after string }{
		{"def a\n x\n x\n", "@@ def a\n- x\n+ 1\n@@ def a\n- x\n+ 2\n", "def a\n 1\n 2\n"},
		{"class A\ndef e\n y\ndef f\n x\ndef g\n y\n", "@@ class A\n@@ def f\n- x\n@@ class A\n@@ def g\n- y\n", "class A\ndef e\n y\ndef f\ndef g\n"},
		{classes, "@@ class A\n@@ def f\n- x\n+ X\n@@ class A\n@@ def f\n- y\n+ Y\n", "class A\ndef f\n X\n Y\nclass B\ndef f\n y\n"},
	} {
		s.put("f", c.before)
		s.says("patch", args{"patch": envelope(update + c.body)}, "modified f")
		s.holds("f", c.after)
	}
}

func TestPatchAppliesWhatGitWrites(t *testing.T) {
	s := newSession(t)
	git := func(script string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
		cmd.Dir, cmd.Env = s.workspace, append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null")
		out, err := cmd.Output()
		must(t, err)
		return string(out)
	}
	git(`git init -q; mkdir a; seq 100 >a/long; seq 200 240 >run; chmod +x run; echo x >gone; printf '\357\273\277a\r\nb\r\n' >'é 1'; echo '-- x' >q.sql
		git add .; git -c user.name=a -c user.email=a@example.com commit -qm 1
		sed -i '3d;50s/$/!/;$d' a/long; printf end >>a/long; mkdir b; mv run b/moved; sed -i 5d b/moved; rm gone; sed -i s/a/z/ 'é 1'; echo '++ y' >q.sql
		: >empty; printf 'a\r\n' >new.bat; echo ls >new.sh; chmod +x new.sh; git add -A`)
	want, patch := git("git write-tree"), git("git diff --cached")
	git("git reset -q --hard")
	if _, err := s.call("patch", args{"patch": patch}); err != nil {
		t.Fatal(err, err.Hint)
	}
	if got := git("git add -A; git write-tree"); got != want {
		t.Errorf("the trees differ:\n%s", git("git diff "+strings.TrimSpace(want)))
	}
}

func TestPatchIsAllOrNothing(t *testing.T) {
	s := newSession(t)
	s.put("a", "1\n")
	s.put("b", "x\nx\n")
	s.put("c", "3\n")
	s.put("latin", "\xe9\nx\n")
	s.put(".env", "TOKEN="+canary+"\n")
	s.put("locked/f", "1\n")
	must(t, os.Symlink("a", s.abs("link")))
	must(t, os.Chmod(s.abs("locked"), 0o555))
	t.Cleanup(func() { must(t, os.Chmod(s.abs("locked"), 0o755)) })
	const good = "*** Update File: a\n-1\n+2\n*** Add File: new/deep/f\n+hi\n*** Update File: c\n*** Move to: d\n"
	for _, c := range []struct {
		bad   string
		code  tool.Code
		words string
	}{
		{"*** Update File: b\n-y\n+z\n", tool.Failed, "hunk 1 does not fit"},
		{"*** Update File: b\n-x\n+z\n", tool.Failed, "at line 1 and again at line 2"},
		{"*** Update File: b\n@@ def f\n-x\n+z\n", tool.Failed, `"def f", which the file lacks`},
		{"*** Update File: latin\n-x\n+é\n", tool.Failed, "set charset"},
		{"*** Update File: none\n-x\n", tool.NotFound, "does not exist"},
		{"*** Add File: b\n+z\n", tool.Failed, "exists already"},
		{"*** Delete File: link\n", tool.Failed, "symbolic link"},
		{"*** Add File: /usr/lib/x\n+z\n", tool.Denied, "write_paths"},
		{"*** Update File: .env\n*** Move to: shown\n", tool.Denied, "hidden"},
		{"*** Update File: b\n x\nx\n", tool.InvalidArguments, `line 11, "x"`},
		// These fail only when the others have been written.
		{"*** Add File: locked/g\n+z\n", tool.Failed, "permission denied"},
		{"*** Delete File: locked/f\n", tool.Failed, "permission denied"},
	} {
		s.fails("patch", args{"patch": envelope(good + c.bad)}, c.code, c.words)
		s.holds("a", "1\n")
		s.holds("c", "3\n")
		s.lacks("new")
		s.lacks("d")
	}
	s.says("patch", args{"patch": envelope(good)}, "modified a\ncreated new/deep/f\ndeleted c\ncreated d")
	s.holds("new/deep/f", "hi\n")
	s.holds("d", "3\n")
}

func TestPatchNamesWhatItCannotRead(t *testing.T) {
	s := newSession(t)
	s.put("f", "a\nb\n")
	const head = "--- a/f\n+++ b/f\n"
	for patch, words := range map[string]string{
		"change a to b":                                          "names no file",
		"@@ -1 +1 @@\n-a\n+b\n":                                  "without file header",
		beginPatch + "\n*** Delete File: f\n":                    "cut short",
		envelope("*** Update File: f\n"):                         "no lines",
		head + "@@ -1,2 +1,2 @@\n-a\n+A\nb\n+c\n":                `line 6, "b"`,
		"diff --git a/f b/f\nold mode 100644\nnew mode 100755\n": "git apply",
		"Binary files a/f and b/f differ\n":                      "binary",
	} {
		s.fails("patch", args{"patch": patch}, tool.InvalidArguments, words)
	}
	s.fails("patch", args{"patch": strings.Repeat("x", maxPatchSize+1)}, tool.LimitExceeded, "in parts")
	s.fails("patch", args{"patch": head + "@@ -1 +1 @@\n-a\n+a\r\n"}, tool.Failed, "changes nothing")
	s.fails("patch", args{"patch": "--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n"}, tool.Failed, "holds more")
	s.holds("f", "a\nb\n")
}

func TestPatchPreviewIsTheRealChange(t *testing.T) {
	s := newSession(t)
	s.put("a", "1\n2\n")
	s.put("b", "old\n")
	in, _ := json.Marshal(args{"patch": envelope("*** Update File: a\n-2\n+3\n*** Delete File: b\n")})
	first, err := named("patch").Preview(s.context(), in)
	if want := "--- a\n+++ a\n@@ -1,2 +1,2 @@\n 1\n-2\n+3\n--- b\n+++ /dev/null\n@@ -1 +0,0 @@\n-old\n"; err != nil || first.Text != want {
		t.Errorf("got %q, %v", first.Text, err)
	}
	s.holds("a", "1\n2\n")
	s.put("b", "newer\n")
	if second, err := named("patch").Preview(s.context(), in); err != nil || second.Basis == first.Basis {
		t.Errorf("an approval would outlast a change of b: %v", err)
	}
}
