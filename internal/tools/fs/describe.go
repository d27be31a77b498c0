package fs

import (
	"context"
	"encoding/json"
	"errors"
	"path"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/fileops"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

// An Entry is an [Info] with its place and its owner.
type Entry struct {
	Info
	// Path is absolute, and keeps the links of the path that was given.
	Path string `json:"path"`
	// Owner and Group are empty where the sandbox has one user, whose file it is.
	Owner string `json:"owner,omitempty"`
	Group string `json:"group,omitempty"`
	// Target is the kind of what a link leads to. It is empty if that is missing or out of reach.
	Target string `json:"target,omitempty"`
}

// Described is the output of [Describe].
type Described struct {
	Entries []Entry `json:"entries"`
}

func entryOf(file string, n fileops.Node) Entry {
	e := Entry{Info: infoOf(n), Path: file, Owner: n.Owner, Group: n.Group}
	if e.Name = path.Base(file); n.Target != 0 {
		e.Target = infoOf(fileops.Node{Mode: n.Target}).Kind
	}
	return e
}

type treeInput struct {
	Path      string `json:"path"`
	Depth     int    `json:"depth,omitempty"`
	Recursive bool   `json:"recursive,omitempty"`
}

// Describe is [Stat] for a depth of 0, and else [List] for so many levels, a folder before its content. It gives entries.
func Describe(name string, depth int) (tool.Tool, json.RawMessage) {
	inspect := func(ctx context.Context, call *scope.Call, _ pathInput) (tool.Intent, error) {
		return inspectPath(ctx, call, fileops.Request{Path: name, NoFollow: depth == 0, Looks: true}, depth > 1)
	}
	recorded := "fs:list"
	if depth == 0 {
		recorded = "fs:stat"
	}
	return programTool(recorded, "fs:list_dir", treeInput{Path: name, Depth: depth}, inspect, func(ctx context.Context, call *scope.Call, _ pathInput) (out Described, _ error) {
		shown := hostfs.Anchor(call.Workdir(), expandHome(ctx, call, name))
		if depth > 0 {
			err := out.walk(ctx, call, fileops.Request{Path: name}, shown, depth)
			return out, err
		}
		reply, _, err := send(ctx, call, fileops.Request{Op: fileops.Stat, Path: name, Detailed: true, Limit: transferPart}, nil)
		if err != nil {
			return out, err
		} else if len(reply.Nodes) != 1 {
			return out, errMalformed
		}
		return Described{[]Entry{entryOf(shown, reply.Nodes[0])}}, nil
	})
}

// walk follows no link, and enters no folder that the policy keeps from the file tools.
func (d *Described) walk(ctx context.Context, call *scope.Call, r fileops.Request, shown string, depth int) error {
	r.Detailed = true
	return browse(ctx, call, r, func(folder string, n fileops.Node, _ []byte) error {
		e := entryOf(path.Join(shown, string(n.Name)), n)
		if d.Entries = append(d.Entries, e); len(d.Entries) > maxEntries {
			return tool.Errorf(tool.LimitExceeded, "the listing passed %d entries at %s", maxEntries, display.Name(shown)).WithHint("list fewer levels")
		}
		if e.Kind != "folder" || depth == 1 {
			return nil
		}
		inner := path.Join(folder, string(n.Name))
		err := d.walk(ctx, call, fileops.Request{Path: inner, Expect: string([]rune(inner))}, e.Path, depth-1)
		if failure, ok := errors.AsType[*tool.Error](err); ok && (failure.Code == tool.Denied || failure.Code == tool.NotFound) {
			return nil
		}
		return err
	})
}
