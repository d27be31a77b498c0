package clustertest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Timeout bounds every wait. It is long, since only a failing test spends it.
const Timeout = 3 * time.Minute

// Eventually waits until check returns nil, and fails the test with its last error otherwise.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Timeout)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", Timeout, err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// A process is a program that dies with the test binary.
type process struct {
	pid   int
	ended chan struct{}
	err   error // how it ended
}

// start runs cmd, with its output appended to the file log. It gets the signal last when the test binary ends.
func start(cmd *exec.Cmd, log string, last syscall.Signal) (*process, error) {
	out, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer out.Close()
	cmd.Stdout, cmd.Stderr = out, out
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = last

	p, started := &process{ended: make(chan struct{})}, make(chan error)
	go func() {
		// The kernel sends that signal when the parent's thread ends, so the thread must outlast the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.ended)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	p.pid = cmd.Process.Pid
	return p, nil
}

func (p *process) running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// stopped reports whether a signal has stopped any of its threads.
func (p *process) stopped() bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", p.pid)) // the pattern is valid
	return slices.ContainsFunc(threads, func(file string) bool {
		text, _ := os.ReadFile(file) // the thread may have ended
		return strings.Contains(string(text), "\nState:\tT")
	})
}

func (p *process) signal(s syscall.Signal) {
	if p.running() {
		_ = syscall.Kill(p.pid, s) // it may have just ended
	}
}

// stop sends the signal and waits for the end.
func (p *process) stop(s syscall.Signal) error {
	if !p.running() {
		return nil
	}
	p.signal(s)
	select {
	case <-p.ended:
		return nil
	case <-time.After(Timeout):
		p.signal(syscall.SIGKILL)
		return fmt.Errorf("process %d still ran %v after the signal %q", p.pid, Timeout, s)
	}
}

// await waits until ready returns nil. It gives up at once if the process ends.
func (p *process) await(log string, ready func() error) error {
	deadline := time.Now().Add(Timeout)
	for err := ready(); err != nil; err = ready() {
		if !p.running() || time.Now().After(deadline) {
			return fmt.Errorf("not ready: %w\n%s", err, tail(log))
		}
		time.Sleep(30 * time.Millisecond)
	}
	return nil
}

func tail(log string) []byte {
	text, _ := os.ReadFile(log)
	return text[max(0, len(text)-8<<10):]
}

// lifeline is the pipe whose closing, at the end of the test binary, has the scratch folder removed.
var lifeline *os.File //nolint:unused // a file that nothing refers to is closed

// scratch is a folder that goes when the test binary ends, however it does.
// It is not under /tmp, which a sandbox replaces with its own.
var scratch = sync.OnceValues(func() (string, error) {
	dir, err := os.MkdirTemp("/var/tmp", "mitten-cluster")
	if err != nil {
		return "", err
	}
	remover := exec.Command("sh", "-c", `cat; for try in 1 2 3 4 5; do sleep 1; chmod -R u+rwX "$0"; rm -rf "$0" && break; done`, dir)
	remover.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	read, write, err := os.Pipe()
	if err != nil {
		return "", err
	}
	defer read.Close()
	remover.Stdin, lifeline = read, write
	if err := remover.Start(); err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
})

func newFolder(prefix string) (string, error) {
	root, err := scratch()
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(root, prefix)
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}

// freeAddress picks a port below those that the kernel hands out, so that it stays free while its server starts or restarts.
// A socket that is named after the port, and lasts as long as the test binary, keeps other tests from picking it meanwhile.
func freeAddress() (address string, err error) {
	for range 100 {
		address = fmt.Sprintf("127.0.0.1:%d", 10000+rand.IntN(22000))
		var claim, listener net.Listener
		if claim, err = net.Listen("unix", "@mitten-test-"+address); err != nil {
			continue
		}
		claims.Store(address, claim)
		if listener, err = net.Listen("tcp", address); err == nil {
			return address, listener.Close()
		}
	}
	return "", err
}

// claims keeps the sockets of freeAddress open.
var claims sync.Map

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
