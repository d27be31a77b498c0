package server

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/relay"
	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/internal/store"
)

// loneReplica stands for a cluster's stores, so that a test can hold a move at any step. It owns every
// session, since SQLite keeps no owner. The tests in e2e/cluster have the real stores.
type loneReplica struct {
	Ownership
	Moves
	save, fetch func(store.Session) error
	notice      string
}

func (*loneReplica) Name() string                                 { return "" }
func (*loneReplica) Lease() (context.Context, error)              { return context.Background(), nil }
func (*loneReplica) Arrived(context.Context, store.Session) error { return nil }
func (*loneReplica) Release(context.Context, store.Session) error { return nil }
func (*loneReplica) Leave()                                       {}
func (*loneReplica) Place(context.Context, string, bool, []string) (*store.Replica, func(), error) {
	return nil, func() {}, nil
}
func (*loneReplica) Check(context.Context) error                            { return nil }
func (*loneReplica) Owned(context.Context, string) ([]string, error)        { return nil, nil }
func (l *loneReplica) Save(_ context.Context, r store.Session) error        { return l.save(r) }
func (l *loneReplica) Fetch(_ context.Context, r store.Session) error       { return l.fetch(r) }
func (l *loneReplica) Notice(string) (string, bool, error)                  { return l.notice, l.notice != "", nil }
func (*loneReplica) Told(string)                                            {}
func (*loneReplica) WorkspaceID(string) (string, error)                     { return "", nil }
func (*loneReplica) StoredLayers(context.Context, string) ([]string, error) { return nil, nil }
func (*loneReplica) Collect(context.Context) (bool, error)                  { return false, nil }

// noPeers is a channel on which nothing comes.
type noPeers struct {
	relay.Peers
	shutDown chan struct{}
}

func (noPeers) Name() string               { return "" }
func (p noPeers) Shutdown(context.Context) { close(p.shutDown) }
func (p noPeers) Serve(func(http.ResponseWriter, *http.Request, relay.Hop) *relay.Moved) error {
	<-p.shutDown
	return nil
}

func (l *loneReplica) join(s *Server) {
	s.Ownership, s.Moves, s.Peers, s.readTimeout = l, l, noPeers{shutDown: make(chan struct{})}, time.Hour
	c := *s.Config // the runtime has the original
	c.Cluster, s.Config = new(config.Cluster), &c
}

// markAway makes a session's next request fetch it.
func (r *rig) markAway(id, why string) {
	one := r.inUseAs(id)
	away := one.stored()
	away.Away = why
	succeed(r.t, one.stop())
	one.updated.Store(&away)
}

func TestAHandOverWaitsForARequestThatHasItsSession(t *testing.T) {
	t.Parallel()
	replica, saved := new(loneReplica), make(chan string, 1)
	r := start(t, "", replica.join)
	replica.save = func(s store.Session) error {
		text, _ := os.ReadFile(r.folderOf(s) + "/slow")
		saved <- string(text)
		return nil
	}
	c := r.as("ada", token.Agent)
	id := c.open(new(api.CreateSessionRequest)).Id
	one := r.inUseAs(id)

	// No call runs yet while an upload's content arrives.
	content, more := io.Pipe()
	defer more.Close()
	answered := make(chan string, 1)
	go func() {
		reply, err := c.web.Do(must(http.NewRequestWithContext(t.Context(), http.MethodPut, r.url+filesPath+id+"/slow", content)))
		if err != nil {
			answered <- err.Error()
			return
		}
		defer reply.Body.Close()
		answered <- reply.Status
	}()
	must(io.WriteString(more, "first "))
	eventually(t, "the upload has begun", func() bool { return one.user.disk.arriving.Load() > 0 })
	if err := r.rest(t.Context(), one, time.Nanosecond); !errors.Is(err, errInUse) {
		t.Fatalf("putting it to rest gives %v", err)
	}
	moved := make(chan error, 1)
	go func() { moved <- r.handOver(t.Context(), one, 0, func() { r.awaitRequests(one, time.Hour) }) }()
	eventually(t, "the hand-over has begun", func() bool {
		one.mu.Lock()
		defer one.mu.Unlock()
		return one.left
	})
	must(io.WriteString(more, "second"))
	more.Close()
	wantWords(t, <-answered, "200 OK")
	succeed(t, <-moved)
	wantWords(t, <-saved, "first second")
}

func TestAnMCPStreamHoldsUpNoHandOver(t *testing.T) {
	t.Parallel()
	r := start(t, "", new(loneReplica).join)
	r.connectMCP(r.as("ada", token.Agent), "", stateful, nil)
	one := r.inUse(everyone)[0]
	eventually(t, "the stream is open, and no request counts", func() bool { return one.listened() && !r.requested(one) })
}

func TestFewSessionsWakeAtOnce(t *testing.T) {
	t.Parallel()
	var fetching atomic.Int32
	proceed := make(chan struct{})
	finish := sync.OnceFunc(func() { close(proceed) })
	replica := &loneReplica{fetch: func(store.Session) error {
		fetching.Add(1)
		<-proceed
		return nil
	}}
	r := start(t, "", replica.join, func(s *Server) { s.wakeWait = 10 * time.Millisecond })
	var waking sync.WaitGroup
	defer waking.Wait()
	defer finish()
	resting := func(user string) (wake func() error) {
		c := r.as(user, token.Agent)
		id := c.open(new(api.CreateSessionRequest)).Id
		r.markAway(id, store.AwayMoved)
		return func() error { return errorOf(c.PreviewClose(t.Context(), &api.PreviewCloseRequest{Session: id})) }
	}
	fill := func(user string, total int32) {
		for range movesAtOnce {
			wake := resting(user)
			waking.Go(func() {
				if err := wake(); err != nil {
					t.Error(err)
				}
			})
		}
		eventually(t, user+"'s are being fetched", func() bool { return fetching.Load() == total })
	}
	fill("ada", movesAtOnce)
	overOwn := resting("ada")
	wantStatus(t, overOwn(), connect.CodeUnavailable, "waking")
	fill("bob", wakesAtOnce)
	overAll := resting("cyd")
	wantStatus(t, overAll(), connect.CodeUnavailable, "waking")
	finish()
	waking.Wait()
	succeed(t, overOwn())
	succeed(t, overAll())
}

func TestTheLossOfAVolumeOutlastsALostReply(t *testing.T) {
	t.Parallel()
	replica := &loneReplica{notice: "its volume is gone", fetch: func(store.Session) error { return nil }}
	r := start(t, "", replica.join)
	c := r.as("ada", token.Agent)
	id := c.open(new(api.CreateSessionRequest)).Id
	r.markAway(id, store.AwayLost)

	// All of one reply's results can be lost together.
	list := `{"type": "tool_use", "id": "1", "name": "process_list", "input": {}}`
	stream := must(c.Dispatch(t.Context(), &api.DispatchRequest{Session: id, ReplyJson: "[" + strings.Repeat(list+",", lossTellings) + list + "]"}))
	if !stream.Receive() || stream.Msg().GetDone().GetResults()[0].Notice == "" {
		t.Fatalf("got %v: %v", stream.Msg(), stream.Err())
	}
	for range lossTellings - 1 {
		wantWords(t, c.call(request(id, "process:list", object{})).Notice, "said again: "+replica.notice)
	}
	if notice := c.call(request(id, "process:list", object{})).Notice; notice != "" {
		t.Errorf("it goes on saying %q", notice)
	}
	records := must(c.ListAuditRecords(t.Context(), &api.ListAuditRecordsRequest{Session: id, Tool: "session:lost"})).Records
	if len(records) != 1 || !strings.Contains(records[0].String(), replica.notice) {
		t.Errorf("the trail has %v", records)
	}
}
