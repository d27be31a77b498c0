//go:build amd64 || arm64

package vfork_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/pid1/vfork"
)

func TestResultsPassBetweenSteps(t *testing.T) {
	dir := t.TempDir()
	var s vfork.Script
	folder := s.Call("open the folder", unix.SYS_OPENAT, unix.AT_FDCWD, dir, unix.O_DIRECTORY)
	from := s.Call("create from", unix.SYS_OPENAT, folder, "from", unix.O_CREAT|unix.O_RDWR, 0o600)
	to := s.Call("create to", unix.SYS_OPENAT, folder, "to", unix.O_CREAT|unix.O_WRONLY, 0o600)
	written := s.Call("write", unix.SYS_WRITE, from, "hello", 5)
	// This call reads all six arguments.
	s.Call("copy", unix.SYS_COPY_FILE_RANGE, from, unsafe.Pointer(new(int64)), to, 0, written, 0)
	if err := s.Run(0); err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile(filepath.Join(dir, "to")); string(got) != "hello" {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestFailingStepStopsTheScript(t *testing.T) {
	for name, c := range map[string]struct {
		folder string
		want   unix.Errno
	}{
		"no failure":       {"/", 0},
		"a missing folder": {filepath.Join(t.TempDir(), "missing"), unix.ENOENT},
		"a NUL byte":       {"/\x00x", unix.EINVAL},
	} {
		t.Run(name, func(t *testing.T) {
			after := filepath.Join(t.TempDir(), "after")
			var s vfork.Script
			s.Call("before", unix.SYS_GETPID)
			s.Call("enter", unix.SYS_CHDIR, c.folder)
			s.Call("after", unix.SYS_MKDIRAT, unix.AT_FDCWD, after, 0o700)
			err := s.Run(0)
			if c.want == 0 && err != nil || c.want != 0 && !isFailure(err, "enter", c.want) {
				t.Errorf("got %v, want errno %d", err, c.want)
			}
			if _, err := os.Stat(after); (err == nil) != (c.want == 0) {
				t.Errorf("the next step's folder: %v", err)
			}
		})
	}
}

func TestRefusedForkLeavesNoChild(t *testing.T) {
	var s vfork.Script
	if pid, err := s.Start(unix.CLONE_NEWUSER | unix.CLONE_FS); pid != 0 || !isFailure(err, "fork", unix.EINVAL) {
		t.Errorf("got pid %d and %v", pid, err)
	}
}

func TestExec(t *testing.T) {
	var s vfork.Script
	s.Exec("/bin/sh", []string{"sh", "-c", "exit $(($1 + B))", "sh", "40"}, []string{"B=2"})
	pid, err := s.Start(uintptr(unix.SIGCHLD))
	if err != nil {
		t.Fatal(err)
	}
	child, err := os.FindProcess(pid)
	if err != nil {
		t.Fatal(err)
	}
	if state, err := child.Wait(); err != nil || state.ExitCode() != 42 {
		t.Errorf("got %v and %v", state, err)
	}
}

func isFailure(err error, step string, errno unix.Errno) bool {
	var failure *vfork.Error
	return errors.As(err, &failure) && failure.Step == step && errors.Is(err, errno)
}
