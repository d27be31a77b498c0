package history_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

const project = `git init -q; mkdir -p src/empty build; echo one > src/a; echo two > src/b; echo notes > notes.txt; printf 'build\n*.db\n' > .gitignore
ln -s a src/link; git add -A; git commit -qm first; echo edited > src/a; echo new > untracked; echo out > build/out
printf '#!/bin/sh\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit; git config core.pager less
python3 -c 'import sqlite3; c = sqlite3.connect("app.db"); c.execute("create table t(a)"); c.execute("insert into t values (zeroblob(200000))"); c.commit()'`

func TestAnyCallCanBeUndoneAndRedone(t *testing.T) {
	eachKind(t, func(t *testing.T, config string) {
		r := start(t, config, project)
		before := r.tree()
		for _, script := range []string{
			"rm -rf .git src", "git reset -q --hard", "git clean -qfdx", "> notes.txt", "mv src/a src/b", "chmod -R go-rx .gitignore src build", "sed -i s/o/0/ src/b notes.txt",
			`python3 -c 'import sqlite3; c = sqlite3.connect("app.db"); c.execute("update t set a = 1"); c.commit()'`,
			"echo src >> .gitignore; rm -r src", "git commit -qam second; git checkout -qb other HEAD~; git gc -q", "mv src lib; mv .git lib/.git; echo x >> lib/a",
		} {
			result := r.sh(script)
			after := r.tree()
			undone := r.ok(r.call("history:undo", nil))
			r.is(before, "after the undo of "+script)
			r.ok(r.call("history:undo", object{"id": undone.ID}))
			r.is(after, "after the redo of "+script)
			r.ok(r.call("history:undo", object{"id": result.ID[:8]}))
			r.is(before, "after the second undo of "+script)
		}
	})
}

func TestMakeNoticesAnUndo(t *testing.T) {
	r := start(t, "", `printf 'out: in\n\tcp in out\n' > Makefile; echo old > in; echo other > spare; touch -d yesterday in spare`)
	for _, script := range []string{"echo new > in", "mv spare in", "mv in was; echo new > in", "rm in; echo new > in"} {
		result := r.sh(script)
		r.outside("rm -f out; make -s; sleep 0.02")
		r.ok(r.undo(result.ID))
		r.has("make -s; cat out", "old")
	}
}

func TestEveryKindOfToolHasHistory(t *testing.T) {
	tools := tempDir(t)
	must(t, os.Mkdir(tools+"/stamp", 0o755), os.WriteFile(tools+"/stamp/tool.yaml", []byte(
		"name: stamp\ndescription: Writes a file.\nrun: [sh, -c, 'echo x > \"$MITTEN_WORKSPACE/stamped\"; echo {}']\nworkspace: write\n"), 0o644))
	r := start(t, fmt.Sprintf("tools_dir: %q", tools), project)
	before := r.tree()
	for _, c := range []struct {
		tool string
		args object
		want tool.Changes
	}{
		{"fs:write_file", object{"path": "new/deep/file", "content": "x"}, tool.Changes{Created: 1, Paths: []string{"new/deep/file"}}},
		{"fs:write_file", object{"path": "notes.txt", "content": "x", "append": true}, tool.Changes{Modified: 1, Paths: []string{"notes.txt"}}},
		{"fs:str_replace", object{"path": "src/b", "old_str": "two", "new_str": "2"}, tool.Changes{Modified: 1, Paths: []string{"src/b"}}},
		{"fs:delete", object{"path": "build", "recursive": true}, tool.Changes{Deleted: 1, Paths: []string{"build/out"}}},
		{"repl:run", object{"language": "python", "code": "open('one', 'w').close()"}, tool.Changes{Created: 1, Paths: []string{"one"}}},
		{"repl:run", object{"language": "python", "code": "open('two', 'w').close()"}, tool.Changes{Created: 1, Paths: []string{"two"}}},
		{"stamp", nil, tool.Changes{Created: 1, Paths: []string{"stamped"}}},
		{"git:commit", object{"message": "second", "all": true}, tool.Changes{}},
	} {
		result := r.ok(r.call(c.tool, c.args, mitten.Approved()))
		if result.Changes == nil || c.want.Paths != nil && fmt.Sprint(*result.Changes) != fmt.Sprint(c.want) || !strings.Contains(result.Text(), "[changes "+result.ID[:8]) {
			t.Fatalf("%s: got %+v and %q, want %+v", c.tool, result.Changes, result.Text(), c.want)
		}
		r.ok(r.undo(result.ID))
		r.is(before, "after the undo of "+c.tool)
	}
	if result := r.sh("git status; cat notes.txt; touch notes.txt; echo x > /tmp/x; echo y > gone; rm gone; sed -i s/absent// src/b"); result.Changes != nil {
		t.Errorf("a call that changed nothing lists %+v", result.Changes)
	}
}

func TestABackgroundProcessHasHistory(t *testing.T) {
	// Each change is one system call: a write long after its open would count as one from outside.
	r := start(t, "", "echo old > f; echo one > one; echo two > two")
	started := r.ok(r.call("process:start", object{"command": "until [ -e /tmp/go ]; do sleep 0.01; done; mv one f; : > /tmp/one; until [ -e /tmp/on ]; do sleep 0.01; done; mv two f; : > /tmp/two; sleep 600"}))
	r.sh(": > /tmp/go; until [ -e /tmp/one ]; do sleep 0.01; done")
	r.sh(": > /tmp/on; until [ -e /tmp/two ]; do sleep 0.01; done")
	if entries, err := r.History(t.Context(), 0); err != nil || len(entries) != 1 || entries[0].ID != started.ID || entries[0].Tool != "process:start" {
		t.Fatalf("got %+v, %v", entries, err)
	}
	r.ok(r.undo(started.ID))
	r.has("cat f one two", "old\none\ntwo")
}

func TestAnUndoLeavesTheUsersOwnWork(t *testing.T) {
	r := start(t, "", project)
	done := make(chan shell)
	go func() {
		done <- r.try("mkdir made; echo agent > made/f; echo agent > src/b; until [ -e during ]; do sleep 0.01; done")
	}()
	r.outside("until [ -s made/f ]; do sleep 0.01; done; echo user >> notes.txt; echo user > during")
	result := <-done
	r.outside("echo user > made/mine; echo user > src/a")
	r.ok(r.undo(result.ID))
	r.has("cat during made/* notes.txt src/a src/b", "user\nuser\nnotes\nuser\nuser\ntwo")

	result = r.sh("echo agent > src/a; echo agent > src/b; rm untracked")
	r.outside("echo later >> src/b")
	edited := r.tree()
	r.fails(r.undo(result.ID), tool.Failed, "conflict", "src/b")
	r.fails(r.call("history:undo", object{"force": true}), tool.InvalidArguments)
	r.ok(r.Undo(t.Context(), mitten.Choice{}, mitten.UndoOptions{DryRun: true, Force: true}))
	r.is(edited, "after a conflict and a dry run")
	r.ok(r.call("history:undo", object{"paths": []string{"untracked"}}))
	r.has("cat untracked src/a", "new\nagent")
	forced := r.ok(r.Undo(t.Context(), mitten.Choice{ID: result.ID}, mitten.UndoOptions{Force: true}))
	r.has("cat src/a src/b", "user\ntwo")
	r.ok(r.undo(forced.ID))
	r.has("cat src/b", "agent\nlater")

	// An edit between two calls would go with them.
	first := r.sh("echo 1 > notes.txt")
	r.outside("echo user >> notes.txt")
	r.sh("echo 2 >> notes.txt")
	r.fails(r.Undo(t.Context(), mitten.Choice{Since: first.ID}, mitten.UndoOptions{}), tool.Failed, "conflict", "notes.txt")
}

func TestAGitStatusOutsideIsNoConflict(t *testing.T) {
	r := start(t, "", project)
	result := r.sh("git reset -q --hard")
	was := r.outside("cksum .git/index")
	if r.outside("touch -d yesterday src/b; git status >/dev/null; cksum .git/index") == was {
		t.Fatal("git status left the index as it was")
	}
	r.ok(r.undo(result.ID))
	r.has("cat src/a", "edited")
	result = r.sh("git add src/a")
	r.outside("git add untracked")
	r.fails(r.undo(result.ID), tool.Failed, "conflict", ".git/index")
}

func TestAnUndoFollowsNoLink(t *testing.T) {
	elsewhere := tempDir(t)
	r := start(t, "", "mkdir d; echo a > d/a; echo b > d/b; echo canary > "+elsewhere+"/b")
	first := r.sh("rm d/a; echo x > d/b")
	second := r.sh("rm -r d; ln -s " + elsewhere + " d")
	r.fails(r.undo(first.ID), tool.Failed, "conflict", "d/a")
	r.fails(r.Undo(t.Context(), mitten.Choice{ID: first.ID}, mitten.UndoOptions{Force: true}), tool.Failed, "conflict")
	r.ok(r.undo(second.ID))
	r.ok(r.undo(first.ID))
	r.has("cat d/a d/b "+elsewhere+"/*", "a\nb\ncanary")
}

func TestAModelUndoesOnlyItsOwnSessionsCalls(t *testing.T) {
	r := start(t, "", "")
	result := r.sh("echo x > f")
	other, stranger := r.another(), r.another(mitten.WithUser("stranger"))
	for _, args := range []object{nil, {"id": result.ID}, {"since": result.ID}} {
		r.fails(other.call("history:undo", args), tool.NotFound)
		r.fails(other.call("history:diff", args), tool.NotFound)
	}
	r.fails(stranger.undo(result.ID), tool.NotFound)
	if entries, err := stranger.History(t.Context(), 0); err != nil || len(entries) > 0 {
		t.Errorf("another user sees %v, %v", entries, err)
	}
	readOnly := policy.ForTools(r.dir).AllowRead(r.dir)
	readOnly.WritePaths = nil
	reader := r.another(mitten.WithSessionPolicy(readOnly))
	r.fails(reader.undo(result.ID), tool.Denied, "may not write")
	other.sh("echo y > g")
	r.ok(r.call("history:undo", object{"since": result.ID}))
	r.has("ls", "g")
	if s := r.try("ls " + r.state + "/history; cat " + r.state + "/history/users/*/*/*/journal"); s.ExitCode == 0 || s.Stdout != "" {
		t.Errorf("a command reaches history: %s", s.Text())
	}
}

func TestADiffAppliesAndShowsNoSecret(t *testing.T) {
	t.Setenv("CANARY", "canary-0123456789abcdef")
	r := start(t, "policy: {network: [example.com]}\nsecrets: {T: {from_env: CANARY, hosts: [example.com]}}", project+"; echo $CANARY > token")
	before := r.outside("cat src/a src/b notes.txt")
	first := r.sh("echo more >> src/a; rm notes.txt; mv src/b src/c; printf new > made; chmod +x untracked")
	r.sh("echo again >> src/a")
	text, _, err := r.Diff(t.Context(), mitten.Choice{Since: first.ID})
	must(t, err, os.WriteFile(r.state+"/patch", []byte(text), 0o600))
	r.outside("git apply -R " + r.state + "/patch; test ! -e made; test ! -x untracked")
	r.has("cat src/a src/b notes.txt", before)

	// The user puts a key in a file that the agent made.
	made := r.sh("echo KEY= > .env.local; echo plain > settings; echo >> token; git config user.name Other")
	r.outside("echo canary-key >> .env.local; echo canary-later >> settings")
	shown := r.ok(r.call("history:diff", object{"id": made.ID, "paths": []string{".", ".git"}})).Text()
	if strings.Contains(shown, "canary") || strings.Contains(shown, "Other") || !strings.Contains(shown, "+plain") || !strings.Contains(shown, "[redacted T]") {
		t.Errorf("the diff is:\n%s", shown)
	}
}

func TestHistoryIsBoundedOldestFirst(t *testing.T) {
	r := start(t, "history: {max_size: 1MiB}", "for f in a b c; do head -c 400000 /dev/urandom > $f; done; head -c 2000000 /dev/urandom > large")
	before := r.tree()
	for _, script := range []string{"rm large", "echo x >> large", ": > large", "mv a large"} {
		r.refused(script, "history.max_size")
	}
	r.fails(r.call("fs:write_file", object{"path": "large", "content": ""}), tool.LimitExceeded, "history.max_size")
	r.is(before, "after changes that could not be kept")
	first, second, third := r.sh("rm a"), r.sh("rm b"), r.sh("rm c")
	r.fails(r.undo(first.ID), tool.NotFound, "history.max_size")
	r.ok(r.undo(third.ID))
	r.ok(r.undo(second.ID))

	r = start(t, "history: {max_age: 1h}", "")
	old := r.sh("echo > a")
	// A part's name starts with when it began.
	r.outside(fmt.Sprintf("cd %s/history/users/*/*; for part in *.%s.*; do mv $part %016x.${part#*.}; done", r.state, old.ID, time.Now().Add(-2*time.Hour).UnixNano()))
	time.Sleep(2100 * time.Millisecond) // until history is counted again
	fresh := r.sh("echo > b")
	r.fails(r.undo(old.ID), tool.NotFound)
	r.ok(r.undo(fresh.ID))
}

func TestWithoutHistoryNothingIsKeptAndNamesStayProtected(t *testing.T) {
	r := start(t, "history: {enabled: false}", "echo x > f")
	if result := r.sh("rm f"); result.Changes != nil {
		t.Errorf("got %+v", result.Changes)
	}
	r.refused("echo x > .mcp.json", "MCP client")
	r.fails(r.call("history:undo", nil), tool.UnknownTool)
	r.has("ls "+r.state+"/history", "locks")
}

func TestALargeDeletionIsLinkedAsideAndSaidSo(t *testing.T) {
	for name, parent := range map[string]string{"one file system": "", "two": "/dev/shm"} {
		state, err := os.MkdirTemp(parent, "mitten-state")
		must(t, err)
		t.Cleanup(func() { _ = os.RemoveAll(state) })
		r := startIn(t, tempDir(t), state, "", "head -c 40M /dev/urandom > large; truncate -s 50G sparse; echo end >> sparse")
		inode, sum := r.outside("stat -c %i large"), r.outside("cksum large; tail -c 4 sparse; stat -c %s sparse")
		result := r.sh("rm large; : > sparse")
		if !strings.Contains(result.Text(), "history holds the 40.0 MiB") || !strings.Contains(result.Text(), "mitten prune --history") {
			t.Errorf("%s: %s", name, result.Text())
		}
		if linked := r.outside("find "+state+" -inum "+inode+" -size +1M") != ""; linked != (parent == "") {
			t.Errorf("%s: linked aside is %v", name, linked)
		}
		r.ok(r.undo(result.ID))
		r.has("cksum large; tail -c 4 sparse; stat -c %s sparse", sum)
	}
}

func TestAFileThatIsStillBeingWrittenIsCopied(t *testing.T) {
	r := start(t, "", "head -c 100000 /dev/zero > log; head -c 100000 /dev/zero > twin; ln twin other")
	writer, err := os.OpenFile(r.dir+"/log", os.O_WRONLY, 0)
	must(t, err)
	defer writer.Close()
	result := r.sh("rm log twin")
	_, err = writer.WriteString("later")
	must(t, err)
	r.outside("echo later > other")
	r.ok(r.undo(result.ID))
	r.has("cat log twin | tr -d '\\0' | wc -c; cat log twin | wc -c; cat other", "0\n200000\nlater")
}

func TestWriteFileRefusesWhatTheModelHasNotSeen(t *testing.T) {
	eachKind(t, func(t *testing.T, config string) {
		r := start(t, config, "echo one > f")
		read, write := object{"path": "f"}, object{"path": "f", "content": "mine\n"}
		r.ok(r.call("fs:read_file", read))
		r.outside("echo user >> f")
		r.fails(r.call("fs:write_file", write), tool.Failed, "read it again")
		r.ok(r.call("fs:str_replace", object{"path": "f", "old_str": "one", "new_str": "1"}))
		r.fails(r.call("fs:write_file", write), tool.Failed, "read it again")
		r.has("cat f", "1\nuser")
		r.ok(r.call("fs:read_file", read))
		for _, own := range []string{"true", "echo shell >> f", "sed -i s/i/I/ f", "touch f", "cp f g; mv g f"} {
			r.sh(own)
			r.ok(r.call("fs:write_file", write))
		}
		r.ok(r.call("history:undo", nil))
		r.outside("echo user >> f")
		r.fails(r.call("fs:write_file", write), tool.Failed, "read it again")
	})
}

func TestEntriesListKindsAndStates(t *testing.T) {
	r := start(t, "", project)
	result := r.sh("echo > made; echo >> notes.txt; rm untracked; mv src lib; chmod +x build/out")
	undone := r.ok(r.undo(""))
	entries, err := r.History(t.Context(), 0)
	must(t, err)
	got, _ := json.Marshal(entries[1].Changes)
	want := `[{"path":"build/out","kind":"mode"},{"path":"lib","kind":"renamed","from":"src"},{"path":"made","kind":"created"},` +
		`{"path":"notes.txt","kind":"modified"},{"path":"untracked","kind":"deleted"}]`
	if len(entries) != 2 || entries[0].ID != undone.ID || entries[0].Undone || entries[1].ID != result.ID || !entries[1].Undone || string(got) != want {
		t.Errorf("got %+v", entries)
	}
	r.fails(r.undo(""), tool.NotFound)
	r.fails(r.undo(result.ID), tool.Failed, "undone already")
}

func TestProgramsKeepTheirFIFOsSocketsAndExecutables(t *testing.T) {
	r := start(t, "", "")
	before := r.tree()
	result := r.sh(`mkfifo pipe; (sleep 0.1; echo other > f; cat pipe > got) & echo through > pipe; wait
python3 -c '
import ctypes, os, signal, socket
socket.socket(socket.AF_UNIX).bind("socket")
def stop(*_): signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(0, 0); raise TimeoutError
signal.signal(signal.SIGALRM, stop)
try: signal.setitimer(0, 0.05, 0.05); open("pipe", "w")
except TimeoutError: print("interrupted")
ctypes.CDLL(None).prctl(4, 0)
os.mkdir("private", dir_fd=os.open(".", os.O_RDONLY)); open("private/f", "w").close()'
for i in $(seq 200); do cp /bin/true t$i; ./t$i; done; { echo first; echo second >> /dev/stdout; } > both; cat got both`)
	if result.Stdout != "interrupted\nthrough\nfirst\nsecond\n" {
		t.Errorf("got %q", result.Stdout)
	}
	r.ok(r.undo(result.ID))
	r.is(before, "after the undo")
}

func TestAnUndoLeavesTheObjectsThatLaterWorkNeeds(t *testing.T) {
	r := start(t, "", project)
	made := r.sh("git worktree add -q wt -b x; cd wt; echo more > new; git add new; git commit -qm new")
	r.outside("git merge -q x")
	r.ok(r.undo(made.ID))
	r.has("git fsck --no-dangling; git branch --list x; test ! -e wt; git show HEAD:new", "more")

	// Calls that are undone in turn leave none.
	before := r.tree()
	first, second := r.sh("git commit -qam one"), r.sh("git checkout -qb two; git commit -q --allow-empty -m two")
	r.ok(r.undo(second.ID))
	r.ok(r.undo(first.ID))
	r.is(before, "after both undos")
}

func TestOverlappingCallsAreUndoneInTheOrderOfTheirChanges(t *testing.T) {
	for _, c := range []struct{ before, after, beside string }{
		{"", "echo new > f", "rm f"}, {"", "echo one >> f", "echo two >> f"}, {"echo one >> f", "echo three >> f", "echo two >> f"},
	} {
		r := start(t, "", "echo precious > f")
		before, long := r.tree(), make(chan shell)
		go func() {
			long <- r.try("touch g\n" + c.before + "\n: > /tmp/began; until [ -e /tmp/go ]; do sleep 0.01; done; " + c.after)
		}()
		r.sh("until [ -e /tmp/began ]; do sleep 0.01; done; " + c.beside)
		r.sh(": > /tmp/go")
		r.ok(r.call("history:undo", object{"since": (<-long).ID}))
		r.is(before, "after "+c.after+" beside "+c.beside)
	}
}

func TestADiffHidesTheConfigOfABareRepository(t *testing.T) {
	r := start(t, "", "git init -q --bare b; git -C b remote add o https://u:canary@example.com/x")
	r.sh("rm -rf b")
	if shown := r.ok(r.call("history:diff", nil)).Text(); strings.Contains(shown, "canary") || !strings.Contains(shown, "refs/heads") {
		t.Errorf("the diff is:\n%s", shown)
	}
}

func TestAnEmptyPathUndoesNothing(t *testing.T) {
	r := start(t, "", "")
	r.sh("touch f")
	if result := r.call("history:undo", object{"paths": []string{""}}); !strings.Contains(result.Text(), "a path is empty") {
		t.Errorf("got %s", result.Text())
	}
	r.has("ls", "f")
}
