//go:build amd64 || arm64

package pid1

import (
	"encoding/json"
	"fmt"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/stream/mux"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/pid1/seccomp"
)

// guest is what PID 1 adds on another kernel. It turns streams into
// descriptors, and does what the supervisor would do from outside.
type guest struct {
	*server
	mux *mux.Mux
	// outlets holds the outputs of each running command, by request ID.
	outlets sync.Map
	portListeners
}

// runGuest serves the socket that the runtime gave us as standard input.
func runGuest() error {
	socket, err := unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, socketFD)
	if err != nil {
		return err
	}
	conn, request, err := receiveSetup(socket, 0)
	if err != nil {
		return err
	}
	g := newGuest(conn, request.Setup)
	return g.run(request, append([]step{
		{"bring up the network", g.openNetwork},
		{"open /proc", g.open},
		{"close /dev to new files", closeDev},
		{"step aside from commands", stepAside},
	}, g.lockDown()...))
}

func newGuest(conn *wire.Conn, c *wire.Setup) *guest {
	g := &guest{server: newServer(conn, c), mux: mux.New(mux.Guest, conn.Send, 1<<20)}
	g.guest, g.table.Guest, g.cgroups.Processes = g, true, c.Guest.Processes
	g.table.Machine = c.Guest.Machine != nil
	return g
}

// lockDown returns the last steps of every guest's set-up.
func (g *guest) lockDown() []step {
	return []step{
		{"become non-dumpable", func() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }},
		{"drop capabilities", g.dropPrivileges},
		{"apply seccomp", func() error {
			_, err := installFilter(seccomp.Sandbox(seccomp.Options{Barred: g.setup.Barred(), Image: g.setup.Image != nil}), unix.SECCOMP_FILTER_FLAG_TSYNC)
			return err
		}},
		{"ignore signals", ignoreSignals},
	}
}

// dropPrivileges leaves an image's root its rights over files. With those over users and signals, it could reach PID 1.
func (g *guest) dropPrivileges() error {
	if g.setup.Image != nil {
		return dropCapabilities(0, 1<<unix.CAP_DAC_OVERRIDE|1<<unix.CAP_FOWNER|1<<unix.CAP_NET_BIND_SERVICE, 0)
	}
	return dropCapabilities(0, 0, 0)
}

// closeDev gives the folders of gVisor's /dev to another user, since it is a writable tmpfs of no fixed size.
func closeDev() error {
	if err := unix.Chown("/dev/net", 1, 1); err != nil && err != unix.ENOENT {
		return err
	}
	return unix.Chown("/dev", 1, 1)
}

// stepAside keeps commands from signalling us, since gVisor gives PID 1 no
// protection. Signals go by the real and saved users, and files by the effective one.
func stepAside() error { return syscall.Setresuid(1, 0, 1) }

// handle reports whether it has dealt with a message.
func (g *guest) handle(m *wire.Message) bool {
	if taken, err := g.mux.Handle(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	} else if taken {
		return true
	}
	reply := &wire.Message{ID: m.ID}
	switch m.Op {
	case wire.OpSpawn:
		if err := g.openStreams(m); err != nil {
			wire.CloseAll(m.FDs)
			reply.Failure = failure(fmt.Errorf("make pipes: %w", err))
			g.reply(reply)
			return true
		}
		return false
	case wire.OpTable:
		go func() {
			list, err := g.table.Snapshot(m.PID)
			reply.Failure = failure(err)
			reply.Body, _ = json.Marshal(list) // it holds only numbers
			g.reply(reply)
		}()
	case wire.OpName:
		reply.Data = []byte(g.table.Command(m.PID))
		g.reply(reply)
	case wire.OpPoke:
		if m.PID > 1 {
			_ = unix.Kill(m.PID, unix.Signal(m.Signal)) // it may have ended since
		}
	case wire.OpResize:
		g.resize(m.Target, m.Spawn.Rows, m.Spawn.Cols)
	case wire.OpDial:
		g.dial(m)
	case wire.OpTry:
		_, err := os.Stat(string(m.Data))
		reply.Failure = failure(err)
		g.reply(reply)
	case wire.OpSync:
		go func() {
			unix.Sync()
			g.reply(reply)
		}()
	default:
		return false
	}
	return true
}
