//go:build amd64 || arm64

package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/launch"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/owners"
	"github.com/mitten/mitten/internal/pid1"
	"github.com/mitten/mitten/internal/pid1/vfork"
)

const (
	maxFolders = 250 // one message carries their descriptors
	maxAnswer  = 64 << 20
)

// supervise starts a worker, and returns its reply.
func supervise(ctx context.Context, name string, o order) ([]byte, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	var child launch.Child
	var err error
	if o.OnHost {
		child, err = launch.OnHost(name+onHost, func(*vfork.Script) {})
	} else {
		child, err = launch.InNamespaces(name, fileCapabilities...)
	}
	if err != nil {
		return nil, fmt.Errorf("start a worker: %w", err)
	}
	control, stderr := os.NewFile(uintptr(child.Socket), "worker"), os.NewFile(uintptr(child.Stderr), "worker")
	defer control.Close()
	defer stderr.Close()
	defer unix.Close(child.PidFD)

	if !o.OnHost {
		ids := owners.Find()
		// Only a root with a range of ids has a worker that is someone else.
		o.Become, err = os.Geteuid() == 0 && ids.Real(), ids.Apply(child.PID)
	}
	var in, out *os.File
	if err == nil {
		in, out, err = send(control, o)
	}
	defer in.Close()
	var a answer
	var writing sync.WaitGroup
	if err == nil {
		a, err = await(ctx, control, o.View, in, out, &writing)
	}
	_ = unix.Kill(child.PID, unix.SIGKILL) // the pid is ours until it is reaped
	vfork.Reap(child.PID)
	out.Close()
	writing.Wait() // the caller's writer may be of no use once this returns, as a handler's is
	switch {
	case errors.Is(err, errNoAnswer):
		said, _ := io.ReadAll(io.LimitReader(stderr, 4096))
		first, _, _ := strings.Cut(string(said), "\n")
		return nil, fmt.Errorf("%w: %s", err, cmp.Or(display.Line(first, 200), "it was killed"))
	case err != nil:
		return nil, err
	case a.Failure != nil:
		a.Failure.Text = display.Line(a.Failure.Text, 1000) // it may quote hostile names
		return nil, a.Failure
	}
	return a.Reply, nil
}

// send passes the worker its two streams, any folders that it could not reach by path, and the order.
func send(control *os.File, o order) (in, out *os.File, err error) {
	if len(o.Folders) > maxFolders {
		return nil, nil, fmt.Errorf("a worker takes at most %d folders", maxFolders)
	}
	var theirs []int
	defer func() { wire.CloseAll(theirs) }()
	var ours [2]*os.File
	for i := range ours {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return ours[0], ours[1], err
		}
		_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, 1<<20) // a small pipe is only slower
		_ = unix.SetNonblock(ends[1-i], true)                            // so that closing it ends a read or write
		theirs, ours[i] = append(theirs, ends[i]), os.NewFile(uintptr(ends[1-i]), "worker")
	}
	in, out = ours[0], ours[1]
	o.Folders = slices.Clone(o.Folders)
	for i := range o.Folders {
		path := hostfs.Real(o.Folders[i].Path)
		o.Folders[i].Path = path
		if o.Become {
			tree, err := pid1.CopyTree(path)
			if err != nil {
				return in, out, &os.PathError{Op: "open", Path: path, Err: err}
			}
			theirs = append(theirs, tree)
			if err := lendOwn(o.Folders[i], tree); err != nil {
				return in, out, err
			}
		}
	}
	socket, err := control.SyscallConn()
	if err != nil {
		return in, out, err
	}
	_ = socket.Control(func(fd uintptr) {
		err = unix.Sendmsg(int(fd), []byte{0}, unix.UnixRights(theirs...), nil, unix.MSG_NOSIGNAL)
	})
	if err == nil {
		err = json.NewEncoder(control).Encode(o)
	}
	return in, out, err
}

func lendOwn(folder Folder, tree int) error {
	if !folder.Own {
		return nil
	}
	users, err := owners.Namespace()
	if err == nil {
		err = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(users)})
	}
	if err != nil {
		return &os.PathError{Op: "map the owner of", Path: folder.Path, Err: err}
	}
	return nil
}

var errNoAnswer = errors.New("the worker ended without an answer")

// await copies both streams until the worker has answered. Once ctx is done it waits for neither.
func await(ctx context.Context, control *os.File, view View, in, out *os.File, writing *sync.WaitGroup) (answer, error) {
	var a answer
	var lost error
	results := make(chan error, 3)
	go func() {
		var err error
		if view.In != nil {
			_, err = io.Copy(inputPipe{in}, view.In)
		}
		if err == nil { // otherwise the job must not take it for the end
			in.Close()
		}
		results <- err
	}()
	writing.Go(func() {
		_, err := io.Copy(cmp.Or(view.Out, io.Discard), out)
		results <- err
	})
	go func() {
		if json.NewDecoder(io.LimitReader(control, maxAnswer)).Decode(&a) != nil {
			lost = errNoAnswer
		}
		results <- nil
	}()
	for range cap(results) {
		select {
		case err := <-results:
			if err != nil && !errors.Is(err, errHangup) {
				return answer{}, err
			}
		case <-ctx.Done():
			return answer{}, context.Cause(ctx)
		}
	}
	return a, lost
}

var errHangup = errors.New("the worker reads no more")

// inputPipe tells a worker that has stopped reading, whose answer says why, from a source that has failed.
type inputPipe struct{ pipe *os.File }

func (w inputPipe) Write(data []byte) (int, error) {
	n, err := w.pipe.Write(data)
	if err != nil {
		err = errHangup
	}
	return n, err
}
