package session

import (
	"context"
	"io"
	iofs "io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/mitten/mitten/internal/tools/fs"
	"github.com/mitten/mitten/internal/tools/shell"
	"github.com/mitten/mitten/tool"
)

// What the calls of a program take, and what their outputs decode to.
type (
	Command  = shell.Exec
	Exited   = shell.Exited
	FileInfo = fs.Info
	Listing  = fs.Listing
	Packed   = fs.Packed

	Background   = shell.Background
	Process      = shell.Process
	TerminalSize = shell.Size
	FileEntry    = fs.Entry
	Described    = fs.Described
	Watcher      = fs.Watcher
	FileEvent    = fs.Event
)

// Exec runs a program, as one call.
func (s *Session) Exec(ctx context.Context, e Command, o CallOptions) tool.Result {
	t, args := s.runtime.allowlist().ExecTool(e, len(s.runtime.options.Guardrails) > 0)
	return s.transfer(ctx, t, args, o)
}

// Background runs a program as one call, which lasts until the program or ctx ends. Once
// it has started, it counts among the session's processes and no longer among a server's calls.
func (s *Session) Background(ctx context.Context, b Background, o CallOptions) tool.Result {
	if b.ExceedsShell(s.scope.Policy) {
		o.also = "process:start"
	}
	t, args := s.runtime.allowlist().BackgroundTool(b, o.Account)
	return s.transfer(ctx, t, args, o)
}

// Input sends bytes to a process, and with end closes its input, as one call.
func (s *Session) Input(ctx context.Context, p *Process, data []byte, end bool, o CallOptions) tool.Result {
	t, args := p.InputTool(data, end)
	return s.transfer(ctx, t, args, o)
}

// Describe gives a file, or with a depth what lies in a folder, with owners, as one call.
func (s *Session) Describe(ctx context.Context, path string, depth int, o CallOptions) tool.Result {
	t, args := fs.Describe(path, depth)
	return s.transfer(ctx, t, args, o)
}

// Watch watches a folder as one call, which lasts until ctx ends or the watch fails.
func (s *Session) Watch(ctx context.Context, path string, recursive bool, started func(*Watcher), o CallOptions) tool.Result {
	t, args := fs.Watch(path, recursive, started)
	return s.transfer(ctx, t, args, o)
}

// Spool returns a file with no name, in which an upload can gather.
func (s *Session) Spool() (*os.File, error) {
	if _, err := s.runtime.state(); err != nil { // which makes the folder
		return nil, err
	}
	state := s.scope.State()
	spool, err := os.CreateTemp(state, "upload-")
	// It then goes with its descriptor. No spool needs its name, and a process that was killed here has left one.
	names, _ := iofs.Glob(os.DirFS(state), "upload-*") // the pattern is valid
	for _, name := range names {
		_ = os.Remove(filepath.Join(state, name))
	}
	return spool, err
}

// Upload writes content to a file, as one call.
func (s *Session) Upload(ctx context.Context, path string, content io.Reader, o CallOptions) tool.Result {
	t, args, done, err := s.uploadTool(path, content)
	defer done()
	if err != nil {
		t, args, _ = fs.Upload(path, strings.NewReader(""))
		t.Unavailable = "cannot read the content: " + err.Error()
	}
	return s.transfer(ctx, t, args, o)
}

// uploadTool gathers content that can be read only once, since its hash is judged before it is written.
func (s *Session) uploadTool(path string, content io.Reader) (t tool.Tool, args []byte, done func(), err error) {
	done = func() {}
	seeker, seeks := content.(io.ReadSeeker)
	if seeks {
		_, err = seeker.Seek(0, io.SeekCurrent) // a pipe has the method too
	}
	if !seeks || err != nil {
		spool, err := s.Spool()
		if err != nil {
			return t, nil, done, err
		}
		done = func() { _ = spool.Close() }
		size, err := io.Copy(spool, content)
		if err != nil {
			return t, nil, done, err
		}
		seeker = io.NewSectionReader(spool, 0, size)
	}
	t, args, err = fs.Upload(path, seeker)
	return t, args, done, err
}

// UploadFolder unpacks a tar archive in a folder, as one call.
func (s *Session) UploadFolder(ctx context.Context, path string, archive *io.SectionReader, o CallOptions) tool.Result {
	t, args := fs.UploadFolder(path, archive)
	return s.transfer(ctx, t, args, o)
}

// DownloadFolder writes a folder to w as a tar archive, as one call.
func (s *Session) DownloadFolder(ctx context.Context, path string, w io.Writer, o CallOptions) tool.Result {
	t, args := fs.DownloadFolder(path, w)
	return s.transfer(ctx, t, args, o)
}

// Stat describes a file, as one call.
func (s *Session) Stat(ctx context.Context, path string, o CallOptions) tool.Result {
	t, args := fs.Stat(path)
	return s.transfer(ctx, t, args, o)
}

// List describes a folder's entries, as one call.
func (s *Session) List(ctx context.Context, path string, o CallOptions) tool.Result {
	t, args := fs.List(path)
	return s.transfer(ctx, t, args, o)
}

// Mkdir makes a folder, as one call.
func (s *Session) Mkdir(ctx context.Context, path string, o CallOptions) tool.Result {
	t, args := fs.Mkdir(path)
	return s.transfer(ctx, t, args, o)
}

// Move renames a file, as one call.
func (s *Session) Move(ctx context.Context, from, to string, o CallOptions) tool.Result {
	t, args := fs.Move(from, to)
	return s.transfer(ctx, t, args, o)
}

// Download copies a file to w, as one call.
func (s *Session) Download(ctx context.Context, path string, w io.Writer, o CallOptions) tool.Result {
	t, args := fs.Download(path, w)
	return s.transfer(ctx, t, args, o)
}

func (s *Session) transfer(ctx context.Context, t tool.Tool, args []byte, o CallOptions) tool.Result {
	o.unlisted = &t
	return s.Call(ctx, t.Name, args, o)
}

// find looks the call's tool up. An unlisted one exists only where the one that it is like does.
func (c *call) find(ctx context.Context, name string) (tool.Entry, error) {
	if err := c.session.recallHosts(ctx); err != nil { // they decide which tools can work
		return tool.Entry{}, err
	}
	if c.unlisted == nil {
		return c.session.Tool(ctx, name)
	}
	for _, like := range []string{c.unlisted.Like, c.also} {
		if like == "" {
			continue
		}
		if _, err := c.session.Tool(ctx, like); err != nil {
			return tool.Entry{}, err
		}
	}
	var own tool.Registry
	if err := own.Register(*c.unlisted); err != nil {
		return tool.Entry{}, err
	}
	return own.Lookup(name)
}
