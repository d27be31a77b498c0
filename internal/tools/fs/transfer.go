package fs

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io"
	"syscall"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/fileops"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

// transferPart bounds what PID 1 holds of a file at once.
const transferPart = 4 << 20

// seam is longer than any marker or placeholder of a secret.
const seam = 4 << 10

// transfer is the arguments of an upload or a download, and its output.
type transfer struct {
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256,omitempty"`
	// Folder says that the content is a tar archive.
	Folder bool `json:"folder,omitempty"`
	// Private says that an upload went to a place that only the sandbox sees.
	Private bool `json:"private,omitempty"`
}

// Upload returns a tool for one call, which writes content, and that call's
// arguments. They hold the content's hash, so an approval covers no other.
func Upload(path string, content io.ReadSeeker) (tool.Tool, json.RawMessage, error) {
	hash := sha256.New()
	size, err := io.Copy(hash, content)
	if err == nil {
		_, err = content.Seek(-size, io.SeekCurrent)
	}
	in := transfer{Path: path, Size: size, SHA256: hex.EncodeToString(hash.Sum(nil))}
	t, args := programTool("fs:upload", "fs:write_file", in, inspectChange, func(ctx context.Context, call *scope.Call, _ pathInput) (transfer, error) {
		return upload(ctx, call, fileops.Request{Op: fileops.Write, Path: path, Raw: true}, in, content)
	})
	return t, args, err
}

// Download returns a tool for one call, which copies a file to w, and that call's arguments.
func Download(path string, w io.Writer) (tool.Tool, json.RawMessage) {
	return programTool("fs:download", "fs:read_file", pathInput{path}, inspectRead, func(ctx context.Context, call *scope.Call, _ pathInput) (transfer, error) {
		return download(ctx, call, fileops.Request{Path: path}, w)
	})
}

// programTool makes a tool that no model can name, and the arguments of its one call.
func programTool[Out any](
	name, like string, in any, inspect func(context.Context, *scope.Call, pathInput) (tool.Intent, error), do func(context.Context, *scope.Call, pathInput) (Out, error),
) (tool.Tool, json.RawMessage) {
	args, _ := json.Marshal(in) // plain data always encodes
	return tool.Tool{
		Name: name, Like: like, Description: "Work on files for a program.", ReadOnly: like != "fs:write_file", OwnTimeout: true, OwnOutputLimit: true,
		Parameters: schema(nonEmpty(pathParam("The file")), number("size", 0, "Its size in bytes."), text("sha256", "Its hash."), flag("folder", "It is a folder."), text("to", "Its new path."),
			number("depth", 0, "How many levels."), flag("recursive", "With all beneath it.")),
		Inspect: func(ctx context.Context, args json.RawMessage) (tool.Intent, error) {
			intent, err := typed(inspect)(ctx, args)
			intent.LikeArguments = args
			return intent, err
		},
		Run: run(do),
	}, args
}

func checkSize(call *scope.Call, name string, size int64) error {
	if limit := call.Policy.Limits.FileSize; limit > 0 && size > int64(limit) {
		failure := tool.Errorf(tool.LimitExceeded, "%s has %d bytes, and the limit is %s", display.Name(name), size, limit).WithHint("raise policy.limits.file_size")
		failure.Errno = syscall.EFBIG
		return failure
	}
	return nil
}

// upload makes the write r, in parts. It holds the content to the hash in in, if there is one.
func upload(ctx context.Context, call *scope.Call, r fileops.Request, in transfer, content io.Reader) (_ transfer, err error) {
	if err := checkSize(call, r.Path, in.Size); err != nil {
		return in, err
	}
	if in.Size > transferPart {
		r.Upload = rand.Text()
		defer func() {
			if err != nil {
				// If this fails the sandbox has ended, and the parts have gone with it.
				_, _, _ = send(context.WithoutCancel(ctx), call, fileops.Request{Op: fileops.Abandon, Upload: r.Upload}, nil)
			}
		}()
	}
	hash, part := sha256.New(), make([]byte, min(in.Size, transferPart))
	var tail []byte
	for ; ; r.Offset += transferPart {
		part = part[:min(in.Size-r.Offset, transferPart)]
		if _, err := io.ReadFull(content, part); err != nil {
			return in, err
		}
		hash.Write(part)
		if r.More = r.Offset+int64(len(part)) < in.Size; !r.More && in.SHA256 != "" && hex.EncodeToString(hash.Sum(nil)) != in.SHA256 {
			return in, tool.Errorf(tool.Failed, "the content changed during the upload; nothing was written")
		}
		// send checks each part, but a marker may lie across two.
		if err := call.CheckContent(ctx, append(tail, part[:min(len(part), seam)]...)); err != nil {
			return in, err
		}
		tail = bytes.Clone(part[max(len(part)-seam, 0):])
		if reply, _, err := send(ctx, call, r, part); err != nil || !r.More {
			in.Path, in.Private = reply.Name, reply.Private
			return in, err
		}
	}
}

func download(ctx context.Context, call *scope.Call, r fileops.Request, w io.Writer) (transfer, error) {
	r.Op, r.Raw, r.Limit = fileops.Read, true, transferPart/4
	hash := sha256.New()
	redacted := call.Redactor().Writer(io.MultiWriter(w, hash))
	out := transfer{Path: r.Path}
	var version string
	for {
		reply, part, err := send(ctx, call, r, nil)
		if err != nil {
			return out, err
		}
		if r.Offset > 0 && (reply.Version != version || len(part) == 0) {
			return out, tool.Errorf(tool.Failed, "%s changed while it was being read", display.Name(r.Path)).WithHint("try again when nothing writes to it")
		}
		if _, err := redacted.Write(part); err != nil {
			return out, err
		}
		out.Size, version, r.Offset = reply.Size, reply.Version, r.Offset+int64(len(part))
		if !reply.Truncated || len(part) == 0 {
			err := redacted.Close()
			out.SHA256 = hex.EncodeToString(hash.Sum(nil))
			return out, err
		}
	}
}
