//go:build amd64 || arm64

package pid1

import (
	"context"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/fileops"
	"github.com/mitten/mitten/internal/pid1/procs"
)

// server answers the supervisor's requests.
type server struct {
	conn    *wire.Conn
	guest   *guest // nil on the supervisor's own kernel
	setup   *wire.Setup
	cgroups wire.Cgroups
	join    []int // their files
	network []int // for the supervisor
	files   *fileops.Server
	table   procs.Table
	null    int
	// landlocked is set where there are no namespaces.
	landlocked *landlocked
	// openFiles is the descriptor limit of commands.
	openFiles unix.Rlimit
	// markKey lets a spawn set a mark. A guest has none, since its kernel may not have random numbers yet.
	markKey *[2]uint64

	// spawned wakes the reaper when it has no child to wait for.
	spawned chan struct{}
	// mu is held across a spawn, so the reaper never meets a command that is not listed yet.
	mu       sync.Mutex
	commands map[int]uint64 // request IDs by pid

	fileOps sync.Map // cancel functions by request ID
}

func newServer(conn *wire.Conn, c *wire.Setup) *server {
	s := &server{
		conn: conn, setup: c, spawned: make(chan struct{}, 1), commands: map[int]uint64{},
		files: &fileops.Server{
			Workspace: c.Files.Workspace, Read: c.Files.Read, Write: c.Files.Write,
			Private: c.Files.Private, Closed: c.Files.Closed, MaxFileSize: int64(c.FileSize),
		},
	}
	s.files.Accounts = s.accounts()
	return s
}

// open takes what the server needs from the new root. It replaces our standard
// input and output, which are the last descriptors from the host's mounts.
func (s *server) open() (err error) {
	if s.table.FD, err = unix.Open("/proc", unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
		return err
	}
	if s.null, err = unix.Open("/dev/null", unix.O_RDWR|unix.O_CLOEXEC, 0); err != nil {
		return err
	}
	for fd := range 2 {
		if err := unix.Dup3(s.null, fd, 0); err != nil {
			return err
		}
	}
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &s.openFiles); err != nil {
		return err
	}
	if limit := s.setup.OpenFiles; limit > 0 {
		limit = min(limit, s.openFiles.Max)
		s.openFiles = unix.Rlimit{Cur: limit, Max: limit}
	} else {
		// Go has raised the soft limit to the hard one, and some programs close every descriptor up to it.
		s.openFiles.Cur = min(s.openFiles.Cur, 65536)
	}
	return nil
}

func (s *server) serve() {
	go s.reap()
	for {
		m, err := s.conn.Receive()
		if err != nil {
			return
		}
		if s.guest != nil && s.guest.handle(m) {
			continue
		}
		switch m.Op {
		case wire.OpCgroups:
			s.cgroups, s.join, m.FDs = *m.Cgroups, m.FDs, nil
		case wire.OpSpawn:
			s.spawn(m)
		case wire.OpSignal:
			s.signal(m.Target, unix.Signal(m.Signal))
		case wire.OpKill:
			go func() {
				s.kill(m.Target)
				s.reply(&wire.Message{ID: m.ID})
			}()
		case wire.OpSegments, wire.OpFreeSegments:
			s.segments(m)
		case wire.OpFiles:
			s.startFileOp(m, s.files.Serve)
		case wire.OpCancel:
			if cancel, ok := s.fileOps.Load(m.Target); ok {
				cancel.(context.CancelFunc)()
			}
		default:
			s.reply(&wire.Message{ID: m.ID, Failure: &wire.Failure{Step: "unknown request " + string(m.Op)}})
		}
		wire.CloseAll(m.FDs)
	}
}

// reply sends m, or the reason why it cannot. If the socket is broken, serve is about to return.
func (s *server) reply(m *wire.Message) {
	if m.Op == "" {
		m.Op = wire.OpDone
	}
	if s.guest != nil {
		s.guest.sending(m)
	}
	if err := s.conn.Send(m); err != nil {
		_ = s.conn.Send(&wire.Message{ID: m.ID, Op: m.Op, Failure: failure(err)})
	}
}
