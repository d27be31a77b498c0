//go:build linux

package sandbox_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

func TestDebuggersWork(t *testing.T) {
	dir := t.TempDir()
	box := start(t, forBuilds(dir))
	put(t, dir, "leak.c", "#include <stdlib.h>\nint answer = 41;\nint main(int n, char **a) { if (n > 1) a[0] = malloc(7); a[0] = 0; return answer - 42; }\n")
	succeeds(t, box, "gcc -g leak.c -o plain")
	if out := succeeds(t, box, "gdb -q -batch -ex 'break main' -ex run -ex 'set var answer = 42' -ex continue ./plain"); !strings.Contains(out, "exited normally") {
		t.Errorf("gdb: %s", out)
	}
	prints(t, box, "strace -f -qq -o calls -e trace=mkdir,mkdirat sh -c 'mkdir made' && grep -c 'made.*= 0' calls", "1")
	succeeds(t, box, "sed -i s/41/42/ leak.c; gcc -fsanitize=address leak.c -o checked")
	prints(t, box, "./checked", "")
	fails(t, box, "./checked leak", "7 byte(s) leaked")
}

// reaches tries each way into a process, and gives each way's outcome.
func reaches(t *testing.T, box *sandbox.Sandbox, before, pid string) string {
	t.Helper()
	const vectors = "v = (ctypes.c_long * 2)(id(libc), 1); nowhere = (ctypes.c_long * 2)(8, 1); "
	return attempts(t, box, before,
		fmt.Sprintf("call(%d, %d, %s, 0, 0)", unix.SYS_PTRACE, unix.PTRACE_SEIZE, pid),
		fmt.Sprintf(vectors+"call(%d, %s, v, 1, nowhere, 1, ctypes.c_long(0))", unix.SYS_PROCESS_VM_READV, pid),
		fmt.Sprintf(vectors+"call(%d, %s, v, 1, nowhere, 1, ctypes.c_long(0))", unix.SYS_PROCESS_VM_WRITEV, pid),
		fmt.Sprintf("resource.prlimit(%s, resource.RLIMIT_NOFILE, (64, 64))", pid))
}

func TestTracingReachesCommandsAlone(t *testing.T) {
	box, other := start(t, policy.ForTools(t.TempDir())), start(t, policy.ForTools(t.TempDir()))
	// The control gets as far as the address, at which there is nothing.
	const child = "import subprocess; child = subprocess.Popen(['sleep', '60'], stdout=-3, stderr=-3); import atexit; atexit.register(child.kill)"
	if got := reaches(t, box, child, "child.pid"); got != "ok ok EFAULT EFAULT ok" {
		t.Errorf("its own child: %s", got)
	}
	allEnd(t, box, "ok", "resource.prlimit(os.getpid(), resource.RLIMIT_NOFILE, (64, 64)); assert resource.getrlimit(resource.RLIMIT_NOFILE) == (64, 64)")

	victim := exec.CommandContext(t.Context(), "sleep", "600")
	must(t, victim.Start())
	defer func() { _, _ = victim.Process.Kill(), victim.Wait() }()
	threads := strings.Fields(succeeds(t, box, `mkdir d; seq $PPID $((PPID + 40)) | while read n; do if test -e /proc/$PPID/task/$n -o $n = $PPID; then echo $n; fi; done`))
	if isolation == "namespaces" { // where /proc hides them
		threads = strings.Fields("1 2 3 4")
	}
	outside := []string{strconv.Itoa(os.Getpid()), strconv.Itoa(victim.Process.Pid)}
	if isolation == "landlock" {
		outside = append(outside, succeeds(t, other, "sleep 600 >/dev/null 2>&1 & echo $!"))
	} else { // a low number of the host's may be a command's here
		outside = []string{"1 << 21"}
	}
	for _, pid := range append(threads, outside...) {
		if got := reaches(t, box, "0", pid); got != "ok EPERM EPERM EPERM EPERM" && got != "ok ESRCH ESRCH ESRCH ESRCH" {
			t.Errorf("%s: %s", pid, got)
		}
	}
}

func TestATracedCommandIsStillConfined(t *testing.T) {
	dir := t.TempDir()
	box := start(t, policy.ForTools(dir))
	fails(t, box, "strace -f -qq -o /dev/null sh -c 'echo x > .mcp.json'", "Read-only file system")
	wantAbsent(t, dir+"/.mcp.json")
	const suspend = "import subprocess, atexit; child = subprocess.Popen(['sleep', '60'], stdout=-3, stderr=-3); atexit.register(child.kill); call(%d, %d, child.pid, 0, %d)"
	if got := attempts(t, box, fmt.Sprintf(suspend, unix.SYS_PTRACE, unix.PTRACE_SEIZE, unix.PTRACE_O_SUSPEND_SECCOMP)); got != "EPERM" && got != "EINVAL" && got != "EIO" {
		t.Errorf("suspending the filter: %s", got)
	}
}

func TestAStopIsNotTakenForACommandsEnd(t *testing.T) {
	box := start(t, policy.ForTools(t.TempDir()))
	// It makes PID 1 its tracer, and stops. Its child then kills it.
	err := box.Command(t.Context(), "python3", "-c", `import ctypes, os, time
me = os.getpid()
if os.fork() == 0:
    while open(f"/proc/{me}/stat").read().split()[2] not in "tT": time.sleep(.01)
    time.sleep(.1); os.kill(me, 9); os._exit(0)
ctypes.CDLL(None).ptrace(0, 0, 0, 0); os.kill(me, 19)`).Run()
	if exit, ok := errors.AsType[*sandbox.ExitError](err); !ok || exit.Code != 137 {
		t.Errorf("got %v", err)
	}
}

func TestARefusedSystemCallIsNamedIfTheCommandFails(t *testing.T) {
	box := start(t, policy.ForTools(t.TempDir()))
	if declared(t, "named calls") {
		return
	}
	call := fmt.Sprintf("python3 -c 'import ctypes; ctypes.CDLL(None).syscall(%d, 0)'; ", unix.SYS_KEYCTL)
	uring := strings.Replace(call, strconv.Itoa(unix.SYS_KEYCTL), strconv.Itoa(unix.SYS_IO_URING_SETUP), 1)
	for script, want := range map[string]string{
		call + "false": "keyctl", call + "true": "", "unshare --user true": "unshare", "false": "",
		uring + "false": "", uring + "echo no io_uring >&2; false": "io_uring_setup",
	} {
		cmd := box.Command(t.Context(), "bash", "-c", script)
		_, _ = cmd.CombinedOutput()
		got := ""
		for _, d := range cmd.Denials() {
			got += d.Target
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", script, got, want)
		}
	}
}

func TestChownToAnotherUser(t *testing.T) {
	dir := t.TempDir()
	box := start(t, policy.ForTools(dir))
	succeeds(t, box, "mkdir a; touch a/f; tar cf a.tar --owner 1234 --group 1234 a; rm -r a; tar xf a.tar && cp -a /usr/bin/env /etc/passwd a && cp -a a ${TMPDIR-/tmp}")
	if succeeds(t, box, "id -u") == "0" {
		prints(t, box, "chown 1234:1234 a/f && stat -c %u a/f", "0")
	} else {
		allEnd(t, box, "EPERM", "os.chown('a/f', 1234, -1)", "os.chown('a/f', -1, 1234)")
	}
	var made, folder unix.Stat_t
	must(t, errors.Join(unix.Stat(dir+"/a/f", &made), unix.Stat(dir, &folder)))
	if made.Uid != folder.Uid {
		t.Errorf("the file belongs to %d", made.Uid)
	}
}

func TestOpenat2GivesTheBareKernelsResults(t *testing.T) {
	const script = `
import ctypes, errno, itertools, os, shutil
libc = ctypes.CDLL(None, use_errno=True)
W, C = os.O_WRONLY, os.O_WRONLY | os.O_CREAT
for flags, resolve, name in itertools.product(
        [0, os.O_PATH, W, W | os.O_TRUNC, W | os.O_NOFOLLOW, C, C | os.O_EXCL, C | os.O_NOFOLLOW, os.O_TMPFILE | W, 1 << 40], [0, 4, 8, 16],
        ["f", "new", "link", "d", "d/../f", "../out", "/f", "up", "none/x", "f/x"]):
    if name == "/f" and resolve < 8: continue
    shutil.rmtree("t", True); os.makedirs("t/in/d"); os.symlink("f", "t/in/link"); os.symlink("../out", "t/in/up")
    for file in "t/in/f", "t/out": open(file, "w").write("old")
    top = os.open("t/in", os.O_PATH)
    for _ in range(1000):  # any rename on the machine can cause EAGAIN
        fd = libc.syscall(437, top, name.encode(), (ctypes.c_uint64 * 3)(flags, 0o640 if flags & os.O_CREAT else 0, resolve), 24)
        if fd >= 0 or ctypes.get_errno() != 11: break
    why = errno.errorcode[ctypes.get_errno()] if fd < 0 else "ok"
    if fd >= 0 and flags & W: os.write(fd, b"N")
    for each in fd, top: each < 0 or os.close(each)
    print(hex(flags), resolve, name, why, [(open(f).read(), oct(os.stat(f).st_mode)) for f in ("t/in/f", "t/in/new", "t/out") if os.path.exists(f)])`
	dir := t.TempDir()
	box := start(t, forBuilds(dir))
	open := func(name string) string {
		return fmt.Sprintf("call(437, -100, b'%s', (ctypes.c_uint64 * 3)(os.O_WRONLY | os.O_CREAT, 0o644, 8), 24)", name)
	}
	got := attempts(t, box, open("plain"), open(".mcp.json"))
	if got == "ENOSYS ENOSYS" && (kinds[isolation].guest || maxABI != 0) {
		return // programs then use openat
	} else if got != "ok EROFS" {
		t.Fatalf("a plain name and a protected one: %s", got)
	}
	bare := exec.Command("python3", "-c", script)
	bare.Dir = t.TempDir()
	want, err := bare.CombinedOutput()
	must(t, err)
	confined, err := box.Command(t.Context(), "python3", "-c", script).CombinedOutput()
	must(t, err)
	for i, line := range strings.Split(string(want), "\n") {
		if got := strings.Split(string(confined), "\n")[i]; got != line {
			t.Errorf("confined: %s\n    bare: %s", got, line)
		}
	}
}
