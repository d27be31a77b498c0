// Package git provides the git:* tools, which run the real git in the
// session's sandbox and give its answers a structure.
package git

import (
	"context"

	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// Tools returns the git tools.
func Tools() []tool.Tool {
	pushTool := define("git:push", "Send one branch or tag to a remote. A person must approve it. "+
		"The branch needs no upstream, and may be new to the remote.", push)
	pushTool.Inspect, pushTool.Preview = tool.Inspector(scope.Handler(inspectPush)), scope.Handler(previewPush)
	cloneTool := define("git:clone", "Clone a repository into a new folder. "+
		"A secret that is configured for the host is used by itself: put no token in the URL.", clone)
	cloneTool.Inspect = tool.Inspector(scope.Handler(inspectClone))
	pullTool := define("git:pull", "Fetch a remote's branch and bring it into the current one, which needs no upstream.", pull)
	pushTool.Needs, cloneTool.Needs, pullTool.Needs = needsSpawn, needsSpawn, needsSpawn
	return []tool.Tool{
		cloneTool,
		selective(readOnly(define("git:status", "Show the current branch, and the files that are staged, changed, untracked or in conflict.", status))),
		selective(readOnly(define("git:diff", "Show changes as a patch: by default those not yet staged. Untracked files are left out.", diff))),
		selective(readOnly(define("git:log", "List commits, newest first.", log))),
		define("git:checkout", "Switch to a branch, tag or commit, or create a branch. "+
			"A branch that only a remote has becomes a local one. Uncommitted changes are never discarded.", checkout),
		selective(define("git:commit", "Make a commit: of the given paths, of all changes, or by default of what is staged. Hooks run.", commit)),
		pullTool,
		pushTool,
	}
}

// needsSpawn asks for no network, since a remote may be a folder.
func needsSpawn(p policy.Policy) string {
	if p.Spawn {
		return ""
	}
	return "git starts other programs to reach a remote, which the policy forbids: set policy.allow_spawn"
}

// define gives run the repository that its call names.
func define[In interface{ folder() string }, Out tool.Renderer](name, description string, run func(*repo, In) (Out, error)) tool.Tool {
	t := tool.New(name, description, scope.Handler(func(ctx context.Context, call *scope.Call, in In) (out Out, _ error) {
		r, err := open(ctx, call, in.folder())
		if err != nil {
			return out, err
		}
		return run(r, in)
	}))
	// Each tool shortens its own lists and texts, so that the result keeps its shape.
	t.OwnOutputLimit = true
	t.Inspect = tool.Inspector(scope.Handler(inspectRepo))
	return t
}

func readOnly(t tool.Tool) tool.Tool {
	t.ReadOnly = true
	return t
}

// location is the parameter that all tools but git:clone share.
type location struct {
	Repo string `json:"repo,omitempty" jsonschema:"Default: the workspace."`
}

func (l location) folder() string { return l.Repo }
