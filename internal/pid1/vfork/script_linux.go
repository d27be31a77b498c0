//go:build amd64 || arm64

package vfork

import (
	"fmt"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// step is one system call. The assembly reads each argument through a pointer,
// which is how one step can use the result of an earlier one.
type step struct {
	trap   uintptr
	args   [6]*uintptr
	result uintptr
	next   *step

	values [6]uintptr
	name   string
}

// Script is a list of system calls. It runs once.
type Script struct {
	first, last *step
	// keep holds on to the memory that arguments point at, and forces it onto
	// the heap, where it cannot move.
	keep []unsafe.Pointer
	err  error
}

// Result stands for the value that a step will return.
type Result struct{ step *step }

// Value is what the step returned, once the script has run.
func (r Result) Value() int { return int(r.step.result) }

// Error names the step that failed.
type Error struct {
	Step  string
	Errno unix.Errno
}

func (e *Error) Error() string { return e.Step + ": " + e.Errno.Error() }
func (e *Error) Unwrap() error { return e.Errno }

// Call appends a system call. An argument is an int, a string, a []string, an
// unsafe.Pointer or the Result of an earlier call.
func (s *Script) Call(name string, trap uintptr, args ...any) Result {
	st := &step{trap: trap, name: name}
	for i := range st.args {
		st.args[i] = &st.values[i]
	}
	for i, arg := range args {
		switch arg := arg.(type) {
		case int:
			st.values[i] = uintptr(arg)
		case string:
			st.values[i] = s.hold(unsafe.Pointer(s.cString(name, arg)))
		case []string:
			list := make([]*byte, len(arg)+1)
			for j, text := range arg {
				list[j] = s.cString(name, text)
			}
			st.values[i] = s.hold(unsafe.Pointer(&list[0]))
		case unsafe.Pointer:
			st.values[i] = s.hold(arg)
		case Result:
			st.args[i] = &arg.step.result
		default:
			panic(fmt.Sprintf("vfork: %s: argument of type %T", name, arg))
		}
	}
	if s.last == nil {
		s.first = st
	} else {
		s.last.next = st
	}
	s.last = st
	return Result{st}
}

// Exec appends the steps that turn the child into a program, with every signal
// unblocked and at its default action.
func (s *Script) Exec(path string, argv, env []string) {
	s.Call("unblock signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, unsafe.Pointer(new(uint64)), 0, 8)
	s.Call("exec", unix.SYS_EXECVE, path, argv, env)
}

func (s *Script) cString(name, text string) *byte {
	if strings.IndexByte(text, 0) >= 0 {
		s.err = &Error{Step: name, Errno: unix.EINVAL}
	}
	b := make([]byte, len(text)+1)
	copy(b, text)
	return &b[0]
}

func (s *Script) hold(p unsafe.Pointer) uintptr {
	s.keep = append(s.keep, p)
	return uintptr(p)
}

// Start runs the script in a child made with these extra clone flags. It
// returns once the child has exec'd, finished, or stopped at a step that
// failed. Whenever pid is not 0, the caller must reap it. The child inherits
// the calling thread's capabilities and filters.
func (s *Script) Start(flags uintptr) (pid int, err error) {
	if s.err != nil {
		return 0, s.err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	// A Go signal handler must never run in the child, which shares our stack.
	var all, old unix.Sigset_t
	all.Val[0] = ^uint64(0)
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &old); err != nil {
		return 0, err
	}
	r := clone(flags|unix.CLONE_VM|unix.CLONE_VFORK, s.first, &defaultAction)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &old, nil) // cannot fail where the first one did not
	if r < 0 {
		return 0, &Error{Step: "fork", Errno: unix.Errno(-r)}
	}
	for st := s.first; st != nil; st = st.next {
		if code := -int(st.result); code > 0 && code < 4096 {
			return r, &Error{Step: st.name, Errno: unix.Errno(code)}
		}
	}
	runtime.KeepAlive(s)
	return r, nil
}

// Run runs a script that does not exec, and reaps the child.
func (s *Script) Run(flags uintptr) error {
	pid, err := s.Start(flags)
	if pid != 0 && !Reap(pid) && err == nil {
		return &Error{Step: "helper", Errno: unix.EINTR}
	}
	return err
}

// Reap collects a child that was started with no exit signal, and reports
// whether it ended by itself. Such a child is invisible to any other wait in
// the program.
func Reap(pid int) bool {
	var status unix.WaitStatus
	for {
		if _, err := unix.Wait4(pid, &status, unix.WALL, nil); err != unix.EINTR {
			return err == nil && status.Exited()
		}
	}
}

// defaultAction is a struct sigaction that holds SIG_DFL.
var defaultAction [4]uint64

// clone forks. The parent gets the child's pid or a negative errno. The child
// resets its signal handlers, runs the steps until one fails, and exits.
func clone(flags uintptr, first *step, action *[4]uint64) int

// A Thread is one that never ends, for children that must inherit its state or outlast their caller's.
type Thread chan func()

// NewThread starts one.
func NewThread() Thread {
	jobs := make(Thread, 1)
	go func() {
		runtime.LockOSThread()
		for job := range jobs {
			job()
		}
	}()
	return jobs
}

// Do runs job on the thread, and waits for it.
func (t Thread) Do(job func()) {
	done := make(chan struct{})
	t <- func() {
		defer close(done)
		job()
	}
	<-done
}
