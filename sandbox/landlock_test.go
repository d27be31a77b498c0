//go:build linux

package sandbox_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/hostfs/shortagetest"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

// These tests are of what namespaces give for nothing, and the Landlock kind
// has to build. They use that kind whatever the suite runs against.
var landlock = sandbox.WithIsolation("landlock")

// attempts runs Python statements, one after another, and returns "ok" or the errno's name for each.
func attempts(t *testing.T, box *sandbox.Sandbox, statements ...string) string {
	t.Helper()
	const script = `
import ctypes, errno, fcntl, os, resource, signal, sys
from socket import *
libc = ctypes.CDLL(None, use_errno=True)
def call(*args):
    if libc.syscall(*args) < 0: raise OSError(ctypes.get_errno(), "")
for statement in sys.argv[1:]:
    try: exec(statement); print("ok")
    except OSError as e: print(errno.errorcode[e.errno])`
	out, err := box.Command(t.Context(), "python3", append([]string{"-c", script}, statements...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return strings.Join(strings.Fields(string(out)), " ")
}

// allEnd checks that every statement has the same outcome.
func allEnd(t *testing.T, box *sandbox.Sandbox, want string, statements ...string) {
	t.Helper()
	got := strings.Fields(attempts(t, box, statements...))
	for i, statement := range statements {
		if i >= len(got) || got[i] != want {
			t.Errorf("%s: got %v, want each to be %s", statement, got, want)
		}
	}
}

func TestLandlockGuardsAttributes(t *testing.T) {
	dir := t.TempDir()
	file := put(t, dir, "file", "canary")
	before, err := os.Stat(file)
	must(t, err)
	p := policy.ForTools(t.TempDir())
	must(t, os.Symlink(file, p.Workspace+"/link"))
	var changes []string
	for _, name := range []string{strconv.Quote(file), `"link"`, `os.open("link", os.O_RDONLY)`, `"/proc/self/fd/%d" % os.open("link", os.O_PATH)`} {
		for _, change := range []string{"os.chmod(%s, 0o600)", "os.chown(%s, -1, os.getegid())", "os.utime(%s, (1, 2))"} {
			changes = append(changes, fmt.Sprintf(change, name))
		}
	}
	changes = append(changes, `os.truncate("link", 3)`, `os.open("link", os.O_RDONLY | os.O_TRUNC)`)
	if unix.Setxattr(file, "user.a", nil, 0) == nil { // an older tmpfs has none
		changes = append(changes, `os.setxattr("link", "user.b", b"x")`, `os.removexattr("link", "user.a")`)
	}
	reader := start(t, p.AllowRead(dir), landlock)
	allEnd(t, reader, "EACCES", append(changes, `os.open("link", 3)`)...)
	allEnd(t, reader, "ENOTTY", fmt.Sprintf(`fcntl.ioctl(os.open("link", os.O_RDONLY), %d, bytes(8))`, unix.FS_IOC_SETFLAGS))
	allEnd(t, reader, "ok", `os.utime("link", (1, 2), follow_symlinks=False)`)
	if after, err := os.Stat(file); err != nil || after.Mode() != before.Mode() || !after.ModTime().Equal(before.ModTime()) || after.Size() != before.Size() {
		t.Errorf("the file has changed: %v, %v", after, err)
	}

	writer := start(t, p.AllowWrite(dir), landlock)
	allEnd(t, writer, "ok", changes[:13]...)
	allEnd(t, writer, "ok", changes[14:]...)
	prints(t, writer, "touch -d @5 link && stat -Lc '%a %Y %s' link", "600 5 3")
	prints(t, writer, "mkdir a b && cp -p link a/f && chmod 751 a && tar c a | tar xp -C b && stat -c '%a' b/a && stat -c '%a %Y' b/a/f", "751\n600 5")
}

func TestLandlockGuardsOtherProcesses(t *testing.T) {
	victim := exec.Command("sleep", "600")
	victim.Env, victim.SysProcAttr = []string{"CANARY=x"}, &syscall.SysProcAttr{Setpgid: true}
	must(t, victim.Start())
	defer func() { _, _ = victim.Process.Kill(), victim.Wait() }()
	box, other := start(t, policy.ForTools(t.TempDir()), landlock), start(t, policy.ForTools(t.TempDir()), landlock)
	sleeper := func(box *sandbox.Sandbox) string {
		return succeeds(t, box, "set -m; sleep 600 >/dev/null 2>&1 & echo $!")
	}
	on := func(pid string, statements ...string) []string {
		for i := range statements {
			statements[i] = strings.ReplaceAll(statements[i], "PID", pid)
		}
		return statements
	}
	reach := func(pid string) []string {
		return on(pid, "os.kill(PID, signal.SIGCONT)", fmt.Sprintf("call(%d, PID, PID, 18)", unix.SYS_TGKILL), fmt.Sprintf("call(%d, PID, 18)", unix.SYS_TKILL),
			"os.setpriority(os.PRIO_PROCESS, PID, 19)", "os.sched_setaffinity(PID, os.sched_getaffinity(0))",
			"os.sched_setscheduler(PID, os.SCHED_BATCH, os.sched_param(0))", fmt.Sprintf("call(%d, 1, PID, 2 << 13 | 7)", unix.SYS_IOPRIO_SET),
			"fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, PID)")
	}
	own := sleeper(box)
	allEnd(t, box, "ok", append(reach(own), on(own, "os.killpg(PID, signal.SIGCONT)", "open('/proc/PID/environ').read()")...)...)
	for _, pid := range []string{strconv.Itoa(victim.Process.Pid), sleeper(other), strconv.Itoa(firstPID(t, box))} {
		allEnd(t, box, "EPERM", append(reach(pid), on(pid, "resource.prlimit(PID, resource.RLIMIT_CORE, (0, 0))")...)...)
		allEnd(t, box, "EACCES", on(pid, "open('/proc/PID/environ').read()", "open('/proc/PID/mem')", "os.readlink('/proc/PID/fd/0')")...)
		allEnd(t, box, "ENOSYS", on(pid, "signal.pidfd_send_signal(os.pidfd_open(PID), signal.SIGCONT)")...)
		if got := attempts(t, box, on(pid, "os.killpg(PID, signal.SIGCONT)")...); got != "ESRCH" && got != "EPERM" {
			t.Errorf("signalling the group of %s: %s", pid, got)
		}
	}
	// One of PID 1's threads is confined as commands are, and a signal to it would reach them all.
	prints(t, box, `for task in /proc/$PPID/task/*; do kill -CONT ${task##*/} 2>/dev/null && echo $task; done; :`, "")
	fails(t, box, "ulimit -m 1000", "not permitted") // the tag

	segment, err := unix.SysvShmGet(unix.IPC_PRIVATE, 4096, 0o600)
	must(t, err)
	defer func() { _, _ = unix.SysvShmCtl(segment, unix.IPC_RMID, nil) }()
	allEnd(t, box, "EPERM", fmt.Sprintf("call(%d, %d, 0, 0)", unix.SYS_SHMAT, segment))
}

func TestLandlockGuardsSockets(t *testing.T) {
	dir, err := os.MkdirTemp("", "mitten-test-") // a socket's path must be short
	must(t, err)
	defer os.RemoveAll(dir)
	stream, err := net.Listen("unix", dir+"/stream")
	must(t, err)
	defer stream.Close()
	var packets []net.PacketConn
	for _, at := range [][2]string{{"unixgram", dir + "/datagram"}, {"udp", "127.0.0.1:0"}} {
		conn, err := net.ListenPacket(at[0], at[1])
		must(t, err)
		defer conn.Close()
		packets = append(packets, conn)
	}
	p := policy.ForTools(t.TempDir())
	must(t, os.Symlink(dir+"/stream", p.Workspace+"/link"))
	connects := []string{fmt.Sprintf("socket(AF_UNIX).connect(%q)", dir+"/stream"), `socket(AF_UNIX).connect("link")`}
	allEnd(t, start(t, p.AllowWrite(dir), landlock), "ok", connects...)

	box := start(t, p.AllowRead(dir), landlock)
	allEnd(t, box, "EACCES", append(connects,
		fmt.Sprintf(`socket(AF_UNIX, SOCK_DGRAM).sendto(b"x", %q)`, dir+"/datagram"),
		fmt.Sprintf(`socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b"x", %q)`, dir+"/datagram"))...)
	allEnd(t, box, "ok", `a, b = socketpair(); a.send(b"x"); b.recv(1)`, "socketpair(AF_UNIX, SOCK_SEQPACKET)",
		`s = socket(AF_UNIX); s.bind("own"); s.listen(); c = socket(AF_UNIX); c.connect("own"); c.send(b"x"); s.accept()[0].recv(1)`)

	// No way of using an IP socket gets past the supervisor.
	port := tcpServer(t, func(net.Conn) { t.Error("the closed port was reached") })
	closed := fmt.Sprintf(`("127.0.0.1", %d)`, port)
	got := strings.Fields(attempts(t, box, "socket().connect("+closed+")", `socket().sendto(b"x", MSG_FASTOPEN, `+closed+")",
		`socket().bind(("127.0.0.1", 0))`, "socket().listen()",
		fmt.Sprintf("s = socket(); libc.syscall(%d, s.fileno(), bytes(16), 16); s.listen()", unix.SYS_CONNECT),
		"s = socket(); s.connect_ex("+closed+"); s.listen()", "s = socket(); s.shutdown(SHUT_RDWR); s.listen()"))
	for i, outcome := range got {
		if outcome == "ok" {
			t.Errorf("attempt %d succeeded: %v", i, got)
		}
	}
	udp := packets[1].LocalAddr().(*net.UDPAddr)
	attempts(t, box, fmt.Sprintf(`socket(AF_INET, SOCK_DGRAM).sendto(b"inside", ("127.0.0.1", %d))`, udp.Port))
	_, err = packets[1].WriteTo([]byte("control"), udp)
	must(t, err)
	must(t, packets[1].SetDeadline(time.Now().Add(time.Minute)))
	first := make([]byte, 16)
	if n, _, err := packets[1].ReadFrom(first); err != nil || string(first[:n]) != "control" {
		t.Errorf("the host's UDP socket got %q, %v", first[:n], err)
	}
}

func TestLandlockKeepsSharedMemoryAndTerminalsPrivate(t *testing.T) {
	name := "/dev/shm/" + uniqueName()
	must(t, os.WriteFile(name, []byte("canary"), 0o600))
	defer os.Remove(name)
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	defer master.Close()
	must(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	index, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	must(t, err)

	box := start(t, policy.ForTools(t.TempDir()), landlock)
	allEnd(t, box, "EACCES", fmt.Sprintf("open(%q)", name), fmt.Sprintf("open('/dev/pts/%d')", index))
	allEnd(t, box, "ok", "a, b = os.openpty(); os.write(b, b'x'); os.read(a, 1)",
		fmt.Sprintf("assert os.read(os.open(%q, os.O_RDWR | os.O_CREAT | os.O_EXCL), 9) == b''; os.unlink(%[1]q)", name))
	if text, err := os.ReadFile(name); string(text) != "canary" {
		t.Errorf("the host's file holds %q, %v", text, err)
	}
}

func TestLandlockHidesInsideReadOnlyPaths(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"plain", "deep/plain", "deep/key", "secrets/token", "state/record", "flat/top", "flat/sub/plain"} {
		put(t, dir, name, "x")
	}
	p := policy.ForTools(t.TempDir()).AllowRead(dir)
	hidden := []string{"deep/key", "secrets/token", "state/record", "flat/top"}
	prints(t, start(t, p, landlock), "cd "+dir+" && cat "+strings.Join(hidden, " "), "xxxx")

	p = p.Hide(dir+"/deep/key", dir+"/secrets", dir+"/later").AllowRead(dir + "/secrets/token")
	p.HiddenPaths = append(p.HiddenPaths, policy.Path{Path: dir + "/flat", NonRecursive: true})
	box := start(t, p, landlock, sandbox.WithState(dir+"/state"))
	saveByRename(t, dir+"/deep/key", "x")
	put(t, dir, "later", "x")
	prints(t, box, "cd "+dir+" && cat plain deep/plain flat/sub/plain && touch ~/own", "xxx")
	for _, name := range append(hidden, "later") {
		fails(t, box, "cat "+filepath.Join(dir, name), "Permission denied")
	}
}

func TestLandlockRefusesToExposeMitten(t *testing.T) {
	dir, elsewhere := t.TempDir(), t.TempDir()
	config := put(t, elsewhere, "config.yaml", "")
	must(t, os.Symlink(elsewhere, dir+"/link"))
	p := policy.ForTools(dir)
	fails(t, start(t, p, landlock, sandbox.WithProtected(config)), "echo >>link/config.yaml", "Permission denied")
	succeeds(t, start(t, p, landlock), "touch absent.yaml && rm absent.yaml && mv link moved && mv moved link")
	box := start(t, p, landlock, sandbox.WithProtected(dir+"/absent.yaml", dir+"/link/config.yaml"))
	for _, script := range []string{"touch absent.yaml", "rm link", "mv link moved"} {
		fails(t, box, script, "Read-only file system")
	}
	for want, option := range map[string]sandbox.Option{
		"it is Mitten's state folder":        sandbox.WithState(filepath.Dir(dir)),
		"choose another folder with --state": sandbox.WithState(dir + "/state"),
	} {
		if _, err := tryStart(t, p, landlock, option); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	put(t, dir, ".env", "KEY=x")
	if notices := strings.Join(start(t, p, landlock).Notices(), "\n"); !strings.Contains(notices, "can read "+dir+"/.env") {
		t.Errorf("notices: %q", notices)
	}
}

func TestLandlockTemporaryFoldersArePrivateAndRemoved(t *testing.T) {
	temp := t.TempDir()
	p := policy.ForTools(t.TempDir())
	t.Setenv("TMPDIR", temp)
	box := start(t, p, landlock)
	file := succeeds(t, box, "mkdir -p ~/locked/in && chmod 0 ~/locked && mktemp")
	fails(t, start(t, p.AllowRead(temp), landlock), "cat "+file, "Permission denied")
	if _, err := tryStart(t, p.AllowWrite(temp), landlock); err == nil || !strings.Contains(err.Error(), "$TMPDIR") {
		t.Errorf("with the temporary folder writable: %v", err)
	}
	must(t, box.Close())
	wantAbsent(t, filepath.Dir(filepath.Dir(file)))
}

func TestLandlockEndsWhatRunsFromIt(t *testing.T) {
	t.Run("its first process is killed", func(t *testing.T) {
		box, name := start(t, policy.ForTools(t.TempDir()), landlock), uniqueName()
		succeeds(t, box, daemon(name))
		must(t, unix.Kill(firstPID(t, box), unix.SIGKILL))
		eventually(t, "the daemon's end", func() bool { return !runsOnHost(name) })
	})
	t.Run("its first process is killed while no descriptor is free", func(t *testing.T) {
		box, name := start(t, policy.ForTools(t.TempDir()), landlock), uniqueName()
		succeeds(t, box, daemon(name))
		first := firstPID(t, box)
		restore := shortagetest.Limit(t, 1) // at 0, poll would fail too
		err := unix.Kill(first, unix.SIGKILL)
		time.Sleep(200 * time.Millisecond)
		restore()
		must(t, errors.Join(err, box.Close()))
		if runsOnHost(name) {
			t.Error("the daemon outlived the sandbox")
		}
	})
	// The chain holds a lock for as long as it lasts, which is 20 seconds at most.
	t.Run("a chain of forks", func(t *testing.T) {
		dir := t.TempDir()
		lock, err := os.Open(put(t, dir, "lock", ""))
		must(t, err)
		defer lock.Close()
		box := start(t, policy.ForTools(dir), landlock)
		succeeds(t, box, `perl -MPOSIX -e 'open L, "lock"; flock L, 2; $end = time + 20; while (time < $end) { _exit 0 if fork // 1; setsid }' >/dev/null 2>&1`)
		held := func() bool { return unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil }
		if !held() {
			t.Fatal("the chain is not running")
		}
		if must(t, box.Close()); held() {
			t.Error("the chain outlived the sandbox")
		}
	})
}
