// Package server offers a runtime to many users, as gRPC, HTTP/JSON and MCP on
// one port. It decides who is calling and how much they may use. All that
// concerns a call itself is the session's to decide.
package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/checkpoint"
	"github.com/mitten/mitten/internal/permit/approval"
	"github.com/mitten/mitten/internal/review"
	"github.com/mitten/mitten/internal/server/relay"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/audit"
	"github.com/mitten/mitten/policy"
)

// Options are the parts of a [Server].
type Options struct {
	// Runtime was made from Config and State. The caller closes it, and the databases.
	Runtime *session.Runtime
	Config  *config.Config
	State   string
	// DB is the state folder's database. Own keeps tokens and sessions, and is usually the same.
	DB, Own store.Store
	// Workspace, when set, makes this one person's private server: every
	// session works there, and shares its home folders with that person's other runs.
	Workspace string
	// OwnWorkspaces gives a session that names no folder a workspace of its own there too.
	OwnWorkspaces bool
	// Ownership is nil on one machine.
	Ownership Ownership
	// Meter, unless nil, makes quotas bind each user across a cluster.
	Meter store.Meter
	// Moves is set with it.
	Moves Moves
	// Peers is the channel to the cluster's other replicas, and nil on one machine.
	Peers relay.Peers
	// Review reports on the config, with the tools that a user has.
	Review  func(ctx context.Context, user string) (review.Report, error)
	Logger  *slog.Logger
	Version string
	// SignIn, unless nil, is the provider of Config.Serve.OIDC.
	SignIn SignIn
	// Trace, unless nil, is told of each call as it ends. It must not wait.
	Trace func(Span)
}

// Server serves one runtime.
type Server struct {
	Options
	quotas      config.Quotas
	folders     []config.Folder
	queue       approval.Queue
	trail       *audit.Log
	history     *history.Store
	checkpoints checkpoint.Store
	metrics     *metrics
	clients     connections
	anonymous   *anonymous
	ports       ports
	ready       readiness
	// lastBlamed is when a user was last found to be filling the disk, in nanoseconds since 1970.
	lastBlamed atomic.Int64
	started    time.Time
	// private is a private server's folder.
	private *os.File
	// readTimeout is how long a client may keep the server waiting for its next bytes.
	readTimeout time.Duration

	// draining ends when a shutdown begins.
	draining context.Context
	drain    context.CancelFunc
	// work counts the calls that may outlast their requests.
	work      sync.WaitGroup
	approvals bell
	reviewing sync.Mutex
	// signing is held while tokens are listed for a signed URL, which anyone can send.
	signing sync.Mutex
	// executions holds each *execution by its id.
	executions sync.Map
	// starting holds the ids of the sessions that are being made, which cannot be handed over yet.
	starting sync.Map
	// waking holds a place for each session that is being fetched, and wakingByUser such a channel for each *user.
	waking       chan struct{}
	wakingByUser sync.Map
	// wakeWait bounds the wait for those places.
	wakeWait time.Duration

	mu       sync.Mutex
	users    map[string]*user
	sessions map[string]*userSession // those in use since the start, by id
	// forgotten counts the sessions that have left that map.
	forgotten uint64
	// notices holds what to tell the sessions that left it when a lease ended, by id.
	notices map[string]string
}

// New checks the options, and returns a server that does not listen yet.
func New(o Options) (*Server, error) {
	s := &Server{
		Options: o, queue: approval.Queue{DB: o.DB}, trail: audit.New(o.DB, audit.Retention(o.Config.Audit)), readTimeout: 10 * time.Second,
		history: config.HistoryIn(o.Config, hostfs.Real(o.State)), started: time.Now(), users: map[string]*user{}, sessions: map[string]*userSession{},
		quotas: quotasOf(o), checkpoints: o.Runtime.Checkpoints(), notices: map[string]string{},
		waking: make(chan struct{}, wakesAtOnce), wakeWait: 20 * time.Second,
	}
	s.clients.all, s.clients.anonymous.most = map[net.Conn]*connection{}, maxAnonymous()
	s.anonymous, s.ports.open, s.ports.links = newAnonymous(), map[*port]bool{}, map[string]*link{}
	s.draining, s.drain = context.WithCancel(context.Background())
	s.metrics = newMetrics(s)
	if s.shared() {
		o.Runtime.BoundEntries(s.maxEntry())
	}
	var err error
	s.folders, err = checkFolders(o.Config.Serve.Folders, o.State)
	return s, err
}

// quotasOf fills in the defaults. A private server has no other user to make room for.
func quotasOf(o Options) config.Quotas {
	q, usual := o.Config.Serve.Quotas, config.Quotas{Sessions: 100, ConcurrentCalls: 32, QueuedCalls: 512, Checkpoints: 1000, RequestsPerSecond: 1000}
	if o.Workspace != "" {
		usual = config.Quotas{Sessions: 10_000, ConcurrentCalls: 1024, QueuedCalls: 10_000, Checkpoints: 10_000, RequestsPerSecond: 100_000}
	}
	return config.Quotas{
		Sessions: cmp.Or(q.Sessions, usual.Sessions), ConcurrentCalls: cmp.Or(q.ConcurrentCalls, usual.ConcurrentCalls),
		QueuedCalls: cmp.Or(q.QueuedCalls, usual.QueuedCalls), Checkpoints: cmp.Or(q.Checkpoints, usual.Checkpoints),
		RequestsPerSecond: cmp.Or(q.RequestsPerSecond, usual.RequestsPerSecond), Disk: cmp.Or(q.Disk, config.Size(10*policy.GiB)),
	}
}

// After a drain, the calls that were ended have replyTime to say so. Their commands may take seconds to clean
// up before that, and a call can be stuck on a client that does not read, so endTime bounds the whole.
const replyTime, endTime = 2 * time.Second, 12 * time.Second

// Serve answers requests until ctx ends. Then it takes no more, lets running
// calls finish for as long as serve.drain allows, and ends the rest.
func (s *Server) Serve(ctx context.Context, listener net.Listener) (err error) {
	if !s.shared() {
		if s.private, err = hostfs.Claim(privateFolders(s.State)); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, s.closePrivate()) }()
	}
	s.ports.base = s.baseURL(listener.Addr())
	s.work.Go(s.watchTokens)
	s.work.Go(s.watchExpiry)
	s.work.Go(s.shareQuotas)
	s.work.Go(s.watchDatabase)
	s.work.Go(s.sweepPrivate)
	s.work.Go(s.keepWarm)
	if s.Moves != nil {
		s.work.Go(s.watchIdle)
		s.work.Go(s.watchObjects)
	}
	web := &http.Server{
		Handler: s.handler(), Protocols: new(http.Protocols), ConnContext: s.clients.arrive, ConnState: s.clients.changed,
		ReadHeaderTimeout: s.readTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 32 << 10,
		HTTP2: s.http2(), ErrorLog: slog.NewLogLogger(s.Logger.Handler(), slog.LevelInfo),
	}
	web.Protocols.SetHTTP1(true)
	web.Protocols.SetHTTP2(true)
	web.Protocols.SetUnencryptedHTTP2(true)
	failed := make(chan error, 2)
	if f, ok := web.Handler.(*forwarder); ok {
		go func() { failed <- s.Peers.Serve(f.servePeer) }()
	}
	go func() { failed <- web.Serve(listener) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	limit := cmp.Or(s.Config.Serve.Drain, 30*time.Second)
	if s.Workspace != "" {
		limit = 0 // its only client has gone
	}
	s.ready.stopping.Store(true)
	s.Logger.Info("shutting down", "drain", limit.String())
	if s.Ownership != nil {
		s.Ownership.Leave()
		err = errors.Join(err, s.handOnAll(context.WithoutCancel(ctx), limit))
	}
	s.mu.Lock()
	s.drain()
	s.mu.Unlock()
	waiting, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit+endTime)
	defer cancel()
	overdue := time.AfterFunc(limit, func() {
		s.interrupt(everyone)
		time.AfterFunc(replyTime, cancel)
	})
	defer overdue.Stop()
	if web.Shutdown(waiting) != nil {
		err = errors.Join(err, web.Close())
	}
	if s.Peers != nil {
		s.Peers.Shutdown(waiting)
	}
	s.work.Wait()
	if s.Ownership != nil && err == nil { // one of the last requests may have made or woken another
		err = s.handOnAll(context.WithoutCancel(ctx), 0)
	}
	return err
}

// shared reports whether the server has users to keep from one another, as a private one has not.
func (s *Server) shared() bool { return s.Workspace == "" }

// begin counts work in, unless the server is shutting down.
func (s *Server) begin() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining.Err() != nil {
		return errDraining
	}
	s.work.Add(1)
	return nil
}
