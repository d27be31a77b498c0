package git

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

type pushInput struct {
	location
	Remote       string `json:"remote,omitempty" jsonschema:"A remote's name or a URL. Default: the branch's own remote, or origin."`
	Branch       string `json:"branch,omitempty" jsonschema:"The local branch to send. Default: the current one."`
	RemoteBranch string `json:"remote_branch,omitempty" jsonschema:"Its name on the remote. Default: the same."`
	Tag          string `json:"tag,omitempty" jsonschema:"A tag to send instead of a branch."`
	Force        bool   `json:"force,omitempty" jsonschema:"Replace the remote branch's commits, unless it has moved since it was last fetched."`
}

type pushOutput struct {
	Remote string `json:"remote"`
	Ref    string `json:"ref"`
	Hash   string `json:"hash"`
	// Status is created, updated, forced, up_to_date or rejected.
	Status string `json:"status"`
	// Messages is what hooks and the server printed.
	Messages string `json:"messages,omitempty"`
}

// delivery is a push with its defaults filled in.
type delivery struct {
	remote, url string
	// source and target are full names of refs.
	source, target string
	hash           string
	// untracked names the branch, if it should follow its copy on the remote.
	untracked string
	// lfs says that Git LFS has been at work in the repository.
	lfs bool
}

func (in pushInput) validate() error {
	if in.Tag != "" && (in.Branch != "" || in.RemoteBranch != "" || in.Force) {
		return invalid("tag goes with none of branch, remote_branch and force").WithHint("push the branch in a call of its own")
	}
	return cmp.Or(checkURL("remote", in.Remote), checkName("branch", in.Branch), checkName("remote_branch", in.RemoteBranch), checkName("tag", in.Tag))
}

// inspectPush always asks. A repository that cannot be pushed now may be by the time of the answer.
func inspectPush(ctx context.Context, call *scope.Call, in pushInput) (tool.Intent, error) {
	if err := in.validate(); err != nil {
		return tool.Intent{}, err
	}
	r, err := open(ctx, call, in.Repo)
	var d delivery
	if err == nil {
		d, err = r.delivery(in)
	}
	reason := fmt.Sprintf("push %s (%s) to %s on %s", d.source, short(d.hash), d.target, d.destination())
	if err != nil {
		what := cmp.Or(in.Tag, in.Branch, "the current branch")
		reason = fmt.Sprintf("push %s to %s on %s, which would fail now (%s)", what, cmp.Or(in.RemoteBranch, "the same name"),
			display.Name(withoutCredentials(cmp.Or(in.Remote, "the default remote"))), display.Name(display.Clip(err.Error(), 200)))
	}
	scope := "pushes to " + cmp.Or(d.destination(), "a remote that cannot be found")
	if in.Force {
		reason, scope = "force-"+reason, "force-"+scope
	}
	intent, err := inspectRepo(ctx, call, in.location)
	intent.Asks = []tool.Ask{{Reason: reason, Hint: "add a rule that allows git:push", Scope: scope}}
	return intent, err
}

func (d delivery) destination() string {
	if d.url == d.remote {
		return display.Name(withoutCredentials(d.url))
	}
	return display.Name(withoutCredentials(fmt.Sprintf("%s (%s)", d.remote, display.Clip(d.url, maxName))))
}

func (r *repo) delivery(in pushInput) (d delivery, err error) {
	at, err := r.position()
	if err != nil {
		return d, err
	}
	config, err := r.settings()
	if err != nil {
		return d, err
	}
	branch := cmp.Or(in.Branch, at.Branch)
	followed := config["branch."+branch+".remote"]
	if followed == "." {
		followed = ""
	}
	if d.remote, err = config.remote(in.Remote, config["branch."+branch+".pushremote"], config["remote.pushdefault"], followed); err != nil {
		return d, err
	}
	d.url, d.lfs = d.remote, config["lfs.repositoryformatversion"] != "" && config["filter.lfs.clean"] != ""
	if _, named := config["remote."+d.remote+".url"]; named {
		// Only git knows what pushurl and insteadOf make of the URL.
		urls, err := r.query("remote", "get-url", "--push", "--all", "--", d.remote)
		if err != nil {
			return d, err
		}
		d.url = strings.ReplaceAll(urls, "\n", " and ")
	}

	switch target := cmp.Or(in.RemoteBranch, branch); {
	case in.Tag != "":
		d.source, d.target = "refs/tags/"+in.Tag, "refs/tags/"+in.Tag
	case branch == "" && target == "":
		return d, tool.Errorf(tool.Failed, "HEAD is detached, so there is no branch to push").
			WithHint("make one with git:checkout and create, or set branch or remote_branch")
	case branch == "":
		d.source, d.target = "HEAD", "refs/heads/"+target
	default:
		if in.RemoteBranch == "" && config["push.default"] == "upstream" {
			target = config.upstream(branch, d.remote)
		}
		d.source, d.target = "refs/heads/"+branch, "refs/heads/"+target
		if config["branch."+branch+".merge"] == "" && d.url != d.remote {
			d.untracked = branch
		}
	}
	if d.hash, err = r.resolve(d.source); err == nil && d.hash == "" {
		err = tool.Errorf(tool.NotFound, "%s does not exist, or has no commits yet", d.source).WithHint("check the name, or make a commit with git:commit")
	}
	return d, err
}

// pushStatuses is by the flag in git push --porcelain.
var pushStatuses = map[string]string{"*": "created", " ": "updated", "+": "forced", "=": "up_to_date", "!": "rejected"}

func push(r *repo, in pushInput) (*pushOutput, error) {
	if err := in.validate(); err != nil {
		return nil, err
	}
	d, err := r.delivery(in)
	if err != nil {
		return nil, err
	}
	if d.lfs {
		// A clone that a sandbox made has no hook to do this.
		if answer, err := r.try(command{args: []string{"lfs", "push", "--", d.remote, d.hash}}); err != nil {
			return nil, err
		} else if answer.code != 0 {
			return nil, r.unreachable(answer, d.url)
		}
	}
	// No setting may send more than the one ref that was approved.
	args := []string{"push", "--porcelain", "--no-follow-tags", "--recurse-submodules=no"}
	if in.Force {
		args = append(args, "--force-with-lease="+d.target)
	}
	refspec := d.source + ":" + d.target
	answer, err := r.try(command{args: append(args, "--", d.remote, refspec)})
	if err != nil {
		return nil, err
	}
	out := &pushOutput{Remote: withoutCredentials(d.remote), Ref: d.target, Hash: d.hash, Messages: answer.remarks()}
	for line := range strings.Lines(answer.stdout) {
		flag, summary, found := strings.Cut(line, "\t"+refspec+"\t")
		if !found {
			continue
		}
		if out.Status = pushStatuses[flag]; out.Status == "rejected" {
			return out, rejection(d, answer, display.Clip(strings.TrimSpace(summary), maxRemarks))
		}
	}
	if answer.code != 0 {
		return nil, r.unreachable(answer, d.url)
	}
	if d.untracked != "" {
		r.track(d.untracked, d.remote+"/"+strings.TrimPrefix(d.target, "refs/heads/"))
	}
	return out, nil
}

func rejection(d delivery, answer reply, summary string) error {
	hint := "the remote refused it: its messages may say why"
	switch _, blocked := answer.cause(); {
	case strings.Contains(summary, "(fetch first)"), strings.Contains(summary, "(non-fast-forward)"):
		hint = "the remote has commits that this branch lacks: call git:pull, then push again"
	case strings.Contains(summary, "(stale info)"):
		hint = "the remote's branch has moved since it was last fetched: call git:pull to see how"
	case strings.Contains(summary, "(already exists)"):
		hint = "the remote has another tag of this name: choose a new one"
	case blocked:
		return answer.failure()
	}
	return tool.Errorf(tool.Failed, "the push to %s on %s failed: %s", d.target, d.destination(), summary).WithHint("%s", hint)
}

func (o *pushOutput) Render() string {
	return fmt.Sprintf("%s on %s: %s (%s)\n%s", o.Ref, display.Name(o.Remote), strings.ReplaceAll(o.Status, "_", " "), short(o.Hash), paragraph(o.Messages))
}
