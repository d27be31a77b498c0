package git

import (
	"cmp"
	"fmt"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/tool"
)

type pullInput struct {
	location
	Remote string `json:"remote,omitempty" jsonschema:"A remote's name or a URL. Default: the branch's upstream, or origin."`
	Branch string `json:"branch,omitempty" jsonschema:"The remote's branch. Default: the upstream, or the one with the current branch's name."`
	Rebase *bool  `json:"rebase,omitempty" jsonschema:"Where both sides have new commits: true rebases, false merges. Default: as git is configured, else merge."`
	FFOnly bool   `json:"ff_only,omitempty" jsonschema:"Fail where both sides have new commits."`
}

type pullOutput struct {
	Remote  string `json:"remote"`
	Branch  string `json:"branch"`
	Before  string `json:"before"`
	Head    string `json:"head"`
	Updated bool   `json:"updated"`
	changedFiles
	Conflicts []string `json:"conflicts"`
	Messages  string   `json:"messages,omitempty"`
}

func pull(r *repo, in pullInput) (*pullOutput, error) {
	if err := cmp.Or(checkURL("remote", in.Remote), checkName("branch", in.Branch)); err != nil {
		return nil, err
	}
	before, err := r.position()
	if err != nil {
		return nil, err
	}
	if before.Detached {
		return nil, tool.Errorf(tool.Failed, "HEAD is detached, so there is no branch to pull into").
			WithHint("switch to a branch with git:checkout, or finish the rebase that git:status shows")
	}
	config, err := r.settings()
	if err != nil {
		return nil, err
	}
	remote, err := config.remote(in.Remote, config["branch."+before.Branch+".remote"])
	if err != nil {
		return nil, err
	}
	branch := cmp.Or(in.Branch, config.upstream(before.Branch, remote))

	args := append([]string{"pull", "--quiet", "--no-edit"}, in.strategy(config, before.Branch)...)
	answer, err := r.try(command{args: append(args, "--", remote, "refs/heads/"+branch)})
	if err != nil {
		return nil, err
	}
	out := &pullOutput{Remote: withoutCredentials(remote), Branch: branch, Before: before.Head, changedFiles: changedFiles{Files: []fileStat{}}}
	// Git exits with 0 when only the changes that it stashed are in conflict.
	if out.Conflicts, err = r.conflicts(); err != nil {
		return nil, err
	}
	after, err := r.position()
	out.Head = after.Head
	switch {
	case err != nil:
		return nil, err
	case len(out.Conflicts) > 0 && after.Detached:
		return out, tool.Errorf(tool.Failed, "the rebase stopped at conflicts").WithHint(hintRebase)
	case len(out.Conflicts) > 0:
		return out, tool.Errorf(tool.Failed, "the merge stopped at conflicts").WithHint(hintConflicts)
	case answer.code != 0:
		return nil, r.unreachable(answer, cmp.Or(config["remote."+remote+".url"], remote))
	}
	if out.Updated = out.Head != out.Before; out.Updated && out.Before != "" {
		out.Messages = answer.remarks()
		out.changedFiles, err = r.changedFiles("diff", out.Before, out.Head, "--")
	}
	return out, err
}

// strategy says how to join branches that have diverged. Git refuses to choose by itself.
func (in pullInput) strategy(config settings, branch string) []string {
	switch {
	case in.FFOnly:
		return []string{"--ff-only", "--no-rebase"}
	case in.Rebase != nil:
		// --ff overrides pull.ff=only.
		return []string{fmt.Sprint("--rebase=", *in.Rebase), "--ff"}
	}
	for _, key := range []string{"pull.rebase", "pull.ff", "branch." + branch + ".rebase"} {
		if _, set := config[key]; set {
			return nil
		}
	}
	return []string{"--no-rebase"}
}

func (o *pullOutput) Render() string {
	source := fmt.Sprintf("%s of %s", o.Branch, display.Name(o.Remote))
	switch {
	case len(o.Conflicts) > 0:
		return listed("conflict", o.Conflicts)
	case !o.Updated:
		return fmt.Sprintf("Already up to date with %s\n", source)
	}
	return fmt.Sprintf("Pulled %s; now at %s\n%s%s", source, short(o.Head), o.list(), paragraph(o.Messages))
}
