//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

type auditRecord struct {
	Tool, Decision, Outcome string
	Arguments               struct{ Path, Command string }
	ExitCode                *int     `json:"exit_code"`
	Reached                 []string `json:"hosts_reached"`
	Refused                 []string `json:"hosts_refused"`
}

// trail returns the calls on record, once the chain has verified.
func (h *mcpHost) trail() (records []auditRecord) {
	h.Helper()
	if out, err := h.command(binary, "audit", "verify", "--state", h.state).CombinedOutput(); err != nil {
		h.Fatalf("audit verify: %v\n%s", err, out)
	}
	out, err := h.command(binary, "audit", "--json", "--state", h.state).Output()
	h.check(err)
	for line := range bytes.Lines(out) {
		var r auditRecord
		h.check(json.Unmarshal(line, &r))
		records = append(records, r)
	}
	return records
}

func TestAuditTakesEightWritersAtOnce(t *testing.T) {
	const writers, calls, oneShots = 8, 100, 3
	h := newMCPHost(t)
	var agents []*mcpAgent
	for range writers {
		agents = append(agents, h.connect())
	}
	var wg sync.WaitGroup
	for i, a := range agents {
		wg.Go(func() {
			for n := range calls {
				if err := a.effect(fmt.Sprintf("made-%d-%d", i, n), false); err != nil {
					t.Error(err)
				}
			}
		})
		// These open and close the file under the others.
		wg.Go(func() {
			for n := range oneShots {
				if out, err := h.oneShot(fmt.Sprintf("made-once-%d-%d", i, n)).CombinedOutput(); err != nil {
					t.Errorf("%v: %s", err, out)
				}
			}
		})
	}
	wg.Wait()
	done := map[string]bool{}
	for _, r := range h.trail() {
		if r.Outcome != "ok" || done[r.Arguments.Path] {
			t.Errorf("unfinished or repeated: %+v", r)
		}
		done[r.Arguments.Path] = true
	}
	if want := writers * (calls + oneShots); len(done) != want {
		t.Errorf("%d calls are on record, want %d", len(done), want)
	}
}

func TestAuditRecordsHostsButNoSecret(t *testing.T) {
	h := newNetworkHost(t, "curl")
	server := h.serve("svc.test", http.HandlerFunc(greet))
	a := h.connectAs("", nil, h.configure(true)...)
	a.shell("curl -s " + server.url + "; curl -s https://other.test; exit 3 # " + h.token)
	a.call("fs_read_file", map[string]any{"path": h.token})
	a.call("fs_read_file", map[string]any{"no_such_parameter": h.token})

	records := h.trail()
	if len(records) != 3 || records[1].Outcome != "not_found" || records[2].Decision != "invalid" {
		t.Fatalf("got %+v", records)
	}
	r := records[0]
	if !slices.Equal(r.Reached, h.allowed) || len(r.Refused) == 0 || !strings.HasPrefix(r.Refused[0], "other.test") {
		t.Errorf("reached %q, refused %q", r.Reached, r.Refused)
	}
	if !strings.HasPrefix(r.Arguments.Command, "curl -s") || r.ExitCode == nil || *r.ExitCode != 3 {
		t.Errorf("got %+v", r)
	}
	var stored []byte
	for _, name := range []string{"/state.db", "/state.db-wal"} {
		data, err := os.ReadFile(h.state + name)
		h.check(err)
		stored = append(stored, data...)
	}
	if !bytes.Contains(stored, []byte("no_such_parameter")) || bytes.Contains(stored, []byte(h.token)) {
		t.Error("the files must hold the arguments, and not the token")
	}
}

func TestAuditFollowsOtherProcesses(t *testing.T) {
	h := newMCPHost(t)
	h.check(h.oneShot("first").Run())
	follow := h.command(binary, "audit", "--follow", "--state", h.state)
	out, err := follow.StdoutPipe()
	h.check(err)
	h.check(follow.Start())
	t.Cleanup(func() { _ = follow.Process.Kill() })
	lines := bufio.NewScanner(out)
	for _, step := range [][2]string{{"first", "second"}, {"second", "third"}} {
		if !lines.Scan() || !strings.Contains(lines.Text(), step[0]) {
			t.Fatalf("got %q, want the %s call", lines.Text(), step[0])
		}
		h.check(h.oneShot(step[1]).Run())
	}
	h.check(follow.Process.Signal(syscall.SIGTERM))
	h.check(follow.Wait())
}
