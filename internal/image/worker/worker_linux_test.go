package worker_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/image/owners"
	"github.com/mitten/mitten/internal/image/worker"
)

var job = worker.Define("test", func(words []string, in io.Reader, out io.Writer) (string, error) {
	switch words[0] {
	case "copy":
		n, err := io.Copy(out, in)
		return fmt.Sprint(n), err
	case "read":
		data, err := os.ReadFile(words[1])
		return string(data), err
	case "write":
		return "", os.WriteFile(words[1], nil, 0)
	case "list":
		names, err := filepath.Glob(words[1])
		return strings.Join(names, " "), err
	case "socket":
		_, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		return "", err
	case "exec":
		return "", syscall.Exec("/missing", nil, nil)
	case "remount":
		return "", unix.Mount("", "/in", "", unix.MS_REMOUNT|unix.MS_BIND, "")
	case "capabilities":
		var data [2]unix.CapUserData
		err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &data[0])
		return fmt.Sprintf("%d %b %b", os.Getuid(), data[0].Permitted, data[1].Permitted), err
	case "hold":
		fd, _ := unix.Open(words[1], unix.O_RDONLY, 0)
		if err := unix.Flock(fd, unix.LOCK_EX); err != nil {
			return "", err
		}
		_, _ = out.Write(make([]byte, 1<<17))
		time.Sleep(time.Hour)
	case "wait":
		_, _ = out.Write(make([]byte, 1<<17))
		_, err := io.Copy(io.Discard, in)
		return "", err
	}
	panic("no such job")
})

func TestAWorkerReachesOnlyItsFolders(t *testing.T) {
	t.Parallel()
	in, out, canary := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "canary")
	ids := owners.Find()
	if err := errors.Join(os.WriteFile(canary, nil, 0o644), os.WriteFile(in+"/a", []byte("text"), 0), os.Symlink(canary, in+"/link"),
		os.Chown(in+"/a", ids.UID, ids.GID), os.Chown(in, ids.UID, ids.GID), os.Chown(out, ids.UID, ids.GID)); err != nil {
		t.Fatal(err)
	}
	view := worker.View{Folders: []worker.Folder{{Path: in, At: "/in"}, {Path: out, At: "/out", Writable: true}}}
	for _, c := range []struct {
		job, reply string
		err        error
	}{
		{"read /in/a", "text", nil},
		{"write /out/b", "", nil},
		{"list /../*", "/in /out", nil},
		{"capabilities", "0 11011 0", nil},
		{"read /in/link", "", unix.ENOENT},
		{"write /in/b", "", unix.EROFS},
		{"socket", "", unix.EPERM},
		{"exec", "", unix.EPERM},
		{"remount", "", unix.EPERM},
	} {
		if reply, err := job.Run(t.Context(), view, strings.Fields(c.job)); reply != c.reply || !errors.Is(err, c.err) {
			t.Errorf("%s: got %q, %v; want %q, %v", c.job, reply, err, c.reply, c.err)
		}
	}
	view.Root = &worker.Overlay{Dir: "/in", Lower: []string{"."}}
	if reply, err := job.Run(t.Context(), view, []string{"list", "/../*"}); reply != "/a /link" || err != nil {
		t.Errorf("in an overlay: got %q, %v", reply, err)
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

func TestStreamsAndTheirEnds(t *testing.T) {
	t.Parallel()
	data := bytes.Repeat([]byte("0123456789"), 1<<19)
	var out bytes.Buffer
	if reply, err := job.Run(t.Context(), worker.View{In: bytes.NewReader(data), Out: &out}, []string{"copy"}); err != nil || reply != fmt.Sprint(len(data)) || !bytes.Equal(out.Bytes(), data) {
		t.Errorf("copied %s bytes and got %d: %v", reply, out.Len(), err)
	}
	broken := errors.New("broken")
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	endless, w := io.Pipe()
	defer w.Close()
	for _, c := range []struct {
		name, job string
		view      worker.View
	}{
		{"input that the job leaves unread", "capabilities", worker.View{In: io.MultiReader(bytes.NewReader(data), iotest.ErrReader(broken))}},
		{"output", "copy", worker.View{In: bytes.NewReader(data), Out: writerFunc(func([]byte) (int, error) { return 0, broken })}},
		{"context", "wait", worker.View{In: endless, Out: writerFunc(func(p []byte) (int, error) { cancel(broken); return len(p), nil })}},
	} {
		if _, err := job.Run(ctx, c.view, []string{c.job}); !errors.Is(err, broken) {
			t.Errorf("with broken %s: %v", c.name, err)
		}
	}
	if _, err := job.Run(t.Context(), worker.View{In: bytes.NewReader(data)}, []string{"crash"}); err == nil || !strings.Contains(err.Error(), "no such job") {
		t.Errorf("after a panic: %v", err)
	}
}

func TestACancelledJobWritesNothingOnceItHasReturned(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	endless, w := io.Pipe()
	defer w.Close()
	var writing atomic.Bool
	_, err := job.Run(ctx, worker.View{In: endless, Out: writerFunc(func(p []byte) (int, error) {
		writing.Store(true)
		defer writing.Store(false)
		cancel()
		time.Sleep(100 * time.Millisecond) // for Run to return, if it would
		return len(p), nil
	})}, []string{"wait"})
	if !errors.Is(err, context.Canceled) || writing.Load() {
		t.Errorf("got %v, and a write runs: %t", err, writing.Load())
	}
}

// A decoder reads 512 bytes first, and may leave the newline after an order for the next reader.
func TestAnOrderMayEndWhereItsReaderDoes(t *testing.T) {
	t.Parallel()
	frame := len(`{"Folders":null,"Root":null,"Request":["copy",""],"Become":true}`)
	for size := 510; size <= 513; size++ {
		if _, err := job.Run(t.Context(), worker.View{}, []string{"copy", strings.Repeat("x", size-frame)}); err != nil {
			t.Errorf("%d bytes: %v", size, err)
		}
	}
}

func TestAWorkerEndsWithItsParent(t *testing.T) {
	t.Parallel()
	if dir := os.Getenv("HELD_FOLDER"); dir != "" {
		_, err := job.Run(t.Context(), worker.View{Folders: []worker.Folder{{Path: dir, At: "/held"}}, Out: os.Stderr}, []string{"hold", "/held"})
		t.Fatal(err)
	}
	dir, parent := t.TempDir(), exec.Command("/proc/self/exe", "-test.run="+t.Name())
	parent.Env = append(os.Environ(), "HELD_FOLDER="+dir)
	out, _ := parent.StderrPipe()
	folder, err := os.Open(dir)
	if err := errors.Join(err, os.Chmod(dir, 0o755), parent.Start()); err != nil {
		t.Fatal(err)
	}
	defer folder.Close()
	_, err = io.ReadFull(out, make([]byte, 1<<17))
	if held := unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil || held == nil {
		t.Errorf("the worker does not have the lock: %v", err)
	}
	_ = parent.Process.Kill()
	_ = parent.Wait()
	for unix.Flock(int(folder.Fd()), unix.LOCK_EX) != nil { // it returns once the worker is gone
	}
}
