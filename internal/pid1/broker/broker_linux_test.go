//go:build amd64 || arm64

package broker

import (
	"cmp"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/history/keep"
	"github.com/mitten/mitten/internal/pid1/notify"
	"github.com/mitten/mitten/internal/pid1/procs"
	"github.com/mitten/mitten/internal/pid1/seccomp"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := cmp.Or(errs...); err != nil {
		t.Fatal(err)
	}
}

// brokered runs act on a thread whose calls a real broker answers. No Landlock lies
// beneath it, so a refusal is the broker's own. The thread ends with its goroutine.
func brokered(t *testing.T, setup wire.Landlock, act func() error) error {
	t.Helper()
	listening, result := make(chan int), make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		filter := seccomp.Landlocked(seccomp.LandlockOptions{Truncate: true})
		program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) // the next call fails without it
		const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
		listener, _, _ := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
		listening <- int(listener)
		result <- act()
	}()
	// It has no roots, so it keeps nothing and needs no host.
	keeper, err := keep.New(nil, wire.Writes{})
	must(t, err)
	defer keeper.Close()
	proc, err := unix.Open("/proc", unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	must(t, err)
	defer unix.Close(proc)
	b := &broker{Setup: Setup{Landlock: &setup, Listener: <-listening, Table: procs.Table{FD: proc}, Keeper: keeper}, waiting: make(chan struct{}, 1)}
	if b.Listener < 0 {
		t.Fatal("cannot install the filter")
	}
	defer unix.Close(b.Listener)
	for len(result) == 0 {
		ready := []unix.PollFd{{Fd: int32(b.Listener), Events: unix.POLLIN}}
		if _, _ = unix.Poll(ready, 5); ready[0].Revents&unix.POLLIN == 0 {
			continue
		}
		c := &call{broker: b, worker: &worker{relieved: true}}
		if notify.Ioctl(uintptr(b.Listener), unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&c.Call)) == nil {
			c.answer(c.handle())
		}
	}
	return <-result
}

func TestOnlyWritableFilesChange(t *testing.T) {
	dir := t.TempDir()
	// The other folder's name starts with the writable one's.
	inside, outside := dir+"/tree/file", dir+"/tree-other/canary"
	must(t, os.Mkdir(dir+"/tree", 0o755), os.Mkdir(dir+"/tree-other", 0o755), os.Symlink(outside, dir+"/tree/link"))
	setup := wire.Landlock{Writable: []string{dir + "/tree"}}
	byDescriptor := func(file string, act func(fd int) error) error {
		fd, err := unix.Open(file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return act(fd)
	}
	state := func(file string) [3]int64 {
		info, err := os.Stat(file)
		must(t, err)
		return [3]int64{int64(info.Mode()), info.Size(), info.ModTime().UnixNano()}
	}
	for name, change := range map[string]func(file string) error{
		"chmod":    func(file string) error { return unix.Chmod(file, 0o600) },
		"truncate": func(file string) error { return unix.Truncate(file, 1) },
		"times":    func(file string) error { return unix.UtimesNano(file, []unix.Timespec{{Sec: 1}, {Sec: 1}}) },
		"fchmod": func(file string) error {
			return byDescriptor(file, func(fd int) error { return unix.Fchmod(fd, 0o600) })
		},
		"a relative path": func(file string) error {
			return byDescriptor(dir+"/tree", func(fd int) error { return unix.Fchmodat(fd, ".."+file[len(dir):], 0o600, 0) })
		},
	} {
		for file, want := range map[string]error{inside: nil, outside: unix.EACCES, dir + "/tree/link": unix.EACCES} {
			must(t, os.WriteFile(inside, []byte("text"), 0o644), os.WriteFile(outside, []byte("text"), 0o644), os.Chmod(inside, 0o644))
			before := state(file)
			err := brokered(t, setup, func() error { return change(file) })
			if changed := state(file) != before; !errors.Is(err, want) || changed != (want == nil) {
				t.Errorf("%s of %s: got %v and changed is %v, want %v", name, file, err, changed, want)
			}
		}
	}
}

func TestOnlySocketsInWritableTreesAreReached(t *testing.T) {
	writable, other := t.TempDir(), t.TempDir()
	for name, want := range map[string]error{writable + "/s": nil, other + "/s": unix.EACCES, "@" + rand.Text(): unix.EACCES} {
		listener, err := net.Listen("unix", name)
		must(t, err)
		defer listener.Close()
		connect := func() error {
			fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
			if err != nil {
				return err
			}
			defer unix.Close(fd)
			if err := unix.Connect(fd, &unix.SockaddrUnix{Name: name}); err != nil {
				return err
			}
			_, err = unix.Write(fd, []byte("x"))
			return err
		}
		must(t, connect()) // the control
		if err := brokered(t, wire.Landlock{Writable: []string{writable}}, connect); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", name, err, want)
		}
	}
}

func TestSharedMemoryLiesInTheSandboxsOwnFolder(t *testing.T) {
	setup, name, canary := wire.Landlock{Shm: t.TempDir()}, "/"+rand.Text(), t.TempDir()+"/canary"
	write := func(name string) error {
		return brokered(t, setup, func() error {
			file, err := os.OpenFile("/dev/shm"+name, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600) // as shm_open does
			if err == nil {
				_, err = file.WriteString("inside")
			}
			return cmp.Or(err, file.Close())
		})
	}
	must(t, write(name), os.WriteFile(canary, nil, 0o600), os.Symlink(canary, setup.Shm+name+"-link"))
	if text, _ := os.ReadFile(setup.Shm + name); string(text) != "inside" || os.Remove("/dev/shm"+name) == nil {
		t.Errorf("the private file holds %q, or the host's was made", text)
	}
	if err := write(name + "-link"); os.Remove("/dev/shm"+name+"-link") == nil || !errors.Is(err, unix.ELOOP) {
		t.Errorf("through a link: %v", err)
	}
}

func TestOnlyTheSandboxsProcessesAreReached(t *testing.T) {
	const tag = 1 << 50
	_, _ = rand.Read(marker[:])
	c := &call{broker: &broker{Setup: Setup{Table: procs.Host}}}
	c.Table.Tag = tag
	child := exec.Command("sleep", "600")
	must(t, child.Start())
	defer func() { _, _ = child.Process.Kill(), child.Wait() }()
	for pid, want := range map[int]error{child.Process.Pid: unix.EPERM, -1: unix.EPERM, 1 << 30: unix.ESRCH} {
		if err := c.onProcessOrGroup(pid); !errors.Is(err, want) {
			t.Errorf("%d: got %v, want %v", pid, err, want)
		}
	}
	must(t, unix.Prlimit(child.Process.Pid, procs.TagLimit, &unix.Rlimit{Cur: tag, Max: tag}, nil))
	if err := c.onProcessOrGroup(child.Process.Pid); !errors.Is(err, errProceed) {
		t.Errorf("control: with the tag, %v", err)
	}
}
