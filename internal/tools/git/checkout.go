package git

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

type checkoutInput struct {
	location
	Ref    string `json:"ref" jsonschema:"A branch, tag or commit; with create, the new branch's name."`
	Create bool   `json:"create,omitempty" jsonschema:"Create the branch."`
	Start  string `json:"start,omitempty" jsonschema:"With create, the commit that the branch starts at. Default: HEAD."`
}

type checkoutOutput struct {
	position
	Created bool `json:"created"`
	// From is the remote's branch that a new local one was made from.
	From string `json:"from,omitempty"`
}

func (in checkoutInput) validate() error {
	switch {
	case in.Ref == "":
		return invalid("ref is empty").WithHint("name a branch, tag or commit")
	case in.Create:
		return cmp.Or(checkName("ref", in.Ref), checkRevision("start", in.Start))
	case in.Start != "":
		return invalid("start is for a new branch").WithHint("set create, or leave start out")
	}
	return checkRevision("ref", in.Ref)
}

func checkout(r *repo, in checkoutInput) (*checkoutOutput, error) {
	if err := in.validate(); err != nil {
		return nil, err
	}
	target, from, err := r.target(in)
	if err != nil {
		return nil, err
	}
	// Unlike git checkout, git switch never takes a name for a file to overwrite.
	if _, err := r.git(append([]string{"switch", "--quiet", "--no-guess"}, target...)...); err != nil {
		return nil, err
	}
	if from != "" {
		r.track(in.Ref, from)
	}
	out := &checkoutOutput{Created: in.Create || from != "", From: from}
	out.position, err = r.position()
	return out, err
}

// target returns the arguments for git switch, and the remote's branch that
// they copy, if any. They never set tracking, which writes to the config.
func (r *repo) target(in checkoutInput) (args []string, from string, err error) {
	create := []string{"--no-track", "--create", in.Ref}
	if in.Create && in.Start == "" {
		return create, "", nil
	}
	if in.Create {
		hash, err := r.resolve(in.Start)
		if err == nil && hash == "" {
			err = noSuchRef(in.Start)
		}
		return append(create, hash), "", err
	}
	isName := !notInName().MatchString(in.Ref)
	if isName {
		if hash, err := r.resolve("refs/heads/" + in.Ref); err != nil || hash != "" {
			return []string{in.Ref}, "", err
		}
	}
	if hash, err := r.resolve(in.Ref); err != nil || hash != "" {
		if in.Ref == "HEAD" {
			return nil, "", cmp.Or[error](err, invalid("HEAD is checked out already").WithHint("to detach it, give its commit's hash"))
		}
		return []string{"--detach", hash}, "", err
	}
	if !isName {
		return nil, "", noSuchRef(in.Ref)
	}
	from, err = r.remoteBranch(in.Ref)
	return append(create, "refs/remotes/"+from), from, err
}

// remoteBranch finds the remote that has a branch, and returns REMOTE/BRANCH.
func (r *repo) remoteBranch(name string) (string, error) {
	answer, err := r.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/remotes/*/"+name)
	if err != nil {
		return "", err
	}
	switch found := strings.Fields(answer.stdout); {
	case len(found) == 0:
		return "", noSuchRef(name)
	case len(found) == 1:
		return found[0], nil
	case slices.Contains(found, "origin/"+name):
		return "origin/" + name, nil
	default:
		return "", invalid("several remotes have this branch: %.500s", strings.Join(found, ", ")).
			WithHint("set create, and choose one with start")
	}
}

func (o *checkoutOutput) Render() string {
	switch {
	case o.From != "":
		return fmt.Sprintf("Now on new %s, made from %s\n", o.position, o.From)
	case o.Created:
		return fmt.Sprintf("Now on new %s\n", o.position)
	case o.Detached:
		return fmt.Sprintf("Now on %s; create a branch before you commit\n", o.position)
	}
	return fmt.Sprintf("Now on %s\n", o.position)
}
