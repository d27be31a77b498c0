package fs

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/fileops"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

// Locate spells a path that a command will use, as rules want it: cleaned, and
// resolved inside the sandbox. With tree, a folder stands for all that it
// holds, and so does a path that is missing, which may have been one.
func Locate(ctx context.Context, call *scope.Call, name string, tree bool) ([]string, error) {
	if startsAtHome(name) { // No shell expands it.
		name = "./" + name
	}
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

// IsFile reports whether a command would find something other than a folder at a path.
func IsFile(ctx context.Context, call *scope.Call, name string) (bool, error) {
	reply, _, err := send(ctx, call, fileops.Request{Op: fileops.Resolve, Path: name, Anywhere: true}, nil)
	if e, ok := errors.AsType[*tool.Error](err); ok && e.Code != tool.Unavailable {
		return false, nil // what stops this lookup would stop the command's too
	}
	return err == nil && !reply.Missing && !reply.Folder, err
}

// spellings marks a whole tree with a final slash, as [rules.Call] asks.
func spellings(call *scope.Call, name string, resolved fileops.Reply, tree bool) []string {
	both := slices.Compact([]string{hostfs.Anchor(call.Workdir(), name), resolved.Path})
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
	return tool.Intent{Paths: map[string][]string{"path": spellings(call, expandHome(ctx, call, r.Path), reply, tree && reply.Folder)}}, reply, nil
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
	intent, reply, err := locate(ctx, call, fileops.Request{Path: in.Path, Change: true}, false)
	if err == nil {
		intent.Asks, err = asksAbout(ctx, call, []string{reply.Path}, nil)
	}
	return intent, err
}

// asksAbout turns what the broker would refuse into questions, or into an error if no yes could lift it.
func asksAbout(ctx context.Context, call *scope.Call, written, removed []string) (asks []tool.Ask, err error) {
	sb, err := call.Box(ctx)
	if err != nil {
		return nil, err
	}
	var refusals []protect.Refusal
	for act, files := range [][]string{protect.Write: written, protect.Remove: removed} {
		if len(files) > 0 && err == nil {
			var more []protect.Refusal
			more, err = sb.Refusals(call.Trace.Writer(), protect.Act(act), files...)
			refusals = append(refusals, more...)
		}
	}
	var keys []string
	for _, r := range refusals {
		call.Trace.Writer().Tell(r)
		if r.Asker == protect.Nobody {
			if rest, within := strings.CutPrefix(r.Path, call.Place().Path+"/"); within && call.Workdir() != call.Policy.Workspace {
				r.Path = call.Workdir() + "/" + rest
			}
			return nil, denied(r.Path, box.Denial{Kind: r.Kind, Hint: r.Why})
		} else if ask := scope.AskAbout(r); !slices.Contains(keys, r.Key) {
			why, fix, _ := strings.Cut(r.Why, protect.MayAsk)
			ask.Reason, ask.Hint = "it changes "+display.Name(strings.TrimPrefix(r.Path, call.Place().Path+"/"))+", and "+why, fix
			asks, keys = append(asks, ask), append(keys, r.Key)
		}
	}
	call.Clear(keys)
	return asks, err
}

func inspectList(ctx context.Context, call *scope.Call, in listInput) (tool.Intent, error) {
	return inspectPath(ctx, call, fileops.Request{Path: in.Path}, in.Depth > 1)
}

func inspectGrep(ctx context.Context, call *scope.Call, in pathInput) (tool.Intent, error) {
	return inspectPath(ctx, call, fileops.Request{Path: in.Path}, true)
}

// inspectGlob counts any search as one of the whole tree, unless it stays in one folder.
func inspectGlob(ctx context.Context, call *scope.Call, in globInput) (tool.Intent, error) {
	start, rest := in.fromHome().start()
	return inspectPath(ctx, call, fileops.Request{Path: start}, strings.Contains(rest, "**") || strings.Contains(rest, "/"))
}

// fromHome moves a pattern's leading ~ to the path, where it is expanded.
func (in globInput) fromHome() globInput {
	if rest, ok := strings.CutPrefix(in.Pattern, "~/"); ok {
		in.Path, in.Pattern = "~", rest
	}
	return in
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
	files := []string{reply.Path}
	if reply.Folder && in.Recursive {
		reason += " and all that it holds"
		// The run meets any failure again, and the broker judges what this list has no room for.
		tree, _, _ := send(ctx, call, fileops.Request{Op: fileops.Delete, Path: in.Path, Recursive: true, Preview: true, Limit: fileops.MaxLimit}, nil)
		for _, entry := range tree.Entries {
			files = append(files, hostfs.Anchor(strings.TrimSuffix(reply.Path, reply.Name), entry.Name))
		}
	}
	asks, err := asksAbout(ctx, call, nil, files)
	if intent.Asks = asks; !isSessionsOwn(ctx, call, reply.Path) {
		intent.Asks = slices.Insert(asks, 0, tool.Ask{Reason: reason, Hint: "add a rule that allows fs:delete on this path", Undoable: true})
	}
	return intent, err
}

// isSessionsOwn reports whether a canonical path lies in a workspace or a root that Mitten made for the session.
func isSessionsOwn(ctx context.Context, call *scope.Call, file string) bool {
	sb, err := call.Box(ctx)
	if err != nil {
		return false
	}
	if host, shared := sb.OnHost(file); shared {
		return call.Origin.Own && hostfs.Within(host, call.Place().Path)
	}
	v, _ := call.Volume(ctx) // it is open, since the sandbox runs
	return call.Origin.Own || v.HasImage()
}
