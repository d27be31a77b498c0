package fs

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/fileops"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

// Locate spells a path that a command will use, as rules want it: cleaned, and
// resolved inside the sandbox. With tree, a folder stands for all that it
// holds, and so does a path that is missing, which may have been one.
func Locate(ctx context.Context, call *scope.Call, name string, tree bool) ([]string, error) {
	names := []string{name}
	if slices.Contains(strings.Split(name, "/"), "..") {
		// After a link, ".." leads elsewhere for a program that cleans the path first.
		names = append(names, path.Clean(name))
	}
	var all []string
	for _, name := range names {
		reply, _, err := send(ctx, call, fileops.Request{Op: fileops.Resolve, Path: name, Anywhere: true}, nil)
		if err != nil {
			return nil, err
		}
		all = append(all, spellings(call, name, reply, tree && (reply.Folder || reply.Missing))...)
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}

// spellings marks a whole tree with a final slash, as [rules.Call] asks.
func spellings(call *scope.Call, name string, resolved fileops.Reply, tree bool) []string {
	both := slices.Compact([]string{hostfs.Anchor(call.Policy.Workspace, name), resolved.Path})
	for i := range both {
		if tree && both[i] != "/" {
			both[i] += "/"
		}
	}
	return both
}

// locate resolves the path of a file tool, and holds the call to the result.
func locate(ctx context.Context, call *scope.Call, r fileops.Request, tree bool) (tool.Intent, fileops.Reply, error) {
	r.Op = fileops.Resolve
	reply, _, err := send(ctx, call, r, nil)
	if err != nil {
		return tool.Intent{}, reply, err
	}
	call.Pin(r.Path, reply.Path)
	return tool.Intent{Paths: map[string][]string{"path": spellings(call, r.Path, reply, tree && reply.Folder)}}, reply, nil
}

// inspectPath is the whole Inspect of a tool that never asks by itself.
func inspectPath(ctx context.Context, call *scope.Call, r fileops.Request, tree bool) (tool.Intent, error) {
	if !call.JudgesPaths {
		return tool.Intent{}, nil
	}
	intent, _, err := locate(ctx, call, r, tree)
	return intent, err
}

type pathInput struct {
	Path string `json:"path"`
}

func inspectRead(ctx context.Context, call *scope.Call, in pathInput) (tool.Intent, error) {
	return inspectPath(ctx, call, fileops.Request{Path: in.Path}, false)
}

func inspectChange(ctx context.Context, call *scope.Call, in pathInput) (tool.Intent, error) {
	return inspectPath(ctx, call, fileops.Request{Path: in.Path, Change: true}, false)
}

func inspectList(ctx context.Context, call *scope.Call, in listInput) (tool.Intent, error) {
	return inspectPath(ctx, call, fileops.Request{Path: in.Path}, in.Depth > 1)
}

func inspectGrep(ctx context.Context, call *scope.Call, in pathInput) (tool.Intent, error) {
	return inspectPath(ctx, call, fileops.Request{Path: in.Path}, true)
}

// inspectGlob counts any search as one of the whole tree, unless it stays in one folder.
func inspectGlob(ctx context.Context, call *scope.Call, in globInput) (tool.Intent, error) {
	start, rest := in.start()
	return inspectPath(ctx, call, fileops.Request{Path: start}, strings.Contains(rest, "**") || strings.Contains(rest, "/"))
}

// start is the folder where a search begins, which the pattern's literal start can move anywhere.
func (in globInput) start() (folder, pattern string) {
	folder, pattern = doublestar.SplitPattern(strings.TrimRight(in.Pattern, "/"))
	if folder == "." {
		folder = in.Path
	} else if !path.IsAbs(folder) && in.Path != "" {
		folder = in.Path + "/" + folder
	}
	return folder, pattern
}

// inspectDelete always resolves the path, so that a person is told what would
// really go, and is not asked about a path outside the grants.
func inspectDelete(ctx context.Context, call *scope.Call, in deleteInput) (tool.Intent, error) {
	intent, reply, err := locate(ctx, call, fileops.Request{Path: in.Path, NoFollow: true}, in.Recursive)
	if err != nil {
		return tool.Intent{}, err
	}
	reason := "it deletes " + display.Name(reply.Name)
	if reply.Folder && in.Recursive {
		reason += " and all that it holds"
	}
	intent.Asks = []tool.Ask{{Reason: reason, Hint: "add a rule that allows fs:delete on this path"}}
	return intent, nil
}
