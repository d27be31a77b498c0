package mitten

import (
	"context"
	"io"

	"github.com/mitten/mitten/internal/tools/fs"
	"github.com/mitten/mitten/tool"
)

// Upload writes content, of any size, to a file. It is one call, recorded as
// fs:upload, for which the rules of fs:write_file hold. Rules and approvers
// see the path, the size and the hash, and not the content.
func (s *Session) Upload(ctx context.Context, path string, content io.ReadSeeker, options ...CallOption) tool.Result {
	t, args, err := fs.Upload(path, content)
	if err != nil {
		t.Unavailable = "cannot read the content: " + err.Error()
	}
	return s.transfer(ctx, t, args, options)
}

// Download copies a file to w. It is one call, recorded as fs:download, for
// which the rules of fs:read_file hold. A secret's value is redacted in it.
func (s *Session) Download(ctx context.Context, path string, w io.Writer, options ...CallOption) tool.Result {
	t, args := fs.Download(path, w)
	return s.transfer(ctx, t, args, options)
}

func (s *Session) transfer(ctx context.Context, t tool.Tool, args []byte, options []CallOption) tool.Result {
	result := s.Call(ctx, t.Name, args, append(options, unlisted(t))...)
	if result.Notice != "" {
		s.resumed.Store(true) // no model sees this result, so the next one says it too
	}
	return result
}

// unlisted makes a call use a tool that no model can name. It exists only where the one that it is like does.
func unlisted(t tool.Tool) CallOption {
	return func(c *call) {
		c.find = func(ctx context.Context, name string) (tool.Entry, error) {
			if _, err := c.session.Tool(ctx, t.Like); err != nil {
				return tool.Entry{}, err
			}
			var own tool.Registry
			if err := own.Register(t); err != nil {
				return tool.Entry{}, err
			}
			return own.Lookup(name)
		}
	}
}
