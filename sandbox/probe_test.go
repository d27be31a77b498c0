//go:build linux

package sandbox_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

// With this variable set, the test binary makes the system call in its
// argument, and prints the errno.
const probeVariable = "MITTEN_TEST_PROBE"

func init() {
	if os.Getenv(probeVariable) == "" {
		return
	}
	var call []any
	if err := json.Unmarshal([]byte(os.Args[1]), &call); err != nil {
		panic(err)
	}
	var words [7]uintptr
	var buffers [][]byte
	for i, arg := range call {
		if text, ok := arg.(string); ok {
			buffers = append(buffers, append([]byte(text), make([]byte, 4096)...))
			words[i] = uintptr(unsafe.Pointer(&buffers[len(buffers)-1][0]))
		} else {
			words[i] = uintptr(int64(arg.(float64)))
		}
	}
	_, _, errno := unix.Syscall6(words[0], words[1], words[2], words[3], words[4], words[5], words[6])
	runtime.KeepAlive(buffers)
	fmt.Print(unix.ErrnoName(errno))
	os.Exit(0)
}

// withProbe lets a sandbox run the test binary.
func withProbe(t *testing.T, p policy.Policy) policy.Policy {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	p.ReadPaths = append(p.ReadPaths, policy.Path{Path: self})
	return p
}

// probe makes a system call in a sandbox, or outside if box is nil, and returns the errno's name.
func probe(t *testing.T, sb *sandbox.Sandbox, call ...any) string {
	t.Helper()
	text, err := json.Marshal(call)
	must(t, err)
	var out []byte
	if sb == nil {
		cmd := exec.Command("/proc/self/exe", string(text))
		cmd.Env, cmd.Dir = []string{probeVariable + "=1"}, t.TempDir()
		out, err = cmd.CombinedOutput()
	} else {
		self, _ := os.Executable() // withProbe has seen it succeed
		cmd := sb.Command(t.Context(), self, string(text))
		cmd.Env = []string{probeVariable + "=1"}
		out, err = cmd.CombinedOutput()
	}
	if err != nil {
		t.Fatalf("%v: %v: %s", call, err, out)
	}
	return strings.TrimSpace(string(out))
}

// Each call has arguments that the kernel itself turns down, or that do no
// harm. The control is the same call outside, which gets another answer.
func TestSeccompRefuses(t *testing.T) {
	sb := start(t, withProbe(t, policy.ForTools(t.TempDir())))
	const cwd = unix.AT_FDCWD
	for name, c := range map[string]struct {
		want string
		call []any
	}{
		"a user namespace by clone":   {"EPERM", []any{unix.SYS_CLONE, unix.CLONE_NEWUSER | unix.CLONE_FS}},
		"a user namespace by unshare": {"EPERM", []any{unix.SYS_UNSHARE, unix.CLONE_NEWUSER}},
		"setns":                       {"EPERM", []any{unix.SYS_SETNS, -1, 0}},
		"clone3":                      {"ENOSYS", []any{unix.SYS_CLONE3, 0, 0}},
		"a call that no rule names":   {"ENOSYS", []any{unix.SYS_NAME_TO_HANDLE_AT, -1, "x", "", "", 0}},
		"pidfd_getfd":                 {"EPERM", []any{unix.SYS_PIDFD_GETFD, -1, 0, 0}},
		"io_uring":                    {"EPERM", []any{unix.SYS_IO_URING_ENTER, -1}},
		"keyrings":                    {"EPERM", []any{unix.SYS_KEYCTL, 9999}},
		"bpf":                         {"EPERM", []any{unix.SYS_BPF, 9999, 0, 1 << 20}},
		"mount":                       {"EPERM", []any{unix.SYS_MOUNT, "", "missing", "", 0, 0}},
		"TIOCSTI":                     {"EPERM", []any{unix.SYS_IOCTL, 0, unix.TIOCSTI, "x"}},
		"TIOCSTI with high bits":      {"EPERM", []any{unix.SYS_IOCTL, 0, 1<<32 | unix.TIOCSTI, "x"}},
		"TIOCLINUX":                   {"EPERM", []any{unix.SYS_IOCTL, 0, unix.TIOCLINUX, "x"}},
		"a packet socket":             {"EAFNOSUPPORT", []any{unix.SYS_SOCKET, unix.AF_PACKET, 0xff, 0}},
		"a vsock socket":              {"EAFNOSUPPORT", []any{unix.SYS_SOCKET, unix.AF_VSOCK, 0xff, 0}},
		"netfilter's netlink":         {"EPROTONOSUPPORT", []any{unix.SYS_SOCKET, unix.AF_NETLINK, 0xff, unix.NETLINK_NETFILTER}},
		"set-user-ID by chmod":        {"EPERM", []any{unix.SYS_FCHMODAT, cwd, "missing", 0o4755}},
		"set-user-ID by open":         {"EPERM", []any{unix.SYS_OPENAT, cwd, "missing/x", unix.O_CREAT, 0o4755}},
	} {
		t.Run(name, func(t *testing.T) {
			if got := probe(t, sb, c.call...); got != c.want {
				t.Errorf("inside: %q, want %s", got, c.want)
			}
			if got := probe(t, nil, c.call...); got == c.want {
				t.Errorf("outside: also %s, so the test shows nothing", got)
			}
		})
	}
}

func TestSeccompAllows(t *testing.T) {
	sb := start(t, withProbe(t, policy.ForTools(t.TempDir())))
	sockets := [][]any{{unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_TCP}}
	if !declared(t, "datagrams") {
		sockets = append(sockets, []any{unix.SYS_SOCKET, unix.AF_UNIX, unix.SOCK_DGRAM, 0})
	}
	other := firstPID(t, sb)
	if isolation == "gvisor" { // where PID 1 is another user's
		other = 0
	}
	for _, call := range append(sockets, [][]any{
		{unix.SYS_SOCKETPAIR, unix.AF_UNIX, unix.SOCK_STREAM, 0, ""},
		{unix.SYS_SOCKET, unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE},
		{unix.SYS_OPENAT, unix.AT_FDCWD, "new", unix.O_CREAT, 0o755},
		{unix.SYS_OPENAT, unix.AT_FDCWD, ".", unix.O_DIRECTORY, 0o7777},
		{unix.SYS_UNSHARE, unix.CLONE_FILES},
		{unix.SYS_PRLIMIT64, other, unix.RLIMIT_NOFILE, 0, ""},
	}...) {
		if got := probe(t, sb, call...); got != "" {
			t.Errorf("%v: %s", call, got)
		}
	}
}
