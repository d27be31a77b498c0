//go:build linux

package sandbox_test

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

// containerRefuses holds the calls that Docker's default profile refuses to a
// container with the default capabilities, of those that amd64 and arm64 share.
var containerRefuses = []uint32{
	unix.SYS_UNSHARE, unix.SYS_SETNS, unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT,
	unix.SYS_MOUNT_SETATTR, unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_FSPICK, unix.SYS_SETHOSTNAME,
	unix.SYS_SETDOMAINNAME, unix.SYS_KCMP, unix.SYS_PIDFD_GETFD, unix.SYS_PROCESS_MADVISE, unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN,
	unix.SYS_FANOTIFY_INIT, unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_LOOKUP_DCOOKIE, unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD, unix.SYS_SYSLOG,
	unix.SYS_ADD_KEY, unix.SYS_KEYCTL, unix.SYS_REQUEST_KEY, unix.SYS_USERFAULTFD, unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER,
	unix.SYS_IO_URING_REGISTER, unix.SYS_GET_MEMPOLICY, unix.SYS_SET_MEMPOLICY, unix.SYS_SET_MEMPOLICY_HOME_NODE, unix.SYS_MBIND,
	unix.SYS_MOVE_PAGES, unix.SYS_MIGRATE_PAGES, unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE, unix.SYS_KEXEC_LOAD,
	unix.SYS_KEXEC_FILE_LOAD, unix.SYS_REBOOT, unix.SYS_SWAPON, unix.SYS_SWAPOFF, unix.SYS_ACCT, unix.SYS_SETTIMEOFDAY,
	unix.SYS_CLOCK_SETTIME, unix.SYS_VHANGUP, unix.SYS_NFSSERVCTL,
}

var containerCapabilities = []int{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_KILL, unix.CAP_SETGID, unix.CAP_SETUID, unix.CAP_SETPCAP,
	unix.CAP_NET_BIND_SERVICE, unix.CAP_NET_RAW, unix.CAP_SYS_CHROOT, unix.CAP_MKNOD, unix.CAP_AUDIT_WRITE, unix.CAP_SETFCAP,
}

// enterContainer gives the calling thread a container's filter and bounding set.
func enterContainer() error {
	var filter []unix.SockFilter
	load := func(offset uint32) {
		filter = append(filter, unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset})
	}
	failIf := func(test uint16, value uint32, errno unix.Errno) {
		filter = append(filter, unix.SockFilter{Code: unix.BPF_JMP | test, K: value, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(errno)})
	}
	failFirstArgument := func(call uint32, test uint16, value uint32) {
		filter = append(filter, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: call, Jf: 4})
		load(16)
		failIf(test, value, unix.EPERM)
		load(0)
	}
	load(0)
	for _, call := range containerRefuses {
		failIf(unix.BPF_JEQ, call, unix.EPERM)
	}
	failIf(unix.BPF_JEQ, unix.SYS_CLONE3, unix.ENOSYS)
	failIf(unix.BPF_JGT, unix.SYS_SET_MEMPOLICY_HOME_NODE, unix.ENOSYS) // calls newer than the profile
	failFirstArgument(unix.SYS_CLONE, unix.BPF_JSET, unix.CLONE_NEWUSER|unix.CLONE_NEWNS|unix.CLONE_NEWPID|unix.CLONE_NEWNET|
		unix.CLONE_NEWIPC|unix.CLONE_NEWUTS|unix.CLONE_NEWCGROUP)
	failFirstArgument(unix.SYS_SOCKET, unix.BPF_JEQ, unix.AF_VSOCK)
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})

	for capability := range unix.CAP_LAST_CAP + 1 {
		if !slices.Contains(containerCapabilities, capability) {
			_ = unix.Prctl(unix.PR_CAPBSET_DROP, uintptr(capability), 0, 0, 0) // an ordinary user has none to lose
		}
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(program))); errno != 0 {
		return errno
	}
	return nil
}

// The tests run again under the filter, and as on the oldest kernel.
func TestLandlockInADefaultContainer(t *testing.T) {
	const variable = "MITTEN_TEST_CONTAINER"
	if os.Getenv(variable) != "" {
		_, err := tryStart(t, policy.ForTools(t.TempDir()), sandbox.WithIsolation("namespaces"))
		for _, want := range []string{"make namespaces", "inside a container", "docker run --security-opt", "--isolation landlock"} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("namespaces: got %v, want %q", err, want)
			}
		}
		// The broker's threads cannot have a umask of their own here.
		prints(t, start(t, policy.ForTools(t.TempDir())), `for m in 000 077; do umask $m; touch f$m; mkdir d$m; mkfifo p$m; done; stat -c %a * | xargs`, "777 700 666 600 666 600")
		return
	}
	tests := []string{t.Name(), "TestLandlockGuardsAttributes", "TestLandlockGuardsOtherProcesses", "TestLandlockGuardsSockets",
		"TestLandlockKeepsSharedMemoryAndTerminalsPrivate", "TestLiveSandbox", "TestCanariesAreOutOfReach", "TestReadAndWritePaths",
		"TestHostSocketsAreOutOfReach", "TestLocalhost", "TestGitEverydayWork", "TestCancelKillsTheTree", "TestKillingTheSupervisorEndsEverything"}
	cmd := exec.Command("/proc/self/exe", "-test.v", "-test.run=^("+strings.Join(tests, "|")+")$")
	cmd.Env = append(os.Environ(), variable+"=1", "MITTEN_TEST_ISOLATION=landlock", "MITTEN_TEST_LANDLOCK_ABI=2")
	var out []byte
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends here with its filter
		err := enterContainer()
		if err == nil {
			out, err = cmd.CombinedOutput()
		}
		done <- err
	}()
	if err := <-done; err != nil || strings.Count(string(out), "\n--- PASS") != len(tests) {
		t.Errorf("%v\n%s", err, out)
	}
}
