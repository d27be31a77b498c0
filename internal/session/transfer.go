package session

import (
	"context"
	"io"

	"github.com/mitten/mitten/internal/tools/fs"
	"github.com/mitten/mitten/tool"
)

// Upload writes content to a file, as one call.
func (s *Session) Upload(ctx context.Context, path string, content io.ReadSeeker, o CallOptions) tool.Result {
	t, args, err := fs.Upload(path, content)
	if err != nil {
		t.Unavailable = "cannot read the content: " + err.Error()
	}
	return s.transfer(ctx, t, args, o)
}

// Download copies a file to w, as one call.
func (s *Session) Download(ctx context.Context, path string, w io.Writer, o CallOptions) tool.Result {
	t, args := fs.Download(path, w)
	return s.transfer(ctx, t, args, o)
}

func (s *Session) transfer(ctx context.Context, t tool.Tool, args []byte, o CallOptions) tool.Result {
	o.unlisted = &t
	result := s.Call(ctx, t.Name, args, o)
	if result.Notice != "" {
		s.resumed.Store(true) // no model sees this result, so the next one says it too
	}
	return result
}

// find looks the call's tool up. An unlisted one exists only where the one that it is like does.
func (c *call) find(ctx context.Context, name string) (tool.Entry, error) {
	if err := c.session.recallHosts(ctx); err != nil { // they decide which tools can work
		return tool.Entry{}, err
	}
	if c.unlisted == nil {
		return c.session.Tool(ctx, name)
	}
	if like := c.unlisted.Like; like != "" {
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
