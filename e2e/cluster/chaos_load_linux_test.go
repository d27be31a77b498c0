package cluster

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/server/api"
)

// chaosScript runs in the sandboxes. It leaves its marks in a host folder, which outlasts every volume and move.
// Each line of a session's marks names the sandbox that wrote it, so their order shows which ran when, with no clock.
const chaosScript = `
action=$1 session=$2 word=$3 witness=${0%/*}
ln -s "$REPLICA/$word" /tmp/sandbox 2>/dev/null
sandbox=$(readlink /tmp/sandbox)
exec 3>>"$witness/$session.marks"
case $action in
beat) while echo "$sandbox beat" >&3; do sleep 0.05; done ;;
copy) cat log files/* >"$witness/$session.files" 2>/dev/null; exit 0 ;;
esac
echo "$sandbox $word" >&3
echo "$word" >>log || exit
until [ "$action" = write ] || [ -e "$witness/$word.go" ]; do sleep 0.05; done
echo "$sandbox $word $(head -n 1 log)"
`

// A chaosSession is one session, and what its client has been told.
type chaosSession struct {
	*chaos
	user, name, id string
	clients        []*clustertest.Client // one for each replica
	// naps makes it run no heartbeat, and wait after each write until it rests in the object store.
	naps bool
	// calls is the last id that was given out, and wanted the one after which the test waits for a write.
	calls, wanted atomic.Int64

	mu      sync.Mutex
	random  *rand.Rand
	acked   []string
	seen    []string // all of the sessions' data that its replies held
	notices []string
	newest  int64  // the id of its latest write to succeed
	sandbox string // that ran that write, as REPLICA/WORD
}

func (s *chaosSession) String() string { return s.user + "." + s.name }

func (s *chaosSession) roll(n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.random.IntN(n)
}

// next gives a call an id that every session uses too, and a word that only this call has.
func (s *chaosSession) next() (id, word string) {
	id = fmt.Sprint(s.calls.Add(1))
	return id, fmt.Sprintf("%s.%s.", s, id)
}

func (s *chaosSession) script(tool, action, word string) *api.CallToolRequest {
	return clustertest.Request([]string{s.name, s.id}[s.roll(2)], tool, map[string]any{"command": fmt.Sprintf("sh %s/script %s %s %s", s.witness, action, s, word)})
}

func (s *chaosSession) work(ctx context.Context) {
	var beating string
	for ctx.Err() == nil {
		switch s.roll(12) {
		case 0:
			s.writeFile(ctx)
		case 1:
			s.lookAround(ctx)
		default:
			id, word := s.next()
			s.write(ctx, "write", id, word)
		}
		if sandbox, _ := s.progress(); s.naps {
			s.nap(ctx)
		} else if sandbox != beating && s.startHeartbeat(ctx) {
			beating = sandbox
		}
		time.Sleep(time.Duration(s.roll(50)) * time.Millisecond)
	}
}

func (s *chaosSession) write(ctx context.Context, action, id, word string) {
	r := s.script("system:shell", action, word)
	r.Id, r.Detach = id, action == "hold" || s.roll(2) == 0
	var twin sync.WaitGroup
	if s.roll(4) == 0 { // an impatient client, whose retry races the first try
		twin.Go(func() { s.send(ctx, r) })
	}
	defer twin.Wait()
	out, ok := s.send(ctx, r)
	if !ok {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	fields := strings.Fields(out.Stdout)
	if len(fields) != 3 || fields[1] != word {
		s.t.Errorf("the call %s was answered with %q", word, out.Stdout)
		return
	}
	s.acked, s.seen = append(s.acked, word), append(s.seen, fields[2])
	if number, _ := strconv.ParseInt(id, 10, 64); number > s.newest {
		s.newest, s.sandbox = number, fields[0]
	}
}

func (s *chaosSession) writeFile(ctx context.Context) {
	id, word := s.next()
	r := clustertest.Request(s.name, "fs:write_file", map[string]any{"path": "files/" + id, "content": word + "\n"})
	r.Id = id
	if _, ok := s.send(ctx, r); ok {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.acked = append(s.acked, word)
	}
}

func (s *chaosSession) startHeartbeat(ctx context.Context) bool {
	id, word := s.next()
	r := s.script("process:start", "beat", word)
	r.Id, r.Detach = id, true
	_, ok := s.send(ctx, r)
	return ok
}

// nap leaves the session alone until it rests in the object store, or the test waits for a write in it.
func (s *chaosSession) nap(ctx context.Context) {
	for tick := 1; ctx.Err() == nil; tick++ {
		if _, newest := s.progress(); newest <= s.wanted.Load() {
			return
		}
		if tick%10 == 0 {
			if out, _ := clustertest.TryQuery(s.Database, "SELECT owner IS NULL FROM sessions WHERE id = '"+s.id+"'"); out == "t" {
				s.woken.Add(1)
				return
			}
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// lookAround asks for all that the user may list, and for another user's file.
func (s *chaosSession) lookAround(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	client, other := s.clients[s.roll(len(s.clients))], s.sessions[s.roll(len(s.sessions))]
	var seen []string
	if other.user != s.user {
		_, err := client.CallTool(ctx, clustertest.Request(other.id, "fs:read_file", map[string]any{"path": "log"}))
		if err == nil {
			seen = append(seen, other.String())
		} else if connect.CodeOf(err) == connect.CodeNotFound {
			s.turnedAway.Add(1)
		}
	}
	sessions, _ := client.ListSessions(ctx, &api.ListSessionsRequest{}) // a fault may refuse these
	for _, session := range sessions.GetSessions() {
		seen = append(seen, session.User+"."+session.Name)
	}
	records, _ := client.ListAuditRecords(ctx, &api.ListAuditRecordsRequest{Limit: 10})
	for _, record := range records.GetRecords() {
		seen = append(seen, record.User+"."+record.Id)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen = append(s.seen, seen...)
}

// send repeats a call through random replicas until its outcome is final, and reports whether it succeeded.
func (s *chaosSession) send(ctx context.Context, r *api.CallToolRequest) (clustertest.Output, bool) {
	for patience := time.Second; ctx.Err() == nil; patience += patience / 8 {
		// Not a deadline, which would also end a detached call.
		try, cancel := context.WithCancel(ctx)
		timer := time.AfterFunc(patience, cancel)
		via := s.roll(len(s.clients))
		out, err := s.clients[via].Call(try, r)
		gaveUp := !timer.Stop() || ctx.Err() != nil
		cancel()

		if notice := out.Result.GetNotice(); notice != "" {
			s.mu.Lock()
			s.notices = append(s.notices, notice)
			s.mu.Unlock()
		}
		if err == nil {
			s.answered[via].Add(1)
			return out, true
		}
		s.failed(r, out.Result, err, gaveUp)
		if out.Result != nil || connect.CodeOf(err) == connect.CodeAborted {
			return out, false
		}
		time.Sleep(100 * time.Millisecond)
	}
	return clustertest.Output{}, false
}

// failed counts a try that failed. A fault must never pass for a bad token, a missing session or a bug.
func (s *chaosSession) failed(r *api.CallToolRequest, result *api.Result, err error, gaveUp bool) {
	var status *connect.Error
	kind, expected := "no reply", true
	switch {
	case result != nil:
		kind = "result " + result.GetError().GetCode()
		// A call that is not detached ends with the try that began it.
		expected = result.GetError().GetCode() == "unavailable" || !r.Detach && strings.Contains(err.Error(), "cancel")
	case !gaveUp && connect.IsWireError(err) && errors.As(err, &status):
		kind = "status " + status.Code().String()
		expected = status.Code() == connect.CodeUnavailable || status.Code() == connect.CodeAborted || !r.Detach && status.Code() == connect.CodeCanceled
	}
	if !expected {
		s.t.Errorf("call %s of %s: %s: %v", r.Id, s, kind, err)
	}
	s.failures.Add(1)
	count, _ := s.failuresByKind.LoadOrStore(kind, new(atomic.Int64))
	count.(*atomic.Int64).Add(1)
}

func (s *chaosSession) progress() (sandbox string, newest int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sandbox, s.newest
}
