package fs

import (
	"archive/tar"
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"path"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/fileops"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

// maxSkipped bounds the names of what a download leaves out.
const maxSkipped = 1000

// Packed is the output of [DownloadFolder].
type Packed struct {
	// Skipped names what is hidden or blocked, and sockets, pipes and devices.
	Skipped []string `json:"skipped"`
}

// DownloadFolder is [Download] for all that a folder holds, which it writes as a tar archive.
func DownloadFolder(folder string, w io.Writer) (tool.Tool, json.RawMessage) {
	in := struct {
		pathInput
		Folder bool `json:"folder"`
	}{pathInput{folder}, true}
	return programTool("fs:download", "fs:read_file", in, inspectGrep, func(ctx context.Context, call *scope.Call, _ pathInput) (Packed, error) {
		buffered := bufio.NewWriterSize(w, 256<<10)
		p := packer{call: call, to: tar.NewWriter(buffered), Packed: Packed{Skipped: []string{}}}
		if err := p.folder(ctx, fileops.Request{Path: folder}, "", nil); err != nil {
			return Packed{}, err
		}
		return p.Packed, errors.Join(p.to.Close(), buffered.Flush())
	})
}

type packer struct {
	Packed
	call *scope.Call
	to   *tar.Writer
}

// folder packs what r names, as name. Its header waits until the folder is known to be open to the call.
func (p *packer) folder(ctx context.Context, r fileops.Request, name string, header *tar.Header) error {
	begin := func() (err error) {
		if header != nil {
			err, header = p.to.WriteHeader(header), nil
		}
		return err
	}
	r.Raw = true
	top := name == ""
	err := browse(ctx, p.call, r, func(canonical string, n fileops.Node, content []byte) error {
		if !top {
			canonical = r.Path // which, unlike a reply, has bytes that are not UTF-8 as they are
		}
		if err := begin(); err != nil {
			return err
		}
		name := path.Join(name, string(n.Name))
		err := p.entry(ctx, path.Join(canonical, string(n.Name)), name, n, content)
		if e, ok := errors.AsType[*tool.Error](err); ok && e.Code == tool.Denied {
			return p.skip(name)
		}
		return err
	})
	if err != nil {
		return err
	}
	return begin()
}

func (p *packer) skip(name string) error {
	if p.Skipped = append(p.Skipped, name); len(p.Skipped) > maxSkipped {
		return tool.Errorf(tool.LimitExceeded, "the folder holds more than %d entries that cannot be downloaded, such as %s", maxSkipped, display.Name(name))
	}
	return nil
}

// entry fails with Denied only before it has written anything.
func (p *packer) entry(ctx context.Context, file, name string, n fileops.Node, content []byte) error {
	info, redactor := infoOf(n), p.call.Redactor()
	h := &tar.Header{Name: redactor.String(name), Mode: int64(info.Mode), ModTime: info.Modified}
	r := fileops.Request{Path: file, Expect: file}
	switch {
	case len(file) > maxPath:
		return tool.Errorf(tool.LimitExceeded, "the folder holds a path of more than %d bytes", maxPath)
	case info.Kind == "folder":
		h.Typeflag, h.Name = tar.TypeDir, h.Name+"/"
		return p.folder(ctx, r, name, h)
	case info.Kind == "link":
		h.Typeflag, h.Linkname = tar.TypeSymlink, redactor.String(info.Link)
		return p.to.WriteHeader(h)
	case info.Kind != "file":
		return p.skip(name)
	case !n.Sent:
		return p.large(ctx, r, h)
	}
	content = redactor.Bytes(content)
	h.Size = int64(len(content))
	if err := p.to.WriteHeader(h); err != nil {
		return err
	}
	_, err := p.to.Write(content)
	return err
}

// large packs a file that takes requests of its own.
func (p *packer) large(ctx context.Context, r fileops.Request, h *tar.Header) error {
	probe := r
	probe.Op, probe.Raw, probe.Limit = fileops.Read, true, 1
	reply, _, err := send(ctx, p.call, probe, nil)
	if h.Size = reply.Size; err == nil && p.call.Redactor() != nil {
		// The header comes first, and redaction changes the size.
		var size counter
		_, err = download(ctx, p.call, r, &size)
		h.Size = int64(size)
	}
	if err == nil {
		err = p.to.WriteHeader(h)
	}
	if err != nil {
		return err
	}
	if _, err = download(ctx, p.call, r, p.to); err == nil {
		err = p.to.Flush() // which fails if the file has shrunk
	}
	if err != nil {
		return tool.Errorf(tool.Failed, "cannot pack %s, which may have changed meanwhile: %v", display.Name(h.Name), err)
	}
	return nil
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}
