package mitten_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mitten/mitten/tool"
)

// shows makes a call that must succeed, and checks its text for the model.
func (a agent) shows(name string, args object, want string) tool.Result {
	a.Helper()
	r := a.try(name, args)
	if !r.OK || strings.TrimSpace(r.Rendered) != want {
		a.Errorf("%s %.200v: got %.300q, want %q", name, args, r.Text(), want)
	}
	return r
}

func (a agent) meets(name string, args object, code tool.Code, words string) {
	a.Helper()
	if r := a.try(name, args); r.OK || r.Error.Code != code || !strings.Contains(r.Text(), words) {
		a.Errorf("%s %.200v: got %.300q, want %s with %q", name, args, r.Text(), code, words)
	}
}

func patchOf(body string) object {
	return object{"patch": "*** Begin Patch\n" + body + "*** End Patch"}
}

func TestPatchIsGuardedAndUndoneAsOne(t *testing.T) {
	a := newAgent(t, `rules:
  - {tool: "fs:write_file", args: {path: "vendor/**"}, action: deny}
  - {tool: "fs:patch", args: {path: "docs/**"}, action: ask}
  - {tool: "fs:delete", args: {path: "a"}, action: deny}
  - {writes: "locks/**", action: deny}
  - {writes: "ci/**", action: ask}
`)
	const good = "*** Add File: a\n+1\n*** Add File: b\n+2\n"
	a.meets("fs:patch", patchOf(good+"*** Add File: x/../vendor/f\n+1\n"), tool.Denied, "denies")
	a.meets("fs:patch", patchOf(good+"*** Add File: locks/f\n+1\n"), tool.Denied, "rule")
	a.meets("fs:patch", patchOf(good+"*** Add File: docs/f\n+1\n"), tool.ApprovalRequired, "asks")
	a.meets("fs:patch", patchOf(good+"*** Add File: ci/f\n+1\n"), tool.ApprovalRequired, "ci/f")
	a.meets("fs:patch", patchOf(good+"*** Update File: b\n*** Move to: .mcp.json\n"), tool.ApprovalRequired, ".mcp.json")
	a.shows("fs:list_dir", object{}, "[the folder is empty]")

	a.shows("fs:patch", patchOf(good), "created a\ncreated b")
	a.meets("fs:patch", patchOf("*** Delete File: a\n"), tool.Denied, "denies")
	r := a.shows("fs:patch", patchOf("*** Update File: a\n-1\n+one\n*** Delete File: b\n*** Add File: c\n"), "modified a\ndeleted b\ncreated c")
	if c := r.Changes; c == nil || c.Created != 1 || c.Modified != 1 || c.Deleted != 1 {
		t.Errorf("the changes are %+v", c)
	}
	a.do("history:undo", object{})
	a.shows("system:shell", object{"command": "grep -H '' *"}, "a:1\nb:2")
}

func TestFileToolsSeeWhatTheShellSees(t *testing.T) {
	for _, isolation := range []string{"namespaces", "landlock"} {
		t.Run(isolation, func(t *testing.T) {
			home := t.TempDir()
			t.Setenv("HOME", home)
			if err := os.WriteFile(filepath.Join(home, "diary"), []byte("canary"), 0o644); err != nil {
				t.Fatal(err)
			}
			a := newAgent(t, "isolation: "+isolation+"\npolicy: {hidden_paths: [/usr/share/common-licenses]}\n")
			shell := func(command string) string { return a.do("system:shell", object{"command": command}).Stdout }
			a.shows("fs:read_file", object{"path": "/usr/lib/os-release"}, strings.TrimSpace(shell("cat /usr/lib/os-release")))
			a.shows("fs:glob", object{"pattern": "/usr/lib/os-rel*"}, "/usr/lib/os-release")
			a.meets("fs:write_file", object{"path": "/usr/lib/new", "content": ""}, tool.Denied, "write_paths")

			temp := strings.TrimSpace(shell(`echo one >~/note; f=$(mktemp); echo two >$f; ln -s $f link; echo $f`))
			a.shows("fs:read_file", object{"path": "~/note"}, "one")
			a.shows("fs:read_file", object{"path": temp}, "two")
			a.shows("fs:read_file", object{"path": "link"}, "two")
			a.shows("fs:glob", object{"pattern": "~/no*"}, strings.TrimSpace(shell("echo ~/note")))
			a.do("fs:write_file", object{"path": "~/other", "content": "three"})
			a.shows("system:shell", object{"command": "cat ~/other; ls"}, "threelink")

			for _, path := range []string{"~/diary", home + "/diary", "/usr/share/common-licenses/GPL-3", "/etc/shadow", "/proc/1/environ", "/proc/self/maps", "/dev/fd/0"} {
				if r := a.try("fs:read_file", object{"path": path}); r.OK {
					t.Errorf("%s was read", path)
				}
			}
			if isolation == "landlock" {
				return // which grants a folder that holds a hidden file only entry by entry
			}
			if r := a.try("fs:grep", object{"path": "/etc", "pattern": "^root:", "glob": "{passwd,shadow}"}); !strings.Contains(r.Text(), "/etc/passwd:") || strings.Contains(r.Text(), "shadow:") {
				t.Errorf("a search of /etc says %.200q", r.Text())
			}
		})
	}
}

func TestKeepState(t *testing.T) {
	a := newAgent(t, "rules: [{tool: 'system:shell', args: {cwd: 'closed'}, action: deny}]\n")
	kept := func(command string) object { return object{"command": command, "keep_state": true} }
	const show = `echo "${PWD##*/} ${A-none} ${B-none} ${EDITOR-none} $#"`
	a.shows("system:shell", kept("mkdir -p 'a b/c' closed; cd 'a b'; export A='x\n=y'; B=local; unset EDITOR; set -eu; exit 3"), "[exit code 3]")
	a.shows("system:shell", kept(show), "a b x\n=y none none 0")
	a.shows("system:shell", object{"command": `echo "${A-none} $EDITOR"; ls`}, "none true\na b\nclosed")
	a.shows("system:shell", object{"command": "bash", "args": []string{"-c", show}, "keep_state": true}, "a b x\n=y none none 0")

	a.shows("system:shell", object{"command": show, "keep_state": true, "cwd": "c", "env": object{"A": "once", "B": "once"}}, "c once once none 0")
	a.shows("system:shell", kept(show), "c x\n=y none none 0")
	if r := a.try("system:shell", kept("cd /; exec true")); !strings.Contains(r.Text(), "were not saved") {
		t.Errorf("got %q", r.Text())
	}
	a.shows("system:shell", kept(`ls -A "${TMPDIR-/tmp}" | grep -c mitten-state; cd ../../closed`), "0")
	a.meets("system:shell", kept("true"), tool.Denied, "denies")
}

func TestProgressIsShownAsItEnded(t *testing.T) {
	a := newAgent(t, "")
	const bar = `echo start; for i in {1..3000}; do printf '\r\033[K\033[32m%s of 3000 [##########]\033[0m' $i; done; echo`
	r := a.shows("system:shell", object{"command": bar}, "start\n3000 of 3000 [##########]\n[lines that were redrawn are shown as they ended; cat -v shows every byte]")
	var out struct {
		Stdout string
		File   string `json:"stdout_file"`
	}
	if err := json.Unmarshal(r.Output, &out); err != nil || !strings.HasPrefix(out.Stdout, "start\n\r\x1b[K\x1b[32m1 of") {
		t.Errorf("the output starts %.50q (%v)", out.Stdout, err)
	}
	a.shows("system:shell", object{"command": "(" + bar + ") | cmp - " + out.File + " && echo same"}, "same")

	id := a.do("process:start", object{"command": `printf '1\r2\r\033[1mdone\033[0m\n'`}).ID
	a.until(id, "")
	if text := a.try("process:output", object{"id": id}).Text(); !strings.HasPrefix(text, "done\n[lines that") {
		t.Errorf("got %q", text)
	}
}

func TestTerminal(t *testing.T) {
	a := newAgent(t, "")
	screen := func(id string) string {
		var out struct{ Screen string }
		if err := json.Unmarshal(a.try("process:output", object{"id": id}).Output, &out); err != nil {
			t.Fatal(err)
		}
		return out.Screen
	}
	const menu = `
import curses
def main(w):
    w.addstr(0, 0, "old text"); w.refresh(); w.erase()
    w.addstr(1, 2, "漢字 %d by %d" % w.getmaxyx(), curses.A_BOLD); w.addstr(3, 0, "-" * 20 + "ready")
    return w.getstr()
print("got", curses.wrapper(main).decode())`
	id := a.do("process:start", object{"command": "python3", "args": []string{"-c", menu}, "env": object{"LC_ALL": "C.UTF-8"}, "terminal": true, "rows": 10, "columns": 40}).ID
	a.until(id, "ready")
	want := "\n  漢字 10 by 40\n\n--------------------ready"
	if text := a.try("process:output", object{"id": id}).Text(); screen(id) != want || !strings.HasPrefix(text, "[screen]\n"+want+"\n[the process") {
		t.Errorf("the screen is %q, and the text %q", screen(id), text)
	}
	a.do("process:input", object{"id": id, "text": "yes\n"})
	if _, last := a.until(id, ""); *last.ExitCode != 0 || strings.TrimSpace(screen(id)) != "got yes" {
		t.Errorf("it ended with %d and the screen %q", *last.ExitCode, screen(id))
	}

	// The terminal answers a query, skips an endless repeat, and passes Ctrl-D and Ctrl-C on.
	id = a.do("process:start", object{"terminal": true, "command": `stty -echo; printf 'a\033[999999999b\033[6n'; read -rd R at; echo " ${at:2}"; wc -c`}).ID
	a.until(id, "1;2")
	a.do("process:input", object{"id": id, "text": "abc", "close": true})
	if a.until(id, ""); screen(id) != "a 1;2\n3" {
		t.Errorf("the screen is %q", screen(id))
	}
	// Python's own handler misses a signal that comes just before it reads.
	id = a.do("process:start", object{"terminal": true, "rows": 3, "command": `python3 -c 'import signal; signal.signal(2, signal.SIG_DFL)
for i in range(9): print("line", i)
input()' 2>/dev/null`}).ID
	a.until(id, "line 8")
	a.do("process:input", object{"id": id, "text": "\x03"})
	if _, last := a.until(id, ""); *last.ExitCode != 130 {
		t.Errorf("Ctrl-C gave the exit code %d", *last.ExitCode)
	}
	if text := a.try("process:output", object{"id": id}).Text(); !strings.HasPrefix(text, "line 0\nline 1\n") {
		t.Errorf("what scrolled off is lost: %q", text)
	}
	a.meets("process:start", object{"command": "true", "rows": 5}, tool.InvalidArguments, "set terminal")
	a.meets("process:start", object{"command": "true", "terminal": true, "columns": 70000}, tool.InvalidArguments, "300 columns")
}
