package fs

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/fileops"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

const (
	// maxNames bounds the bytes of all the names in an archive, which are held while it is judged.
	maxNames = 32 << 20
	// maxBatch bounds the changes in one request to the sandbox.
	maxBatch = 1000
	// maxPath is the longest that Linux takes.
	maxPath = 4095
)

// UploadFolder is [Upload] for a tar archive, which is unpacked in a folder. The archive must not change.
func UploadFolder(folder string, archive *io.SectionReader) (tool.Tool, json.RawMessage) {
	hash := sha256.New()
	_, unreadable := io.Copy(hash, fromStart(archive))
	in := transfer{Path: folder, Size: archive.Size(), SHA256: hex.EncodeToString(hash.Sum(nil)), Folder: true}
	inspect := func(ctx context.Context, call *scope.Call, _ pathInput) (tool.Intent, error) {
		if unreadable != nil {
			return tool.Intent{}, unreadable
		}
		return inspectArchive(ctx, call, folder, archive)
	}
	return programTool("fs:upload", "fs:write_file", in, inspect, func(ctx context.Context, call *scope.Call, _ pathInput) (transfer, error) {
		return in, unpack(ctx, call, call.Pinned(folder), archive)
	})
}

func fromStart(r *io.SectionReader) *io.SectionReader { return io.NewSectionReader(r, 0, r.Size()) }

// members visits an archive's entries, each with a clean name beneath its top.
func members(ctx context.Context, archive *io.SectionReader, visit func(h *tar.Header, content io.Reader) error) error {
	reader, room := tar.NewReader(fromStart(archive)), archive.Size()
	for ctx.Err() == nil {
		h, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return tool.Errorf(tool.InvalidArguments, "the upload is not a whole tar archive: %v", err).WithHint("send it without compression")
		}
		name := display.Name(display.Clip(h.Name, 200))
		h.Name, room = path.Clean(h.Name), room-h.Size
		switch {
		case h.Typeflag == tar.TypeXGlobalHeader, h.Name == "." && h.Typeflag == tar.TypeDir:
			continue
		case len(h.Name) > maxPath || len(h.Linkname) > maxPath:
			return tool.Errorf(tool.InvalidArguments, "the archive holds %s, whose path or target has more than %d bytes", name, maxPath)
		case !filepath.IsLocal(h.Name) || h.Name == ".":
			return tool.Errorf(tool.InvalidArguments, "the archive holds %s, which is not beneath its folder", name)
		case !slices.Contains([]byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink}, h.Typeflag) || room < 0:
			return tool.Errorf(tool.InvalidArguments, "the archive holds %s, which is not a plain file, a folder or a symbolic link", name).
				WithHint("pack hard links and sparse files as plain ones, as with tar --hard-dereference")
		}
		if err := visit(h, reader); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// inspectArchive has each file judged as if it were uploaded by itself.
func inspectArchive(ctx context.Context, call *scope.Call, folder string, archive *io.SectionReader) (tool.Intent, error) {
	top, reply, err := locate(ctx, call, fileops.Request{Path: folder, Change: true}, false)
	if err != nil {
		return top, err
	}
	var files, spelled []string
	count, names := 0, 0
	err = members(ctx, archive, func(h *tar.Header, _ io.Reader) error {
		if count, names = count+1, names+len(reply.Path)+len(h.Name); count > maxEntries || names > maxNames {
			return tool.Errorf(tool.LimitExceeded, "a folder holds at most %d entries, with %d MiB of paths", maxEntries, maxNames>>20).WithHint("upload it in parts")
		}
		for _, spelling := range top.Paths["path"] {
			spelled = append(spelled, path.Join(spelling, h.Name))
		}
		if h.Typeflag != tar.TypeDir {
			files = append(files, path.Join(reply.Path, h.Name))
		}
		return checkSize(call, h.Name, h.Size)
	})
	if err != nil {
		return top, err
	} else if count > 0 {
		top.Paths["path"] = spelled
	}
	top.Asks, err = asksAbout(ctx, call, files, nil)
	return top, err
}

// A batch gathers small changes, since a request to the sandbox costs more than a small file.
type batch struct {
	call     *scope.Call
	requests []fileops.Request
	data     []byte
}

func (b *batch) add(ctx context.Context, r fileops.Request, content io.Reader) error {
	r.RawPath, r.Path = []byte(r.Path), ""
	start := len(b.data)
	b.requests, b.data = append(b.requests, r), append(b.data, make([]byte, r.Size)...)
	if _, err := io.ReadFull(content, b.data[start:]); err != nil {
		return err
	}
	if err := b.call.CheckContent(ctx, b.data[start:]); err != nil {
		return tool.Errorf(tool.InvalidArguments, "%s: %v", display.Name(string(r.RawPath)), err)
	}
	if len(b.requests) < maxBatch && len(b.data) < transferPart {
		return nil
	}
	return b.flush(ctx)
}

func (b *batch) flush(ctx context.Context) error {
	_, _, err := send(ctx, b.call, fileops.Request{Op: fileops.Batch, Batch: b.requests}, b.data)
	b.requests, b.data = b.requests[:0], b.data[:0]
	return err
}

// unpack follows no link beneath top, which is canonical: each change must land at the path that was judged.
func unpack(ctx context.Context, call *scope.Call, top string, archive *io.SectionReader) error {
	b := batch{call: call, requests: []fileops.Request{{Op: fileops.Mkdir, Path: top, Expect: top}}}
	var closed []fileops.Request // folders whose mode would keep out what they are to hold
	err := members(ctx, archive, func(h *tar.Header, content io.Reader) error {
		file, mode := path.Join(top, h.Name), uint32(h.Mode&0o777)
		r := fileops.Request{Path: file, Expect: file, NoFollow: true}
		switch h.Typeflag {
		case tar.TypeDir:
			if r.Op, r.Mode = fileops.Mkdir, syscall.S_IFDIR|mode; mode&0o700 != 0o700 {
				closed = append(closed, r)
			}
			r.Mode |= 0o700
		case tar.TypeSymlink:
			r.Op, r.Link = fileops.Symlink, []byte(h.Linkname)
		default:
			if r.Op, r.Raw, r.Mode = fileops.Write, true, syscall.S_IFREG|mode; h.Size > transferPart {
				if err := b.flush(ctx); err != nil {
					return err
				}
				_, err := upload(ctx, call, r, transfer{Size: h.Size}, content)
				return err
			}
			r.Size = int(h.Size)
		}
		return b.add(ctx, r, content)
	})
	slices.SortFunc(closed, func(a, b fileops.Request) int { return strings.Compare(b.Path, a.Path) }) // the deepest first
	for _, r := range closed {
		if err == nil {
			err = b.add(ctx, r, archive)
		}
	}
	if err != nil {
		return err
	}
	return b.flush(ctx)
}
