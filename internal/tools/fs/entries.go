package fs

import (
	"bytes"
	"context"
	"encoding/json"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/fileops"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

// maxEntries bounds a listing, and a folder that is uploaded.
const maxEntries = 200_000

// Info describes a file to a program.
type Info struct {
	Name string `json:"name"`
	// Kind is file, folder, link or other.
	Kind string `json:"kind"`
	Size int64  `json:"size"`
	// Mode holds the permission bits.
	Mode     fs.FileMode `json:"mode"`
	Modified time.Time   `json:"modified"`
	// Link is a symbolic link's target.
	Link string `json:"link,omitempty"`
}

// Listing is the output of [List].
type Listing struct {
	Entries []Info `json:"entries"`
}

func infoOf(n fileops.Node) Info {
	info := Info{Name: string(n.Name), Kind: "other", Size: n.Size, Mode: fs.FileMode(n.Mode).Perm(), Modified: time.Unix(0, n.Modified).UTC(), Link: string(n.Link)}
	switch n.Mode & syscall.S_IFMT {
	case syscall.S_IFREG:
		info.Kind = "file"
	case syscall.S_IFDIR:
		info.Kind = "folder"
	case syscall.S_IFLNK:
		info.Kind = "link"
	}
	return info
}

var errMalformed = tool.Errorf(tool.Internal, "the sandbox sent a malformed reply")

// Stat returns a tool for one call, which describes a file or a link, and that call's arguments.
func Stat(path string) (tool.Tool, json.RawMessage) {
	inspect := func(ctx context.Context, call *scope.Call, _ pathInput) (tool.Intent, error) {
		return inspectPath(ctx, call, fileops.Request{Path: path, NoFollow: true, Looks: true}, false)
	}
	return programTool("fs:stat", "fs:list_dir", pathInput{path}, inspect, func(ctx context.Context, call *scope.Call, _ pathInput) (Info, error) {
		reply, _, err := send(ctx, call, fileops.Request{Op: fileops.Stat, Path: path, Limit: transferPart}, nil)
		if err != nil {
			return Info{}, err
		} else if len(reply.Nodes) != 1 {
			return Info{}, errMalformed
		}
		return infoOf(reply.Nodes[0]), nil
	})
}

// List is [Stat] for all that lies directly in a folder.
func List(path string) (tool.Tool, json.RawMessage) {
	return programTool("fs:list", "fs:list_dir", pathInput{path}, inspectRead, func(ctx context.Context, call *scope.Call, _ pathInput) (Listing, error) {
		out := Listing{Entries: []Info{}}
		err := browse(ctx, call, fileops.Request{Path: path}, func(_ string, n fileops.Node, _ []byte) error {
			if out.Entries = append(out.Entries, infoOf(n)); len(out.Entries) > maxEntries {
				return tool.Errorf(tool.LimitExceeded, "%s has more than %d entries", display.Name(path), maxEntries)
			}
			return nil
		})
		return out, err
	})
}

// browse visits the entries of the folder that r names, in order. visit gets that folder's canonical path.
func browse(ctx context.Context, call *scope.Call, r fileops.Request, visit func(folder string, n fileops.Node, content []byte) error) error {
	r.Op, r.Limit = fileops.Browse, transferPart
	for {
		reply, data, err := send(ctx, call, r, nil)
		if err != nil {
			return err
		}
		for _, n := range reply.Nodes {
			// A name becomes part of a path on the client, and PID 1 is not trusted.
			if name := string(n.Name); name <= string(r.After) || name == "." || name == ".." || bytes.ContainsAny(n.Name, "/\x00") || n.Size < 0 || n.Sent && n.Size > int64(len(data)) {
				return errMalformed
			}
			var content []byte
			if r.After = n.Name; n.Sent {
				content, data = data[:n.Size], data[n.Size:]
			}
			if err := visit(reply.Path, n, content); err != nil {
				return err
			}
		}
		if !reply.Truncated || len(reply.Nodes) == 0 {
			return nil
		}
	}
}

// Mkdir returns a tool for one call, which makes a folder and those above it, and that call's arguments.
func Mkdir(path string) (tool.Tool, json.RawMessage) {
	return programTool("fs:mkdir", "fs:write_file", pathInput{path}, inspectChange, func(ctx context.Context, call *scope.Call, _ pathInput) (pathInput, error) {
		reply, _, err := send(ctx, call, fileops.Request{Op: fileops.Mkdir, Path: path}, nil)
		return pathInput{reply.Name}, err
	})
}

type moveInput struct {
	Path string `json:"path"`
	To   string `json:"to"`
}

// Move returns a tool for one call, which renames a file, a link or a folder, and that call's arguments.
func Move(from, to string) (tool.Tool, json.RawMessage) {
	inspect := func(ctx context.Context, call *scope.Call, _ pathInput) (tool.Intent, error) {
		if to == "" {
			return tool.Intent{}, tool.Errorf(tool.InvalidArguments, "the new path is empty")
		}
		intent, source, err := locate(ctx, call, fileops.Request{Path: from, NoFollow: true}, true)
		if err != nil {
			return intent, err
		}
		_, target, err := locate(ctx, call, fileops.Request{Path: to, NoFollow: true}, false)
		if err != nil {
			return intent, err
		}
		intent.Removes = intent.Paths["path"]
		intent.Paths["path"] = slices.Concat(intent.Removes, spellings(call, expandHome(ctx, call, to), target, source.Folder))
		intent.Asks, err = asksAbout(ctx, call, []string{target.Path}, []string{source.Path})
		return intent, err
	}
	return programTool("fs:move", "fs:write_file", moveInput{from, to}, inspect, func(ctx context.Context, call *scope.Call, _ pathInput) (moveInput, error) {
		reply, _, err := send(ctx, call, fileops.Request{Op: fileops.Move, Path: from, To: expandHome(ctx, call, to), ExpectTo: call.Pinned(to)}, nil)
		return moveInput{reply.Name, to}, err
	})
}
