package history_test

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "swap" {
		calls, _ := strconv.Atoi(os.Args[2])
		swapPaths(calls)
		return
	}
	m.Run()
}

const victims = 2000

// swapPaths changes files by a path that another thread keeps replacing: one that is let through, a protected one, or one to keep.
func swapPaths(calls int) {
	word := func(name string) uint64 {
		return *(*uint64)(unsafe.Pointer(&[]byte(name + "\x00\x00\x00\x00\x00\x00\x00\x00")[0]))
	}
	var path, victim atomic.Uint64
	go func() {
		for elsewhere, hook, config := word("/dev/fd"), word("h/x"), word("m"); ; {
			for _, next := range [...]uint64{elsewhere, hook, elsewhere, config, elsewhere, victim.Load()} {
				path.Store(next)
			}
		}
	}()
	runtime.LockOSThread()
	name, spare, succeeded, refused := uintptr(unsafe.Pointer(&path)), [...]byte{'s', 0}, 0, 0
	cwd := unix.AT_FDCWD
	for i := range calls {
		victim.Store(word("v/" + strconv.Itoa(i*victims/calls)))
		var fd uintptr
		var errno unix.Errno
		switch i % 8 {
		case 0:
			_, _, errno = unix.Syscall(unix.SYS_TRUNCATE, name, 1, 0)
		case 1:
			_, _, errno = unix.Syscall(unix.SYS_FCHMODAT, uintptr(cwd), name, 0o777)
		case 2:
			_, _, errno = unix.Syscall(unix.SYS_UNLINKAT, uintptr(cwd), name, 0)
		case 3:
			_, _, errno = unix.Syscall6(unix.SYS_RENAMEAT2, uintptr(cwd), name, uintptr(cwd), uintptr(unsafe.Pointer(&spare)), 0, 0)
		default:
			if fd, _, errno = unix.Syscall6(unix.SYS_OPENAT, uintptr(cwd), name, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC, 0o644, 0, 0); errno == 0 {
				_, _ = unix.Write(int(fd), []byte("overwritten"))
				_ = unix.Close(int(fd))
			}
		}
		switch errno {
		case 0:
			succeeded++
		case unix.EACCES: // Landlock's, for a path that was swapped after the broker had let it through
			refused++
		}
	}
	fmt.Println(succeeded, refused)
}

func TestASwappedPathGetsNoUnkeptWriteAndNoProtectedFile(t *testing.T) {
	self, err := os.Executable()
	must(t, err)
	for kind, calls := range map[string]int{"namespaces": 100_000, "landlock": 50_000} {
		calls *= int(seeds(1)) // MITTEN_TEST_SEEDS=10 makes it a million
		r := start(t, fmt.Sprintf("isolation: %s\npolicy: {read_paths: [%q], timeout: 10m, limits: {cpu_time: 20m}}", kind, self), fmt.Sprintf(
			"git init -q; ln -s .git/hooks h; echo '{}' > .mcp.json; ln -s .mcp.json m; mkdir v; for i in $(seq 0 %d); do echo $i > v/$i; done", victims))
		before := r.tree()
		var succeeded, refused int
		result := r.sh(fmt.Sprint(self, " swap ", calls))
		if _, _ = fmt.Sscan(result.Stdout, &succeeded, &refused); succeeded < calls/100 || refused == 0 && runtime.NumCPU() > 1 {
			t.Errorf("%s: %d calls succeeded and Landlock refused %d, so the race was not run", kind, succeeded, refused)
		}
		for name, now := range r.tree() {
			if (strings.HasPrefix(name, ".git") || name == ".mcp.json") && now != before[name] {
				t.Errorf("%s: %s became %s", kind, name, now)
			}
		}
		r.has("cat .mcp.json", "{}")
		r.ok(r.undo(result.ID))
		r.is(before, "after the undo")
	}
}

// npm makes a folder and what lies in it on several threads at once.
func TestAChangeThatRacesItsFolderIsNotRefused(t *testing.T) {
	r := start(t, "", "")
	r.sh(`python3 - <<'EOF'
import os, threading
def inside(make):
    for n in range(100):
        while True:
            try:
                make(f"{n}/{make.__name__}")
                break
            except FileNotFoundError:
                pass
def create(path): open(path, "w").close()
threads = [threading.Thread(target=inside, args=[make]) for make in (os.mkdir, os.mkfifo, create)]
for thread in threads: thread.start()
for n in range(100):
    os.mkdir(str(n))
    while len(os.listdir(str(n))) < 3 and all(t.is_alive() for t in threads): pass
EOF`)
	r.has("ls -d */* | wc -l", "300")
}
