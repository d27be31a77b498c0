//go:build linux

package sandbox_test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/policy"
)

func TestLandlockHandsOverDescriptorsUnderSignals(t *testing.T) {
	box := start(t, policy.ForTools(t.TempDir()), landlock)
	first := firstPID(t, box)
	done := make(chan struct{})
	defer func() { done <- struct{}{} }()
	go func() {
		for {
			select {
			case <-done:
				return
			default:
			}
			threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", first))
			for range 50 {
				for _, thread := range threads {
					tid, _ := strconv.Atoi(thread.Name())
					_ = unix.Tgkill(first, tid, unix.SIGURG) // as Go does to preempt
				}
			}
		}
	}()
	allEnd(t, box, "ok", "for _ in range(200): s = socket(AF_INET, SOCK_DGRAM); assert s.fileno() > 2, s; s.close()")
}

func TestLandlockGrantsADeviceAndNoMore(t *testing.T) {
	const setAttributes = 0x401c5820 // FS_IOC_FSSETXATTR
	dir := t.TempDir()
	p := policy.ForTools(t.TempDir()).AllowRead(dir)
	box := start(t, p.AllowWrite("/dev/urandom"), landlock)
	entropy := fmt.Sprintf(`fcntl.ioctl(os.open("/dev/urandom", os.O_RDONLY), %d, bytes(4))`, unix.RNDGETENTCNT)
	allEnd(t, box, "ok", entropy)
	allEnd(t, start(t, p, landlock), "ENOTTY", entropy)
	allEnd(t, box, "ENOTTY", fmt.Sprintf(`fcntl.ioctl(os.open(%q, os.O_RDONLY), %d, bytes(28))`, put(t, dir, "file", "canary"), setAttributes))

	for _, terminals := range []string{"/dev", "/dev/pts"} {
		if _, err := tryStart(t, p.AllowRead(terminals), landlock); err == nil || !strings.Contains(err.Error(), "without your terminals") {
			t.Errorf("granting %s: %v", terminals, err)
		}
	}

	shared, err := os.MkdirTemp("/dev/shm", "mitten-test-")
	must(t, err)
	defer os.RemoveAll(shared)
	box = start(t, p.AllowWrite(shared), landlock)
	succeeds(t, box, "mkdir "+shared+"/new")
	allEnd(t, box, "ENOTTY", entropy)
}

// A set-group-ID program would lend one of the user's other groups to every account of the host.
func TestLandlockGivesNoFileToAnotherGroup(t *testing.T) {
	groups, err := os.Getgroups()
	must(t, err)
	other := os.Getegid() + 4242 // which only root can join, so otherwise the kernel refuses too
	if os.Geteuid() == 0 {
		must(t, syscall.Setgroups([]int{other}))
		defer func() { must(t, syscall.Setgroups(groups)) }()
	}
	box := start(t, policy.ForTools(t.TempDir()), landlock)
	allEnd(t, box, "ok", "open('own', 'w').close(); os.chown('own', -1, os.getegid())")
	allEnd(t, box, map[bool]string{true: "ok", false: "EPERM"}[os.Geteuid() == 0], fmt.Sprintf("os.chown('own', -1, %d)", other))
	prints(t, box, "stat -c %g own", strconv.Itoa(os.Getegid()))
}

// The values are empty, so the kernel would turn each down or change nothing.
func TestLandlockLinesStayOnTheLoopback(t *testing.T) {
	set := func(level, option int) string { return fmt.Sprintf("socket().setsockopt(%d, %d, b'')", level, option) }
	box := start(t, policy.ForTools(t.TempDir()), landlock)
	allEnd(t, box, "ok", "socket().setsockopt(SOL_SOCKET, SO_KEEPALIVE, 1)", "socket().setsockopt(SOL_IP, IP_TOS, 16)")
	allEnd(t, box, "EPERM", set(unix.SOL_IP, unix.MCAST_JOIN_GROUP), set(unix.SOL_IP, unix.IP_ADD_SOURCE_MEMBERSHIP),
		set(unix.SOL_IPV6, unix.MCAST_JOIN_SOURCE_GROUP), set(unix.SOL_SOCKET, unix.SO_BINDTODEVICE), set(unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX))
}
