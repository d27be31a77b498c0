//go:build linux

package sandbox_test

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

func TestLiveSandbox(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("MITTEN_CANARY", "canary-value")
	leaked, err := unix.Open(t.TempDir(), unix.O_RDONLY, 0) // not close-on-exec
	must(t, err)
	defer unix.Close(leaked)
	box := start(t, policy.ForTools(dir))

	t.Run("privileges", func(t *testing.T) {
		const none = "0000000000000000"
		if declared(t, "Linux's /proc") { // which has fewer lines
			prints(t, box, `{ grep ^CapBnd /proc/self/status; grep -hE '^(Cap(Inh|Prm|Eff)|Seccomp):' /proc/{self,1/task/*}/status; } | cut -f2 | sort -u | xargs`, none+" 2")
			return
		}
		const each = `grep -hE '^(Cap(Inh|Prm|Eff|Amb)|NoNewPrivs|Seccomp):' %s | sort -u | xargs`
		bare := fmt.Sprintf("CapAmb: %[1]s CapEff: %[1]s CapInh: %[1]s CapPrm: %[1]s NoNewPrivs: 1 Seccomp: 2", none)
		prints(t, box, fmt.Sprintf(each, "/proc/self/status"), bare)
		// In a user namespace, the broker's threads keep CAP_SYS_PTRACE, to read the calls of a program that is not dumpable.
		if isolation == "namespaces" {
			bare = fmt.Sprintf("CapAmb: %[1]s CapEff: %[1]s CapEff: %016[2]x CapInh: %[1]s CapPrm: %[1]s CapPrm: %016[2]x NoNewPrivs: 1 Seccomp: 2", none, 1<<unix.CAP_SYS_PTRACE)
		}
		prints(t, box, fmt.Sprintf(each, "/proc/$PPID/task/*/status"), bare)
		prints(t, box, `exec grep -E '^(SigBlk|SigIgn)' /proc/self/status`, fmt.Sprintf("SigBlk:\t%[1]s\nSigIgn:\t%[1]s", none))
		if os.Geteuid() == 0 || !declared(t, "namespaces") { // only in a namespace can a user empty the bounding set
			prints(t, box, `grep ^CapBnd /proc/self/status`, "CapBnd:\t"+none)
		}
	})
	t.Run("namespaces", func(t *testing.T) {
		if declared(t, "namespaces") || declared(t, "Linux's /proc") {
			return
		}
		names := []string{"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"}
		if isolation == "microvm" { // two kernels can give their namespaces the same numbers
			names = nil
			ours, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
			must(t, err)
			succeeds(t, box, "grep -vx "+strings.TrimSpace(string(ours))+" /proc/sys/kernel/random/boot_id")
			prints(t, box, "tail -n +3 /proc/net/dev | cut -d: -f1", "lo")
		}
		for _, name := range names {
			ours, err := os.Readlink("/proc/self/ns/" + name)
			must(t, err)
			if theirs := succeeds(t, box, "readlink /proc/self/ns/"+name); theirs == ours || !strings.HasPrefix(theirs, name) {
				t.Errorf("%s inside, %s outside", theirs, ours)
			}
		}
		prints(t, box, `read -ra stat </proc/$$/stat; echo $((stat[5] == $$)) ${stat[6]}`, "1 0") // a session leader with no terminal
	})
	t.Run("descriptors", func(t *testing.T) {
		prints(t, box, `ls /proc/$$/fd; :`, "0\n1\n2")
		scripts := []string{"cat %s/exe", "cat %s/mem", "ls %s/root/", "readlink -v %s/fd/3", "cat %s/environ"}
		if declared(t, "Linux's /proc") { // it shows PID 1's environment, which holds nothing, and names its descriptors
			scripts = scripts[:3]
		}
		for _, script := range scripts {
			fails(t, box, fmt.Sprintf(script, "/proc/$PPID"), "Permission denied")
		}
	})
	t.Run("mounts", func(t *testing.T) {
		if declared(t, "mounts") {
			return
		}
		fails(t, box, "ls /run", "No such file")
		fails(t, box, "mkdir /new", "Read-only file system")
		if declared(t, "Linux's /proc") {
			fails(t, box, "touch /dev/new", "Permission denied")
			return
		}
		writable := []string{dir, "/tmp", "/var/tmp", "/dev/shm", "/dev/pts", "/proc", succeeds(t, box, "cd && pwd -P")}
		for line := range strings.Lines(succeeds(t, box, "cat /proc/self/mountinfo")) {
			fields := strings.Fields(line)
			at, options := fields[4], strings.Split(fields[5], ",")
			layered := strings.HasSuffix(at, "/.cache/uv") && strings.Contains(line, " - overlay ") // a lent cache, beneath a private layer
			shared := strings.Contains(line, " - virtiofs ")                                        // the host's own mount decides what can be written
			if !shared && slices.Contains(options, "rw") != (slices.Contains(writable, at) || layered) || !slices.Contains(options, "nosuid") ||
				!slices.Contains(options, "nodev") && !strings.HasPrefix(at, "/dev/") {
				t.Errorf("%s is mounted %v", at, options)
			}
		}
		fails(t, box, "echo x >/proc/sys/kernel/hostname", "Read-only file system")
		prints(t, box, "cat /proc/keys /proc/kallsyms /proc/timer_list 2>/dev/null | wc -c", "0")
	})
	t.Run("environment", func(t *testing.T) {
		out, err := box.Command(t.Context(), "env").Output()
		must(t, err)
		if env := "\n" + string(out); !strings.Contains(env, "\nPATH=") || !strings.Contains(env, "\nHOME=") || strings.Contains(env, "canary") {
			t.Errorf("environment:%s", env)
		}
		if declared(t, "private /proc") {
			fails(t, box, fmt.Sprintf("wc -c /proc/%d/environ", os.Getpid()), "Permission denied")
			return
		}
		prints(t, box, "cat /proc/*/environ 2>/dev/null | grep -c 'canary-valu[e]' || :", "0")
	})
}

// A read-only mount lets a FIFO be written, so only Landlock stands in the way.
func TestLandlockHoldsWhereMountsDoNot(t *testing.T) {
	dir := t.TempDir()
	fifo := filepath.Join(dir, "fifo")
	must(t, unix.Mkfifo(fifo, 0o666))
	p := policy.ForTools(t.TempDir())
	if p.ReadPaths = []policy.Path{{Path: dir, At: "/mnt"}}; refused(t, "mount points", p) {
		p.ReadPaths[0].At = dir
	}
	open := "exec 3<>" + p.ReadPaths[0].At + "/fifo"
	if declared(t, "host's FIFOs") {
		if isolation == "microvm" { // where the name opens a pipe of the guest's own
			reader, err := unix.Open(fifo, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
			must(t, err)
			defer unix.Close(reader)
			prints(t, start(t, p), open+"; echo own >&3; head -1 <&3; echo more >&3", "own")
			if n, err := unix.Read(reader, make([]byte, 9)); !errors.Is(err, unix.EAGAIN) {
				t.Errorf("the host read %d bytes: %v", n, err)
			}
			return
		}
		fails(t, start(t, p), open, "Operation not permitted")
		return
	}
	fails(t, start(t, p), open, "Permission denied")
	p.WritePaths = append(p.WritePaths, p.ReadPaths...)
	succeeds(t, start(t, p), open)
}

func TestFilesMoveBetweenFolders(t *testing.T) {
	prints(t, start(t, policy.ForTools(t.TempDir())), "mkdir a b && echo x >a/f && ln a/f b/g && cat b/g", "x")
}

func TestCanariesAreOutOfReach(t *testing.T) {
	base, home := t.TempDir(), t.TempDir()
	t.Setenv("HOME", home)
	dir := filepath.Dir(put(t, base, "data/own", ""))
	for _, canary := range []string{put(t, base, "data-old/secrets", "canary"), put(t, home, ".ssh/key", "canary")} {
		prints(t, start(t, policy.ForTools(dir).AllowRead(canary)), "cat "+canary, "canary")
		box := start(t, policy.ForTools(dir))
		for _, script := range []string{"cat %s", "ln -sf %s link && cat link", "cat /proc/self/root%s", "cat ../../../../../../..%s"} {
			fails(t, box, fmt.Sprintf(script, canary), "No such file")
		}
	}
	fails(t, start(t, policy.ForTools(dir)), "echo x >../beside", "Read-only file system")
}

func TestSwappedLinkGainsNothing(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	put(t, outside, "file", "canary")
	put(t, dir, "real/file", "plain")
	p := policy.ForTools(dir).AllowWrite(filepath.Join(dir, "out"))
	must(t, os.Symlink(outside, filepath.Join(dir, "out")))
	box := start(t, p)
	if notices := strings.Join(box.Notices(), "\n"); !strings.Contains(notices, "may write the link") {
		t.Errorf("notices: %q", notices)
	}
	const whoAmI = "cat /proc/self/uid_map"
	user, _ := sh(t, box, whoAmI)
	fails(t, box, "cat out/file", "No such file")
	prints(t, start(t, p.AllowRead(outside)), "cat out/file", "canary")

	must(t, os.Rename(filepath.Join(dir, "real"), filepath.Join(dir, "spare")))
	var swapper sync.WaitGroup
	stop := make(chan struct{})
	defer swapper.Wait()
	defer close(stop)
	swapper.Go(func() {
		for {
			select {
			case <-stop:
				return
			case <-time.After(20 * time.Microsecond):
				_ = unix.Renameat2(unix.AT_FDCWD, dir+"/out", unix.AT_FDCWD, dir+"/spare", unix.RENAME_EXCHANGE)
			}
		}
	})
	p = policy.ForTools(dir)
	if p.ReadPaths = []policy.Path{{Path: "out", At: "/mnt/out"}}; refused(t, "mount points", p) {
		p.ReadPaths[0].At = ""
	}
	for range rounds(30) {
		if box, err := tryStart(t, p); err == nil {
			if out, _ := sh(t, box, "cat /mnt/out/file out/file spare/file"); strings.Contains(out, "canary") {
				t.Error("read the canary")
			}
			// A sandbox ends once it sees that a grant was replaced.
			if got, err := sh(t, box, whoAmI); got != user && !errors.Is(err, sandbox.ErrClosed) {
				t.Errorf("the user map is %q, and without the swap %q", got, user)
			}
			must(t, box.Close())
		}
	}
}

func TestWorkspaceThroughALink(t *testing.T) {
	dir, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	put(t, dir, "café au lait", "x")
	must(t, os.Symlink(dir, link))
	prints(t, start(t, policy.ForTools(link)), fmt.Sprintf("cat %s/caf* %s/caf* caf*", dir, link), "xxx")
}

func TestHostSocketsAreOutOfReach(t *testing.T) {
	box := start(t, policy.ForTools(t.TempDir()))
	for network, address := range map[string]string{"tcp": "127.0.0.1:0", "unix": fmt.Sprintf("@mitten-test-%d", os.Getpid())} {
		listener, err := net.Listen(network, address)
		must(t, err)
		defer listener.Close()
		script := fmt.Sprintf(`python3 -c "import socket; socket.socket(socket.AF_UNIX).connect('\0%s')"`, address[1:])
		if tcp, ok := listener.Addr().(*net.TCPAddr); ok {
			script = fmt.Sprintf("exec 3<>/dev/tcp/127.0.0.1/%d", tcp.Port)
		}
		must(t, exec.Command("bash", "-c", script).Run())
		fails(t, box, script, "Connection refused")
	}
}

func TestPID1SurvivesSignals(t *testing.T) {
	box := start(t, policy.ForTools(t.TempDir()))
	var spawners sync.WaitGroup
	spawners.Go(func() { // signals meet a PID 1 that is in the middle of a fork
		for range 50 {
			if err := box.Command(t.Context(), "true").Run(); err != nil {
				t.Error(err)
			}
		}
	})
	succeeds(t, box, `for round in {1..200}; do for signal in {1..64}; do kill -n $signal $PPID; done; done 2>/dev/null; :`)
	spawners.Wait()
	prints(t, box, "echo alive", "alive")
}

// Root owns the canary and others may not read it, like /etc/shadow.
func TestRootOnlySystemFilesStayUnreadable(t *testing.T) {
	info, err := os.Stat("/etc/shadow")
	must(t, err)
	if info.Mode()&0o004 != 0 {
		t.Fatal("this host's /etc/shadow is readable by all")
	}
	for _, p := range []policy.Policy{policy.ForTools(t.TempDir()), policy.ForTools(t.TempDir()).AllowRead("/")} {
		box := start(t, p)
		succeeds(t, box, ": </etc/passwd")
		fails(t, box, ": </etc/shadow", "Permission denied")
	}
}

func TestNewFilesBelongToTheWorkspaceOwner(t *testing.T) {
	dir, owner := t.TempDir(), os.Geteuid()
	if owner == 0 {
		owner = 54321
		must(t, os.Chown(dir, owner, owner))
	}
	must(t, os.Chmod(dir, 0o700))
	if owner != os.Geteuid() && refused(t, "another's folder", policy.ForTools(dir)) {
		return
	}
	succeeds(t, start(t, policy.ForTools(dir)), "touch new")
	info, err := os.Stat(filepath.Join(dir, "new"))
	must(t, err)
	if got := int(info.Sys().(*syscall.Stat_t).Uid); got != owner {
		t.Errorf("owner %d, want %d", got, owner)
	}
}

// daemon leaves a process that has a session of its own and no parent. It ends by itself in five minutes.
func daemon(name string) string {
	return fmt.Sprintf(`(setsid bash -c '(exec -a %s sleep 300) &' &) >/dev/null 2>&1; until pgrep -f ^%[1]s >/dev/null; do sleep .01; done`, name)
}

func uniqueName() string { return fmt.Sprintf("daemon-%d-%d", os.Getpid(), time.Now().UnixNano()) }

// runsOnHost reports whether the host has a process of this name.
func runsOnHost(name string) bool { return exec.Command("pgrep", "-f", "^"+name).Run() == nil }

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

func TestCloseEndsEverything(t *testing.T) {
	dir := t.TempDir()
	box, name := start(t, policy.ForTools(dir)), uniqueName()
	succeeds(t, box, daemon(name))
	if !runs(t, box, name) || !lives(name, dir) {
		t.Fatal("the daemon did not outlive its command")
	}
	must(t, box.Close())
	if lives(name, dir) {
		t.Error("the daemon outlived the sandbox")
	}
	if _, err := sh(t, box, "true"); !errors.Is(err, sandbox.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func TestKillingTheSupervisorEndsEverything(t *testing.T) {
	const variable = "MITTEN_TEST_SUPERVISOR"
	if name := os.Getenv(variable); name != "" {
		succeeds(t, start(t, policy.ForTools(".")), daemon(name))
		fmt.Println("ready")
		time.Sleep(time.Minute)
	}
	name := uniqueName()
	supervisor := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
	supervisor.Env, supervisor.Dir = append(os.Environ(), variable+"="+name), t.TempDir()
	stdout, err := supervisor.StdoutPipe()
	must(t, err)
	must(t, supervisor.Start())
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	running := lives(name, supervisor.Dir)
	must(t, supervisor.Process.Kill())
	_ = supervisor.Wait()
	if line != "ready\n" || !running {
		t.Fatalf("the supervisor said %q; daemon running: %v", line, running)
	}
	eventually(t, "the daemon's end", func() bool { return !lives(name, supervisor.Dir) })
}
