package mitten_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/tool"
)

type object = map[string]any

// reply has the fields of all the process tools' outputs, and of the shell's.
type reply struct {
	ID, Stdout, Stderr string
	Ports              map[string]string
	Cursor, Dropped    int64
	Running, More      bool
	ExitCode           *int                  `json:"exit_code"`
	Left               []struct{ ID string } `json:"left_running"`
	Denials            []struct{ Target string }
	Processes          []struct {
		ID      string
		Running bool
	}
}

type agent struct {
	*testing.T
	session *mitten.Session
}

func newAgent(t *testing.T, config string) agent {
	_, session := open(t, load(t, t.TempDir(), config))
	return agent{t, session}
}

const anyCommand = "shell: {unlisted: allow}\n"

func (a agent) try(name string, args object) tool.Result {
	text, _ := json.Marshal(args)
	return a.session.Call(a.Context(), name, text)
}

func (a agent) do(name string, args object) (r reply) {
	a.Helper()
	result := a.try(name, args)
	if err := json.Unmarshal(result.Output, &r); !result.OK || err != nil {
		a.Fatalf("%s %v: %s (%v)", name, args, result.Text(), err)
	}
	return r
}

// until reads a process's stdout until it holds a text, or else until the process has ended.
func (a agent) until(id, text string) (all string, last reply) {
	a.Helper()
	deadline := time.Now().Add(3 * time.Minute)
	for last.Running = true; (last.Running || last.More) && (text == "" || !strings.Contains(all, text)); {
		if time.Now().After(deadline) {
			a.Fatalf("%s neither ends nor prints %q; it printed %.500q", id, text, all)
		}
		last = a.do("process:output", object{"id": id, "cursor": last.Cursor, "wait_seconds": 60})
		all += last.Stdout
	}
	return all, last
}

func (a agent) running() (ids string) {
	for _, p := range a.do("process:list", object{}).Processes {
		if p.Running {
			ids += p.ID + " "
		}
	}
	return strings.TrimSpace(ids)
}

func hostRuns(name string) bool { return exec.Command("pgrep", "-f", "^"+name).Run() == nil }

func uniqueName() string { return fmt.Sprintf("job-%d-%d", os.Getpid(), time.Now().UnixNano()) }

func TestDevServer(t *testing.T) {
	a := newAgent(t, "")
	a.do("fs:write_file", object{"path": "index.html", "content": "first"})
	server := a.do("process:start", object{"command": "python3 -m http.server 8000 --bind 127.0.0.1", "publish": []int{8000}})
	a.until(server.ID, "Serving")
	for _, want := range []string{"first", "second"} {
		a.do("fs:write_file", object{"path": "index.html", "content": want})
		response, err := http.Get("http://" + server.Ports["8000"])
		if err != nil {
			t.Fatal(err)
		}
		outside, _ := io.ReadAll(response.Body)
		_ = response.Body.Close()
		if inside := a.do("system:shell", object{"command": "curl -s localhost:8000"}).Stdout; inside != want || string(outside) != want {
			t.Errorf("%q inside and %q outside, want %q", inside, outside, want)
		}
	}
	a.do("process:stop", object{"id": server.ID})
	if conn, err := net.Dial("tcp", server.Ports["8000"]); err == nil || a.running() != "" {
		t.Errorf("after the stop: connection %v, running %q", conn, a.running())
	}
}

func TestProcessInputAndOutput(t *testing.T) {
	a := newAgent(t, "")
	id := a.do("process:start", object{"command": `cat; printf '\377' >&2; curl -s blocked.test; exit 3`}).ID
	a.do("process:input", object{"id": id, "text": "é\x00\r\n"})
	a.until(id, "\n")
	a.do("process:input", object{"id": id, "text": "end", "close": true})
	if all, last := a.until(id, ""); all != "é\x00\r\nend" || *last.ExitCode != 3 || len(last.Denials) != 1 {
		t.Errorf("got %q and %+v", all, last)
	}
	if got := a.do("process:output", object{"id": id, "encoding": "base64"}).Stderr; got != "/w==" {
		t.Errorf("stderr is %q", got)
	}
	for want, result := range map[string]tool.Result{
		"failed":            a.try("process:input", object{"id": id, "text": "late"}),
		"not_found":         a.try("process:stop", object{"id": "p99"}),
		"invalid_arguments": a.try("process:output", object{"id": id, "cursor": 99}),
	} {
		if outcomeOf(result) != want {
			t.Errorf("got %s, want %s", result.Text(), want)
		}
	}
}

func TestUnreadOutputNeverBlocks(t *testing.T) {
	a := newAgent(t, "")
	id := a.do("process:start", object{"command": "head -c 20000000 /dev/zero; touch done"}).ID
	a.do("system:shell", object{"command": "until test -e done; do sleep .01; done"})
	for a.running() != "" {
		time.Sleep(time.Millisecond)
	}
	dropped := a.do("process:output", object{"id": id}).Dropped
	if all, _ := a.until(id, ""); dropped == 0 || dropped+int64(len(all)) != 20000000 {
		t.Errorf("kept %d and dropped %d", len(all), dropped)
	}
}

func TestStopEndsTheWholeTree(t *testing.T) {
	t.Parallel()
	a, name := newAgent(t, anyCommand), uniqueName()
	id := a.do("process:start", object{
		"command": fmt.Sprintf(`trap 'echo polite; exit' INT; (trap '' INT TERM; setsid bash -c 'echo ready; exec -a %s sleep 600' &); sleep 600 & wait`, name),
	}).ID
	a.until(id, "ready")
	a.do("system:shell", object{"command": "until pgrep -f ^" + name + "; do sleep .01; done"})
	if a.running() != id {
		t.Errorf("running: %s", a.running())
	}
	a.do("process:stop", object{"id": id})
	if all, _ := a.until(id, ""); !strings.Contains(all, "polite") || hostRuns(name) {
		t.Errorf("it printed %q; its daemon runs: %v", all, hostRuns(name))
	}
}

func TestWhatACallLeavesIsAdopted(t *testing.T) {
	a, first, second := newAgent(t, anyCommand), uniqueName(), uniqueName()
	left := a.do("system:shell", object{"command": fmt.Sprintf(
		`(until test -e go; do sleep .01; done; (exec -a %s sleep 600) & echo later; wait) & nohup bash -c 'exec -a %s sleep 600' >/dev/null 2>&1 &`, first, second)}).Left
	if len(left) != 2 || a.running() != left[0].ID+" "+left[1].ID {
		t.Fatalf("left %v, and %q run", left, a.running())
	}
	if r := a.try("system:shell", object{"command": "touch go; sleep 60 & sleep 60", "timeout_seconds": 0.3}); outcomeOf(r) != "timeout" {
		t.Errorf("got %s", r.Text())
	}
	a.do("fs:write_file", object{"path": "go", "content": ""}) // in case the time was up before the touch
	a.until(left[0].ID, "later")
	eventually(t, "both run", func() bool { return hostRuns(first) && hostRuns(second) })
	a.do("process:stop", object{"id": left[0].ID})
	if hostRuns(first) || !hostRuns(second) || a.running() != left[1].ID {
		t.Errorf("first runs: %v; second: %v; listed: %s", hostRuns(first), hostRuns(second), a.running())
	}
	if a.do("process:stop", object{"id": left[1].ID}); hostRuns(second) {
		t.Error("the second still runs")
	}
}

func TestProcessesKeepToTheShellsRules(t *testing.T) {
	a := newAgent(t, `rules: [{tool: system:shell, args: {command: "sleep *"}, action: deny}, {tool: system:shell, args: {command: "id"}, action: ask}]`)
	for command, want := range map[string]string{"true": "ok", "sleep 1": "denied", "id": "approval_required", "factor 4": "approval_required", "./own": "ok"} {
		if got := outcomeOf(a.try("process:start", object{"command": command})); got != want {
			t.Errorf("%s: %s, want %s", command, got, want)
		}
	}
}

func TestSessionBoundsItsProcesses(t *testing.T) {
	a := newAgent(t, "session: {max_processes: 1, max_ports: 1}\npolicy: {limits: {cpu_time: 100ms}}")
	if r := a.try("process:start", object{"command": "sleep 60", "publish": []int{1, 2}}); !strings.Contains(r.Text(), "max_ports") {
		t.Errorf("got %s", r.Text())
	}
	// It uses more CPU time than a call may.
	id := a.do("process:start", object{"command": "python3 -uc 'import time\nwhile time.process_time() < .4: pass\nprint(1); input()'"}).ID
	if all, _ := a.until(id, "1"); !strings.Contains(all, "1") {
		t.Error("the limit on CPU time ended a background process")
	}
	if r := a.try("process:start", object{"command": "true"}); !strings.Contains(r.Text(), "max_processes") {
		t.Errorf("got %s", r.Text())
	}
	a.do("process:stop", object{"id": id})
	a.do("process:start", object{"command": "true"})
}

func TestALifetimeCanBeSetInTheConfig(t *testing.T) {
	for _, key := range []string{"idle_timeout", "max_age"} {
		a := newAgent(t, "session: {"+key+": 1ms}")
		<-a.session.Done()
		a.meets("process:list", object{}, tool.Unavailable, key)
	}
}

func TestAYesForTheShellHoldsForProcesses(t *testing.T) {
	a := newAgent(t, "shell: {unlisted: ask}")
	a.session.Call(t.Context(), "system:shell", []byte(`{"command": "mytool"}`), answering(mitten.Answer{Approve: true, ForSession: true}, nil))
	a.do("process:start", object{"command": "mytool serve"})
	if got := outcomeOf(a.try("process:start", object{"command": "othertool"})); got != "approval_required" {
		t.Errorf("another command: %s", got)
	}
}

// A look at the process table can miss a process that forks and exits.
func TestAProcessThatKeepsForkingIsNotLost(t *testing.T) {
	a, name := newAgent(t, anyCommand), uniqueName()
	a.do("process:start", object{"command": "python3", "args": []string{"-Sc", `import os, sys, time
time.sleep(.1)
if os.fork(): os._exit(0)
time.sleep(.1)
for _ in range(1500):
    if os.fork(): os._exit(0)
os.execvp("sleep", [sys.argv[1], "600"])`, name}})
	eventually(t, "it has settled", func() bool { return hostRuns(name) })
	ids := strings.Fields(a.running())
	for _, id := range ids {
		a.do("process:stop", object{"id": id})
	}
	if hostRuns(name) {
		t.Errorf("it runs on after a stop of all that was listed: %v", ids)
	}
}
