//go:build amd64 || arm64

package pid1

import (
	"errors"
	"os"

	landlock "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/pid1/seccomp"
	"github.com/mitten/mitten/internal/pid1/vfork"
)

// hasNoNewPrivileges stands in for being PID 1. Under it, a set-user-ID program that
// embeds Mitten has nothing to lend to someone who only imitates a supervisor.
func hasNoNewPrivileges() bool {
	set, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
	return set == 1
}

// landlocked is the part of a server that stands in for namespaces.
type landlocked struct {
	// forker takes jobs for the one thread that is confined as commands are.
	forker vfork.Thread
	// terminal is a pair that commands may open again by name, as /dev/stderr does.
	terminal []int
}

// runLandlock makes two layers. The supervisor put this process under the
// outer ruleset before its exec, so all its threads share one Landlock domain.
// Commands get a domain within that: we can read and signal them, and they cannot us.
func runLandlock() error {
	conn, request, err := receiveSetup(socketFD, maxSetupFDs)
	if err != nil {
		return err
	}
	c, ruleset, network, writes := request.Setup, request.FDs[0], request.FDs[1], request.FDs[2]
	s := newServer(conn, c)
	s.landlocked = new(landlocked)
	s.table.First, s.table.Tag, s.files.Ignore = os.Getpid(), c.Landlock.Tag, c.Landlock.Ignore
	err = s.run(request, []step{
		{"close inherited descriptors", closeInherited},
		{"adopt orphans", func() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }},
		{"open /proc", s.open},
		// The thread must leave the bounding set behind while it still has the capability to.
		{"start the forking thread", s.startForker},
		// This is enough even where the bounding set may not be changed:
		// no-new-privileges keeps an exec from bringing any back, for root too.
		{"drop capabilities", func() error { return setCapabilities(&keptCapabilities) }},
		{"become non-dumpable", func() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }},
		{"open a terminal", func() error { return s.reserveTerminal(ruleset) }},
		{"apply seccomp", s.applySeccomp},
		{"confine commands", func() error { return errors.Join(s.confineForker(ruleset, network, writes), unix.Close(ruleset)) }},
		{"ignore signals", ignoreSignals},
		{"watch the supervisor", func() error { go s.outliveSupervisor(); return nil }},
	})
	if err == nil {
		s.dissolve()
	}
	return err
}

// reserveTerminal opens a terminal while a rule for it can still be added.
// /dev/pts as a whole holds the user's own, so it is never granted.
func (s *server) reserveTerminal(ruleset int) error {
	master, terminal, err := wire.OpenTerminal("/dev/ptmx", 0, 0)
	if err != nil {
		return nil //nolint:nilerr // a command that wants one will hear why
	}
	s.landlocked.terminal = []int{master, terminal}
	return GrantOpen(ruleset, s.setup.Landlock.ABI, terminal, wire.Read|wire.Overwrite)
}

// newTerminal makes one of the sandbox's own, so that the user's is never within a command's reach.
func (s *server) newTerminal(rows, cols uint16) (master, terminal int, err error) {
	if s.landlocked == nil {
		return wire.OpenTerminal("/dev/pts/ptmx", rows, cols)
	}
	pair := s.landlocked.terminal
	s.landlocked.terminal = nil
	if pair == nil {
		return wire.OpenTerminal("/dev/ptmx", rows, cols)
	}
	_ = unix.IoctlSetWinsize(pair[0], unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: cols}) // it worked a moment ago
	return pair[0], pair[1], nil
}

// startForker starts the thread that commands are forked from. Go starts no
// other thread from a locked one, so nothing else inherits its confinement.
func (s *server) startForker() (err error) {
	s.landlocked.forker = vfork.NewThread()
	s.landlocked.forker.Do(func() { err = dropBounds(lockedSecurebits, 0) })
	if errors.Is(err, unix.EPERM) {
		return nil
	}
	return err
}

// confineForker confines that thread as commands must be, and has the broker answer for all that it forks.
func (s *server) confineForker(ruleset, network, writes int) (err error) {
	c := s.setup.Landlock
	var listener int
	s.landlocked.forker.Do(func() {
		listener, err = s.restrictThread(ruleset, seccomp.Landlocked(seccomp.LandlockOptions{
			Truncate: handledBy(c.ABI).HandledAccessFS&landlock.AccessFSTruncate == 0, Signals: !ConfinesSignals(c.ABI),
			Ioctls: handledBy(c.ABI).HandledAccessFS&landlock.AccessFSIoctlDev == 0, Sockets: !ConfinesSockets(c.ABI),
			Devices: c.Devices, Forker: unix.Gettid(),
		}))
	})
	if err != nil {
		return err
	}
	return s.startBroker(listener, network, writes)
}

// fork starts a command's script on the thread whose confinement it must inherit.
// The script must make no call that the broker answers: Go may be waiting for it.
func (s *server) fork(script *vfork.Script) (pid int, err error) {
	start := func() { pid, err = script.Start(uintptr(unix.SIGCHLD)) }
	if s.landlocked == nil {
		start()
	} else {
		s.landlocked.forker.Do(start)
	}
	return pid, err
}

// outliveSupervisor waits for the socket to close, whatever serve is busy with.
func (s *server) outliveSupervisor() {
	awaitHangup()
	s.dissolve()
}

// dissolve does what the kernel would for a PID namespace, and exits. Every
// orphan becomes our child, so having none proves that nothing is left.
func (s *server) dissolve() {
	// A spawn may be stuck, so never wait for the lock. Once we have it, nothing more starts.
	for !s.mu.TryLock() {
		s.table.KillAll()
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 200_000}, nil)
	}
	for {
		switch pid, err := unix.Wait4(-1, nil, unix.WALL|unix.WNOHANG, nil); {
		case err == unix.ECHILD:
			os.Exit(0)
		case pid == 0:
			s.table.KillAll()
			_ = unix.Nanosleep(&unix.Timespec{Nsec: 200_000}, nil)
		}
	}
}
