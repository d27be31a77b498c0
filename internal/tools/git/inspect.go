package git

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/fs"
	"github.com/mitten/mitten/tool"
)

// inspectRepo tells the rules where repo leads.
func inspectRepo(ctx context.Context, call *scope.Call, in location) (tool.Intent, error) {
	if !call.JudgesPaths {
		return tool.Intent{}, nil
	}
	found, err := fs.Locate(ctx, call, in.Repo, false)
	return tool.Intent{Paths: map[string][]string{"repo": found}}, err
}

type selection struct {
	location
	Paths []string `json:"paths"`
}

// selective gives its Inspect to a tool that takes paths.
func selective(t tool.Tool) tool.Tool {
	t.Inspect = tool.Inspector(scope.Handler(inspectSelection))
	return t
}

// inspectSelection adds paths, which start at the top of the repository. With none, a call covers all of it.
func inspectSelection(ctx context.Context, call *scope.Call, in selection) (tool.Intent, error) {
	intent, err := inspectRepo(ctx, call, in.location)
	if err != nil || intent.Paths == nil {
		return intent, err
	}
	if len(in.Paths) == 0 {
		in.Paths = []string{"."}
	}
	specs, err := pathspecs(in.Paths)
	if err != nil {
		return intent, err
	}
	r, err := open(ctx, call, in.Repo)
	if err != nil {
		return intent, err
	}
	// A bare repository has no top, and outside any the call fails by itself.
	top, _ := r.query("rev-parse", "--show-toplevel")
	top = cmp.Or(top, hostfs.Anchor(r.workspace, in.Repo))
	// The pathspecs hold the names as git will get them, each after its ":(magic)".
	for _, spec := range specs[1:] {
		_, name, _ := strings.Cut(spec, ")")
		found, err := fs.Locate(ctx, call, hostfs.Anchor(top, name), true)
		if err != nil {
			return intent, err
		}
		intent.Paths["paths"] = append(intent.Paths["paths"], found...)
	}
	return intent, nil
}

func inspectClone(ctx context.Context, call *scope.Call, in cloneInput) (tool.Intent, error) {
	if !call.JudgesPaths {
		return tool.Intent{}, nil
	}
	found, err := fs.Locate(ctx, call, cmp.Or(in.Path, folderFor(in.URL)), true)
	return tool.Intent{Paths: map[string][]string{"path": found}}, err
}

// previewPush lists the commits that would leave, and ties an approval to the newest.
func previewPush(ctx context.Context, call *scope.Call, args json.RawMessage) (tool.Preview, error) {
	var in pushInput
	if err := json.Unmarshal(args, &in); err != nil {
		return tool.Preview{}, invalid("%v", err)
	}
	r, err := open(ctx, call, in.Repo)
	if err != nil {
		return tool.Preview{}, err
	}
	d, err := r.delivery(in)
	if err != nil {
		// The reason for asking already says why it would fail.
		return tool.Preview{Basis: "nothing to push"}, ctx.Err()
	}
	answer, err := r.git("log", "-z", "--format=%h %<(100,trunc)%s", d.hash, "--not", "--remotes="+d.remote, "--")
	preview := tool.Preview{Basis: fmt.Sprintf("%s %q %q", d.hash, d.target, withoutCredentials(d.url))}
	var text strings.Builder
	for _, commit := range answer.records() {
		text.WriteString(display.Name(strings.TrimSpace(commit)) + "\n")
	}
	if answer.truncated {
		text.WriteString("[and all their ancestors that the remote lacks, too many to list]\n")
	}
	preview.Text = text.String()
	return preview, err
}
