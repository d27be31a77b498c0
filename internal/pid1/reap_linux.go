//go:build amd64 || arm64

package pid1

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
)

// reap collects every process that ends, orphans included, and reports those that were commands.
func (s *server) reap() {
	for {
		var status unix.WaitStatus
		var usage unix.Rusage
		pid, err := unix.Wait4(-1, &status, unix.WALL, &usage)
		if err == unix.ECHILD {
			<-s.spawned
		}
		if err != nil || status.Stopped() { // a command can make us its tracer, and we then hear of its stops
			continue
		}
		s.mu.Lock()
		id, isCommand := s.commands[pid]
		delete(s.commands, pid)
		s.mu.Unlock()
		if !isCommand {
			continue
		}

		exit := &wire.Exit{Code: status.ExitStatus()}
		if status.Signaled() {
			exit.Code = 128 + int(status.Signal())
		}
		// Until its exec a child shares our memory, so its peak is never below ours.
		var own unix.Rusage
		if unix.Getrusage(unix.RUSAGE_SELF, &own) == nil && usage.Maxrss > own.Maxrss {
			exit.Peak = usage.Maxrss << 10
		}
		message := &wire.Message{ID: id, Op: wire.OpExit, Exit: exit}
		if !hasChildren() {
			s.reply(message)
			continue
		}
		go func() {
			if len(s.strays(id)) > 0 {
				// Give a child that was forked last the time to exec, or to end.
				time.Sleep(10 * time.Millisecond)
				exit.Left = s.strays(id)
			}
			s.reply(message)
		}()
	}
}

// hasChildren reports whether any process but PID 1 exists, since all descend from it.
func hasChildren() bool {
	var info unix.Siginfo
	return unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil) != unix.ECHILD
}

// strays lists the tops of the trees that a command left running.
func (s *server) strays(id uint64) []int {
	var list []int
	all, _ := s.table.List() // the supervisor looks too
	for _, p := range all {
		if p.Mark == id && p.Parent == 1 && !p.Zombie && len(list) < wire.MaxStrays {
			list = append(list, p.PID)
		}
	}
	return list
}

// signal signals a running command's process group, as a terminal would.
func (s *server) signal(id uint64, signal unix.Signal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for pid, command := range s.commands {
		if command == id {
			_ = unix.Kill(-pid, signal) // it may have ended since
		}
	}
}

// kill ends all that a command started, and waits a little for it to be gone.
func (s *server) kill(id uint64) {
	s.signal(id, unix.SIGKILL)
	for round := 0; round < 200 && s.killRound(id); round++ {
		time.Sleep(time.Duration(min(round+1, 10)) * time.Millisecond)
	}
}

// killRound reports whether there may be more to kill.
func (s *server) killRound(id uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	all, err := s.table.List()
	found, alone := err != nil, err == nil
	for _, p := range all {
		if p.Mark == id {
			found = true
			_ = unix.Kill(p.PID, unix.SIGKILL)
		} else {
			alone = false
		}
	}
	// A chain of forks can outrun a scan, but not this.
	if alone && s.landlocked != nil { // here -1 would stand for the host's processes
		s.table.KillAll()
	} else if alone {
		_ = unix.Kill(-1, unix.SIGKILL)
	}
	return found
}
