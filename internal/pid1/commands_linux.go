//go:build amd64 || arm64

package pid1

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"

	landlock "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/history/keep"
	"github.com/mitten/mitten/internal/pid1/broker"
	"github.com/mitten/mitten/internal/pid1/seccomp"
)

// StepListen is the step that fails where another program intercepts system calls already.
const StepListen = "intercept system calls"

// listening makes a filter's listener. Once the broker has taken a call up, only a fatal signal interrupts it.
const listening = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV

// confineCommands puts the thread that forks under Landlock and a second filter. The broker answers for all that it forks.
//
// PID 1's other threads stay outside both, confined by the mounts and the first filter. Before Linux 7.0
// each would get a Landlock domain of its own, from which it could not read the commands' calls.
func (s *server) confineCommands(network, writes int) error {
	ruleset, handled, err := newRuleset(s.setup.CommandRules())
	if err != nil {
		return err
	}
	defer unix.Close(ruleset)
	listener, err := s.restrictThread(ruleset, seccomp.Brokered(handled&landlock.AccessFSTruncate == 0))
	if err != nil {
		return err
	}
	return s.startBroker(listener, network, writes)
}

// newRuleset returns a Landlock ruleset that allows only what rules do, and the rights that it covers.
func newRuleset(rules []wire.Rule) (ruleset int, handled uint64, err error) {
	abi, err := LandlockABI()
	if err != nil {
		return -1, 0, fmt.Errorf("find Landlock: %w", err)
	}
	handled = handledBy(abi).HandledAccessFS
	if ruleset, err = landlock.LandlockCreateRuleset(&landlock.RulesetAttr{HandledAccessFS: handled}, 0); err != nil {
		return -1, 0, fmt.Errorf("apply Landlock: %w", err)
	}
	for _, rule := range rules {
		if err := addRule(ruleset, rule, handled); err != nil {
			_ = unix.Close(ruleset)
			return -1, 0, fmt.Errorf("apply Landlock: %s: %w", rule.Path, err)
		}
	}
	return ruleset, handled, nil
}

// restrictThread confines the calling thread alone, and returns its filter's listener.
func (s *server) restrictThread(ruleset int, filter []unix.SockFilter) (int, error) {
	if err := s.fixMarks(); err != nil {
		return -1, fmt.Errorf("fix the marks: %w", err)
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(ruleset), 0, 0); errno != 0 {
		return -1, fmt.Errorf("apply Landlock: %w", errno)
	}
	listener, err := installFilter(filter, listening)
	if err != nil {
		return -1, fmt.Errorf("%s: %w", StepListen, err)
	}
	return listener, nil
}

// fixMarks keeps all that the calling thread forks from changing its mark, but for a spawn's own step, which has the key.
// The kernel compiles a filter each time that it is installed, which would be a tenth of a spawn.
func (s *server) fixMarks() error {
	s.markKey = new([2]uint64)
	if err := binary.Read(rand.Reader, binary.NativeEndian, s.markKey); err != nil {
		return err
	}
	resource, _ := s.table.Marking(0)
	_, err := installFilter(seccomp.KeepLimit(uint32(resource), s.markKey), 0)
	return err
}

func (s *server) startBroker(listener, network, writes int) error {
	conn, err := wire.NewConn(network, 1)
	if err != nil {
		return err
	}
	if s.files.Keeper, err = keep.Connect(writes, s.setup.Writes); err != nil {
		return err
	}
	return broker.Serve(broker.Setup{
		Listener: listener, Table: s.table, Keeper: s.files.Keeper, Network: conn, Landlock: s.setup.Landlock,
		Users: s.setup.Image != nil && s.setup.Image.Users, Barred: s.setup.Barred(),
	})
}
