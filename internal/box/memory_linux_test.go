//go:build amd64 || arm64

package box

import (
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/box/limits"
	"github.com/mitten/mitten/policy"
)

func local(b *Box) *backend.Local {
	return reflect.ValueOf(b.instance).Elem().FieldByName("Local").Addr().Interface().(*backend.Local)
}

// watched returns a sandbox whose 64 MiB only the watchdog enforces, whatever cgroups the host has.
func watched(t *testing.T) *Box {
	p := policy.ForTools(t.TempDir())
	p.Limits.Memory = 0
	b, err := Start(t.Context(), p, Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = b.Close() })
	scratch, err := local(b).OpenFolder(unix.AT_FDCWD, fmt.Sprintf("/proc/%d/root/dev/shm", local(b).PID))
	if err != nil {
		t.Fatal(err)
	}
	b.limits.Memory = 64 * policy.MiB
	b.watchdog = limits.NewWatchdog(b.limits, local(b).Group, b.table, scratch)
	return b
}

// Each script holds size MiB. 40 would pass the limit if a mapping were counted beside its file.
func TestTheWatchdogCountsSharedMemoryOnce(t *testing.T) {
	const mapped = "os.ftruncate(fd, size << 20); m = mmap.mmap(fd, 0)\nfor _ in range(size): m.write(chunk)"
	for name, script := range map[string]string{
		"a memfd":         "fd = os.memfd_create('a')\nfor _ in range(size): os.write(fd, chunk)",
		"a mapped memfd":  "fd = os.memfd_create('a'); " + mapped,
		"a mapped shm":    "fd = os.open('/dev/shm/a', os.O_RDWR | os.O_CREAT); os.unlink('/dev/shm/a'); " + mapped,
		"a shared map":    "m = mmap.mmap(-1, size << 20)\nfor _ in range(size): m.write(chunk)",
		"pipes and memfd": "os.posix_fallocate(os.memfd_create('a'), 0, min(size - 8, 44) << 20)\nfor _ in range(128 if size < 64 else 400): w = os.pipe()[1]; os.set_blocking(w, False); os.write(w, chunk)",
		"System V": `libc = ctypes.CDLL(None); libc.shmat.restype = ctypes.c_void_p
for _ in range(size // 8):
    id = libc.shmget(0, 8 << 20, 0o600); at = libc.shmat(id, None, 0); ctypes.memset(at, 1, 8 << 20)
    libc.shmctl(id, 0, None) if size < 64 else libc.shmdt(ctypes.c_void_p(at))`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := watched(t)
			// The last shows that the next command has room again.
			for _, c := range []struct{ size, seconds, want string }{{"160", "60", limits.Memory}, {"40", ".5", ""}} {
				var stderr strings.Builder
				p, err := b.Spawn(t.Context(), Command{Stderr: &stderr, Args: []string{"python3", "-c",
					"import ctypes, mmap, os, time\nchunk, size = b'x' * (1 << 20), " + c.size + "\n" + script + "\ntime.sleep(" + c.seconds + ")"}})
				if err != nil {
					t.Fatal(err)
				}
				exit, err := p.Wait()
				got := ""
				if exit.Limit != nil {
					got = exit.Limit.Name
				}
				if err != nil || got != c.want || c.want == "" && exit.Code != 0 {
					t.Errorf("%s MiB: limit %q, exit code %d, %v\n%s", c.size, got, exit.Code, err, &stderr)
				}
			}
		})
	}
}

func TestMemoryIsWatchedWhileACommandCleansUp(t *testing.T) {
	b := watched(t)
	b.terminateAfter = time.Minute
	said, stdout := io.Pipe()
	p, err := b.Spawn(t.Context(), Command{Stdout: stdout, Args: []string{"bash", "-c",
		`trap 'echo cleaning; dd if=/dev/zero of=/dev/null bs=160M count=1000 & trap "echo spared" TERM; wait' INT; echo; while ((SECONDS < 60)); do sleep .1 & wait; done`}})
	if err != nil {
		t.Fatal(err)
	}
	go func() { <-p.done; _ = stdout.Close() }()
	_, _ = said.Read(make([]byte, 1)) // the trap is set
	go p.stop(limits.Timeout, nil)
	rest, _ := io.ReadAll(said)
	if exit, _ := p.Wait(); exit.Limit == nil || exit.Code != 128+int(unix.SIGKILL) || string(rest) != "cleaning\n" {
		t.Errorf("got %+v and %q", exit, rest)
	}
}
