// Package worker runs jobs on hostile trees, and on the files of an image's other users.
//
// A worker is this program, started again in fresh namespaces as the root of [owners.Find]. It sees only the folders
// that it is given, has no network, runs no program, and ends with its parent or its context. It may read, change and
// hand over any file of the image's users, whatever its mode.
//
//	var count = worker.Define("count", func(dir string, _ io.Reader, _ io.Writer) (int, error) { … })
//
//	n, err := count.Run(ctx, worker.View{Folders: []worker.Folder{{Path: dir, At: "/tree"}}}, "/tree")
package worker

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"strconv"
	"syscall"

	"github.com/mitten/mitten/internal/hostfs"
)

// A View is all that a job can reach.
type View struct {
	Folders []Folder
	// Root, if set, takes the place of the folders once it is mounted.
	Root *Overlay
	// OnHost, which [OwnFolders] sets, confines the job by Landlock in place of namespaces.
	OnHost bool
	// In is read to its end unless the job fails, and an error of In or Out fails the job. Either may be nil.
	// Run waits for a write to Out. When it fails or is cancelled, it waits for no read of In, and one may follow.
	In  io.Reader `json:"-"`
	Out io.Writer `json:"-"`
}

// OwnFolders returns a view of folders that this process's user owns, and where the job finds each. Given Landlock it
// needs no namespaces, as a restricted pod has none. The job may then have only an owner's rights.
func OwnFolders(writable bool, dirs ...string) (view View, at []string) {
	view.OnHost = hasLandlock()
	for i, dir := range dirs {
		folder := Folder{Path: dir, At: "/" + strconv.Itoa(i), Writable: writable, Own: true}
		if view.OnHost {
			folder.At = hostfs.Real(dir)
		}
		view.Folders, at = append(view.Folders, folder), append(at, folder.At)
	}
	return view, at
}

// onHost ends the name of a worker that is no first process.
const onHost = " on the host"

// A Folder of the host appears at At, which is a slash and one name. Where Mitten is root, the worker is not:
// it can use the folder only as far as its owner and mode let the image's root.
type Folder struct {
	Path, At string
	Writable bool
	// Own shows the files of this process's own user as those of the image's root, also where Mitten is root.
	Own bool
}

// An Overlay has its folders in Dir, which is the At of a Folder, and names them from there.
type Overlay struct {
	Dir string
	// Lower goes from the bottom up, and may be empty.
	Lower []string
	// Without Upper and Work it is read-only. Nothing written to it is synced, and Work serves only once.
	Upper, Work string
}

// A Job is work that a worker can do. Its request and reply travel as JSON.
type Job[Request, Reply any] struct{ name string }

// Define names a job. Call it to initialise a package variable: in that job's worker it does the work and
// never returns, so run cannot rely on its own package's init functions.
func Define[Request, Reply any](name string, run func(request Request, in io.Reader, out io.Writer) (Reply, error)) Job[Request, Reply] {
	name = "mitten-worker " + name
	if len(os.Args) == 1 && (os.Args[0] == name && os.Getpid() == 1 || os.Args[0] == name+onHost) {
		serve(func(text []byte, in io.Reader, out io.Writer) (any, error) {
			var request Request
			if err := json.Unmarshal(text, &request); err != nil {
				return nil, err
			}
			return run(request, in, out)
		})
	}
	return Job[Request, Reply]{name}
}

// Run does the job in a new worker, which has ended by the time it returns. An error keeps its text and its errno.
func (j Job[Request, Reply]) Run(ctx context.Context, view View, request Request) (reply Reply, err error) {
	text, err := json.Marshal(request)
	if err == nil {
		text, err = supervise(ctx, j.name, order{View: view, Request: text})
	}
	if err == nil {
		err = json.Unmarshal(text, &reply)
	}
	return reply, err
}

type handler func(request []byte, in io.Reader, out io.Writer) (any, error)

type order struct {
	View
	Request json.RawMessage
	// Become says that the worker starts as the host's root, and must leave it.
	Become bool
}

type answer struct {
	Reply   json.RawMessage
	Failure *failure
}

type failure struct {
	Text  string
	Errno syscall.Errno
}

func (f *failure) Error() string { return f.Text }

func (f *failure) Unwrap() error {
	if f.Errno == 0 {
		return nil
	}
	return f.Errno
}
