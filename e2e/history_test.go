//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

// mitten runs a command that must exit with code, and returns all that it printed.
func (h *mcpHost) mitten(code int, args ...string) string {
	h.Helper()
	cmd := h.command(binary, args...)
	out, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code {
		h.Fatalf("mitten %q: exit %d, want %d\n%s", args, cmd.ProcessState.ExitCode(), code, out)
	}
	return string(out)
}

// bash runs a script outside any sandbox.
func (h *mcpHost) bash(script string) string {
	h.Helper()
	out, err := h.command("bash", "-ec", script).CombinedOutput()
	if err != nil {
		h.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func (h *mcpHost) wantAll(text string, parts ...string) {
	h.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			h.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

type historyEntry struct {
	ID, Tool, Summary string
	Time              time.Time
	Undone            bool
	Interrupted       bool
	Changes           []struct{ Path, Kind string }
}

func (h *mcpHost) history() (entries []historyEntry) {
	h.Helper()
	h.check(json.Unmarshal([]byte(h.mitten(0, "history", "--json")), &entries))
	return entries
}

const fingerprint = `find . -printf '%p %y %m %l\n' | sort; find . -type f -exec cksum {} + | sort`

func TestHistoryDiffAndUndoOnTheCommandLine(t *testing.T) {
	h := newMCPHost(t)
	before := h.bash(fingerprint)
	h.wantAll(h.mitten(1, "undo"), "no change to undo")
	h.mitten(0, "run", "--", "sed", "-i", "s/a - b/a + b/", "sum.go")
	h.wantAll(h.mitten(0, "call", "--json", "fs:write_file", "path=notes", "content=x"), `"changes":{"created":1,"modified":0,"deleted":0,"paths":["notes"]}`)
	h.mitten(0, "run", "--", "git", "status")
	entries := h.history()
	if got := fmt.Sprint(entries[0].Tool, entries[0].Changes, entries[1].Tool, entries[1].Changes); len(entries) != 2 || got != "fs:write_file[{notes created}]run[{sum.go modified}]" {
		t.Fatalf("got %+v", entries)
	}
	first := entries[1].ID
	h.wantAll(h.mitten(0, "history"), first, "sed -i", "modified  sum.go")
	h.wantAll(h.mitten(0, "diff"), "+++ b/notes")
	h.wantAll(h.mitten(0, "diff", "sum.go"), "+func Sum(a, b int) int { return a + b }")
	h.wantAll(h.mitten(0, "diff", "--since", first), "+++ b/notes", "+++ b/sum.go")
	if out := h.mitten(0, "diff", first, "notes"); out != "" {
		t.Errorf("got %q", out)
	}

	h.bash("echo // mine >> sum.go")
	edited := h.bash(fingerprint)
	h.wantAll(h.mitten(1, "undo", "--since", first), "conflict", "sum.go", "--force")
	h.wantAll(h.mitten(0, "undo", "--since", first, "--force", "--dry-run"), "would undo "+first, "deleted   notes")
	h.wantAll(h.bash(fingerprint), edited)
	h.mitten(0, "undo", "--since", first, "--path", "notes")
	h.mitten(0, "undo", first, "--force")
	h.wantAll(h.bash(fingerprint), before)
	h.mitten(0, "undo", h.history()[0].ID)
	h.wantAll(h.bash("cat sum.go"), "// mine")
	h.wantAll(h.mitten(1, "undo", "NOSUCHID"), "no call")
	h.wantAll(h.mitten(0, "audit", "--json", "--tool", "undo"), `"id":"`+h.history()[0].ID, `"force":true`, "NOSUCHID", "conflict")
}

func TestPruneFreesWhatNothingNeeds(t *testing.T) {
	h := newMCPHost(t)
	h.write(h.outside+"/f", "x")
	h.mitten(0, "run", "--workspace", h.outside, "--", "sh", "-c", "rm f; echo cache > ~/cache")
	h.mitten(0, "run", "--", "sh", "-c", "rm sum.go; echo cache > ~/cache")
	h.wantAll(h.mitten(0, "prune"), "nothing to free")
	h.check(os.RemoveAll(h.outside))
	const count = "cd ~/.local/state/mitten; echo $(ls homes/*/cache | wc -l) $(ls -d history/users/*/*/* 2>/dev/null | wc -l)"
	h.wantAll(h.mitten(0, "prune", "--dry-run")+h.bash(count), "would free", "of history for "+h.outside, "of a home folder for "+h.outside, "2 2")
	h.wantAll(h.mitten(0, "prune")+h.bash(count), "its workspace is gone", "1 1")
	h.mitten(0, "undo")
	h.wantAll(h.mitten(0, "prune", "--history")+h.bash(count), "all of it", "1 0")
}

// work changes each file in one of the ways that lose its content.
const work = `: > started; for f in d*/*; do case $f in
*0) echo new > $f;; *1) rm $f;; *2) sed -i s/1/x/ $f;; *3) echo new >> $f;; *4) mv $f ${f%4}5;; *6) chmod 600 $f;; *7) truncate -s 1 $f;; *8) ln -sf x $f;; esac
done; mv d1 moved; rm -r d2; sleep 60`

func TestAKillAtAnyPointLosesNothing(t *testing.T) {
	h := newMCPHost(t)
	h.bash("rm -rf .git; for d in d1 d2 d3; do mkdir $d; for i in $(seq 10 29); do seq $((i % 3 ? i : i * 1000)) > $d/$i; done; done")
	before, random := h.bash(fingerprint), rand.New(rand.NewPCG(15, 100))
	exists := func(name string) bool { _, err := os.Stat(h.workspace + "/" + name); return err == nil }
	// kill ends Mitten a random while after a sign that it has begun to change files.
	kill := func(begun func() bool, within time.Duration, args ...string) {
		cmd := h.command(binary, args...)
		h.check(cmd.Start())
		for limit := time.Now().Add(time.Minute); !begun() && time.Now().Before(limit); {
			time.Sleep(100 * time.Microsecond)
		}
		time.Sleep(time.Duration(random.Int64N(int64(within))))
		_ = cmd.Process.Signal(syscall.SIGKILL) // an undo may have finished
		_ = cmd.Wait()
	}
	undos := 0
	for point := range 100 {
		kill(func() bool { return exists("started") }, 80*time.Millisecond, "run", "--isolation", []string{"namespaces", "landlock"}[point/2%2], "--", "bash", "-c", work)
		var id string
		h.eventually("the killed run is listed", func() bool {
			entries := h.history()
			if len(entries) > 0 && entries[0].Tool == "run" {
				id = entries[0].ID
			}
			return id != ""
		})
		if parts := h.bash("ls ~/.local/state/mitten/history/users/*/*"); point%2 == 0 {
			dir := strings.TrimSpace(h.bash("ls -d ~/.local/state/mitten/history/users/*/*"))
			kill(func() bool { now, _ := os.ReadDir(dir); return len(now) > strings.Count(parts, "\n") }, 4*time.Millisecond, "undo")
		}
		if entries := h.history(); entries[0].Tool == "run" || entries[0].Interrupted {
			if h.mitten(0, "undo"); entries[0].Tool != "run" {
				undos++
			}
		}
		if now := h.bash(fingerprint); now != before {
			t.Fatalf("after kill %d and the undo of %s:\n%s\nwant:\n%s", point, id, now, before)
		}
		h.mitten(0, "prune", "--history")
	}
	if undos == 0 {
		t.Error("no undo was killed half way")
	}
}

func TestAChangeThatAFullStateFolderCannotKeepIsRefused(t *testing.T) {
	h := newMCPHost(t)
	h.bash("head -c 2000000 /dev/urandom > large; echo small > small")
	before := h.bash(fingerprint)
	h.check(os.MkdirAll(h.state, 0o700))
	out, _ := h.command("unshare", "--user", "--map-root-user", "--mount", "bash", "-c", `mount -t tmpfs -o size=1m tmpfs "$1" || exit
state=$1; set -- unshare --map-user=1000 --map-group=1000 "$0"
"$@" run --state "$state" -- rm large; "$@" run --state "$state" -- rm small && "$@" undo --state "$state" && echo control
cat /dev/zero > "$state/fill"; "$@" run --state "$state" -- sh -c 'echo new > small' || echo refused`, binary, h.state).CombinedOutput()
	h.wantAll(string(out), "cannot remove 'large': No space left", "history.enabled: false", "control", "refused")
	h.wantAll(h.bash(fingerprint), before)
}
