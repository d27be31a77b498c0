//go:build amd64 || arm64

package pid1

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/pid1/seccomp"
	"github.com/mitten/mitten/internal/pid1/vfork"
)

// command is a spawn request, unpacked.
type command struct {
	id        uint64
	dir       string
	args, env []string
	streams   [3]int
	terminal  int // its descriptor, or -1
	account   *account
	helper    *helper
}

// spawn starts a command and replies. The reply goes out under the lock, so it
// always comes before the news of the command's exit.
func (s *server) spawn(m *wire.Message) {
	words := strings.Split(strings.TrimSuffix(string(m.Data), "\x00"), "\x00")
	c := command{id: m.ID, dir: words[0], args: words[1 : 1+m.Spawn.Args], env: words[1+m.Spawn.Args:], terminal: -1}
	reply := &wire.Message{ID: m.ID}
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.reply(reply)

	if m.Spawn.User != "" {
		found, err := s.findAccount(m.Spawn.User)
		if err != nil {
			reply.Failure = &wire.Failure{Step: wire.StepUser, Path: err.Error()}
			return
		}
		c.account, c.env = &found, found.environ(c.env)
	}
	passed := m.FDs
	for i, stream := range m.Spawn.Streams {
		switch stream {
		case wire.Null:
			c.streams[i] = s.null
		case wire.Passed:
			c.streams[i], passed = passed[0], passed[1:]
		case wire.Terminal:
			if c.terminal < 0 {
				master, terminal, err := s.newTerminal(m.Spawn.Rows, m.Spawn.Cols)
				if err != nil {
					reply.Failure = failure(fmt.Errorf("open a terminal: %w", err))
					return
				}
				c.terminal, reply.FDs = terminal, []int{master}
				m.FDs = append(m.FDs, master, terminal) // closed with the request's own
			}
			c.streams[i] = c.terminal
		}
	}

	if h := m.Spawn.Helper; h != nil {
		ruleset, _, err := newRuleset(h.Rules)
		if err != nil {
			reply.Failure = failure(err)
			return
		}
		defer unix.Close(ruleset)
		c.helper = &helper{ruleset: ruleset, fds: passed[:h.FDs], servesFiles: h.ServesFiles}
	}

	program, err := lookPath(c)
	if err == nil {
		reply.PID, err = s.start(c, program)
	}
	if errors.Is(err, unix.ENOEXEC) { // a script with no #! line, as execvp treats it
		c.args = append([]string{"sh", program}, c.args[1:]...)
		reply.PID, err = s.start(c, "/bin/sh")
	}
	if err != nil {
		reply.Failure, reply.FDs = failure(err), nil
		if step := (*vfork.Error)(nil); errors.As(err, &step) {
			reply.Failure.Step, reply.Failure.Path = step.Step, program
		}
	}
}

// start forks. Limits are set between the fork and the exec, so they bind the
// command from its first instruction and never bind PID 1.
func (s *server) start(c command, program string) (int, error) {
	var script vfork.Script
	limit := func(name string, resource int, value unix.Rlimit) {
		script.Call("limit "+name, unix.SYS_PRLIMIT64, 0, resource, unsafe.Pointer(&value), 0)
	}
	filter := func(name string, program []unix.SockFilter) {
		script.Call(name, unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, unsafe.Pointer(&unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}))
	}
	exactly := func(n uint64) unix.Rlimit { return unix.Rlimit{Cur: n, Max: n} }

	for _, fd := range s.join {
		script.Call("join a cgroup", unix.SYS_WRITE, fd, "0", 1)
	}
	if s.guest != nil && s.setup.Guest.Machine == nil {
		script.Call("leave PID 1's user", unix.SYS_SETRESUID, 0, 0, 0)
	}
	script.Call("start a session", unix.SYS_SETSID)
	if c.terminal >= 0 {
		script.Call("take the terminal", unix.SYS_IOCTL, c.terminal, unix.TIOCSCTTY, 0)
	}
	for to, from := range c.streams {
		script.Call("connect a stream", unix.SYS_DUP3, from, to, 0)
	}
	if c.account != nil && s.setup.Image.Users {
		c.account.assume(&script, c, s.null)
	}
	script.Call(wire.StepChdir, unix.SYS_CHDIR, c.dir)
	resource, mark := s.table.Marking(c.id)
	if c.helper != nil {
		mark = 0
	}
	if key := s.markKey; key != nil {
		script.Call("limit the mark", unix.SYS_PRLIMIT64, 0, resource, unsafe.Pointer(new(exactly(mark))), 0, int(key[0]), int(key[1]))
	} else {
		limit("the mark", resource, exactly(mark))
		filter("fix the mark", seccomp.KeepLimit(uint32(resource), nil))
	}
	// A core dump could start the host's crash handler. A limit of 1 stops that too, where it may be set.
	limit("core dumps", unix.RLIMIT_CORE, exactly(coreLimit()))
	limit("open files", unix.RLIMIT_NOFILE, s.openFiles)
	if n := s.setup.FileSize; n > 0 {
		limit("file size", unix.RLIMIT_FSIZE, exactly(min(n, hardLimit(unix.RLIMIT_FSIZE))))
	}
	if n := s.cgroups.Processes; n > 0 {
		// The kernel counts our threads too. One task more than the limit lets the watchdog see it passed.
		self, _ := s.table.Get(1)
		limit("processes", unix.RLIMIT_NPROC, exactly(min(n+uint64(self.Threads)+1, hardLimit(unix.RLIMIT_NPROC))))
	}
	if s.setup.NoSpawn {
		filter("forbid spawning", seccomp.NoSpawn())
	}
	if image := s.setup.Image; image != nil && !image.Users {
		filter("fake the users", seccomp.FakeUsers())
	}
	if c.helper != nil {
		c.helper.prepare(&script)
	}
	script.Exec(program, c.args, c.env)

	pid, err := s.fork(&script)
	if err == nil {
		s.commands[pid] = c.id
		if s.cgroups.SharesMemory { // when memory runs out, the kernel should pick a command
			// The file is root's until the exec has finished, which is a moment after we wake.
			file := "/proc/" + strconv.Itoa(pid) + "/oom_score_adj"
			for try := 0; try < 200 && errors.Is(os.WriteFile(file, []byte("1000"), 0), unix.EACCES); try++ {
				_ = unix.Nanosleep(&unix.Timespec{Nsec: 50_000}, nil)
			}
		}
	}
	select {
	case s.spawned <- struct{}{}:
	default:
	}
	return pid, err
}

func hardLimit(resource int) uint64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(resource, &limit) // fails only for an unknown resource
	return limit.Max
}

func coreLimit() uint64 { return min(1, hardLimit(unix.RLIMIT_CORE)) }

// lookPath finds a command's program as a shell would.
func lookPath(c command) (string, error) {
	name := c.args[0]
	if strings.Contains(name, "/") {
		return name, nil
	}
	var search, unusable string
	for _, entry := range c.env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			search = value
		}
	}
	for dir := range strings.SplitSeq(search, ":") {
		if !path.IsAbs(dir) {
			dir = c.dir + "/" + dir
		}
		var stat unix.Stat_t
		file := dir + "/" + name
		if unix.Stat(file, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if unix.Faccessat(unix.AT_FDCWD, file, unix.X_OK, unix.AT_EACCESS) == nil {
			return file, nil
		}
		unusable = cmp.Or(unusable, file)
	}
	if unusable != "" {
		return unusable, nil // the exec will say why
	}
	return "", &vfork.Error{Step: wire.StepExec, Errno: unix.ENOENT}
}
