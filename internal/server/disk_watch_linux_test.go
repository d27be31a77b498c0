package server

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/tool"
)

// otherReplicas have what the test says on their disks.
type otherReplicas struct{ bytes atomic.Int64 }

func (*otherReplicas) ExchangeUsage(context.Context, map[string]store.Usage) (map[string]store.Usage, error) {
	return map[string]store.Usage{}, nil
}

func (*otherReplicas) ReportDisk(context.Context, map[string]int64) error { return nil }

func (o *otherReplicas) DiskElsewhere(context.Context, string, []string, int64) (int64, error) {
	return o.bytes.Load(), nil
}

func TestALateMeasureStopsNoDeletion(t *testing.T) {
	t.Parallel()
	others := new(otherReplicas)
	r := start(t, anyCommand+"serve: {quotas: {disk: 10MiB}}", func(s *Server) { s.Meter = others })
	c, u := r.as("ann", token.Agent), r.user("ann")
	// The test takes the place of the watch, to choose when it looks.
	u.disk.watching.Store(true)
	watch, roomy := diskWatch{user: u}, space{}
	sessions := map[string]*userSession{}
	for _, name := range []string{"idle", "deleting", "writing", "process"} {
		id := c.open(&api.CreateSessionRequest{Name: name}).Id
		c.sh(name, "true")
		sessions[name] = must(r.load(t.Context(), id))
	}
	judge := func(when string, used int64, spared ...string) {
		t.Helper()
		watch.judge(used, roomy)
		for name, one := range sessions {
			if runs := one.owned() != nil; runs != slices.Contains(spared, name) {
				t.Fatalf("%s, the session %s runs: %v", when, name, runs)
			}
		}
	}
	for _, name := range []string{"deleting", "process"} {
		c.output(request(name, "process:start", object{"command": "sleep 600"}))
	}
	begin := func(session, name string) (end func()) {
		return must(sessions[session].admit(t.Context(), tool.Entry{Tool: tool.Tool{Name: name}}, false))
	}
	defer begin("writing", "system:shell")()
	file := r.folderOf(sessions["idle"].record) + "/big"

	succeed(t, os.WriteFile(file, make([]byte, 11<<20), 0o644))
	outdated := u.measureDisk()
	c.output(request("idle", "fs:delete", object{"path": "big"}))
	judge("when the file has gone since", outdated, "idle", "deleting", "writing", "process")
	judge("within the quota", u.measureDisk(), "idle", "deleting", "writing", "process")

	defer begin("deleting", "fs:delete")()
	others.bytes.Store(11 << 20)
	judge("over the quota", u.measureDisk(), "idle", "deleting")
	others.bytes.Store(20 << 20)
	judge("after more was written elsewhere", u.measureDisk(), "idle", "deleting")
	succeed(t, os.WriteFile(file, make([]byte, 2*quotaSlack), 0o644))
	judge("after more was written here", u.measureDisk())
}

func TestASlowCloseDoesNotHoldUpTheDiskWatch(t *testing.T) {
	t.Parallel()
	others, judged := new(otherReplicas), make(chan struct{})
	r := start(t, anyCommand+"serve: {quotas: {disk: 10MiB}}", func(s *Server) {
		s.Meter = others
		s.Trace = func(Span) { // a session is not closed while one of its calls is here
			select {
			case <-judged:
			case <-time.After(2 * time.Minute):
				t.Error("the watch waited for the end of a call")
			}
		}
	})
	c, u := r.as("ann", token.Agent), r.user("ann")
	u.disk.watching.Store(true)
	s, ended := c.open(&api.CreateSessionRequest{}), make(chan string)
	go func() { ended <- fmt.Sprint(c.CallTool(t.Context(), shell(s.Id, gated))) }()
	eventually(t, "it runs", ran(s.Workspace))
	others.bytes.Store(11 << 20)
	(&diskWatch{user: u}).judge(u.measureDisk(), space{})
	close(judged)
	if got := <-ended; !strings.Contains(got, "over the disk quota") {
		t.Errorf("the call gave %s", got)
	}
}
