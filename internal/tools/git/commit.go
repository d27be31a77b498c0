package git

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/tool"
)

type commitInput struct {
	location
	Message    string   `json:"message"`
	Paths      []string `json:"paths,omitempty" jsonschema:"Stage and commit just these files or folders, from the top of the repository, new and deleted ones too. No patterns."`
	All        bool     `json:"all,omitempty" jsonschema:"First stage every change, untracked files too."`
	Amend      bool     `json:"amend,omitempty" jsonschema:"Replace the last commit."`
	AllowEmpty bool     `json:"allow_empty,omitempty" jsonschema:"Commit even if nothing has changed."`
}

type commitOutput struct {
	Hash    string `json:"hash"`
	Branch  string `json:"branch"`
	Subject string `json:"subject"`
	changedFiles
	// Messages is what hooks printed, and which of the user's settings were not honoured.
	Messages string `json:"messages,omitempty"`
}

func commit(r *repo, in commitInput) (*commitOutput, error) {
	const maxMessage = 256 << 10
	switch {
	case strings.TrimSpace(in.Message) == "":
		return nil, invalid("message is empty").WithHint("say what the commit changes")
	case strings.Contains(in.Message, "\x00"):
		return nil, invalid("message holds a NUL byte, which git does not store")
	case len(in.Message) > maxMessage:
		return nil, invalid("message has %d bytes, and the limit is %d", len(in.Message), maxMessage)
	case in.All && len(in.Paths) > 0:
		return nil, invalid("all and paths are both given").WithHint("leave one of them out")
	}
	specs, err := pathspecs(in.Paths)
	if err != nil {
		return nil, err
	}
	at, err := r.position()
	if err != nil {
		return nil, err
	}
	// Find a missing identity before anything is staged.
	if answer, err := r.try(command{args: []string{"var", "GIT_AUTHOR_IDENT"}}); err != nil {
		return nil, err
	} else if answer.code != 0 {
		return nil, tool.Errorf(tool.Failed, "git does not know the author's name and email address").WithHint(hintIdentity)
	}
	operation, err := r.operation(at)
	if err != nil {
		return nil, err
	}
	if in.All || len(in.Paths) > 0 {
		if err := r.stage(specs); err != nil {
			return nil, err
		}
	}

	args := []string{"commit", "--quiet", "--cleanup=whitespace", "--file=-"}
	if in.Amend {
		args = append(args, "--amend")
	}
	if in.AllowEmpty {
		args = append(args, "--allow-empty")
	}
	// Git concludes a merge only as a whole.
	if operation == "" {
		args = append(args, specs...)
	}
	answer, err := r.try(command{args: args, stdin: in.Message})
	switch {
	case err != nil:
		return nil, err
	case answer.code == 1 && nothingToCommit(answer.stdout):
		return nil, tool.Errorf(tool.Failed, "nothing to commit").
			WithHint("git:status shows what has changed; name files with paths, or set all")
	case answer.code != 0:
		return nil, answer.failure()
	}
	return r.describeCommit(at.Branch, answer.remarks())
}

// nothingToCommit reads git commit's stdout. What hooks print goes to stderr.
func nothingToCommit(stdout string) bool {
	return slices.ContainsFunc([]string{"nothing to commit", "nothing added to commit", "no changes added to commit"},
		func(text string) bool { return strings.Contains(stdout, text) })
}

func (r *repo) stage(specs []string) error {
	if err := r.checkResolved(specs); err != nil {
		return err
	}
	add := func(specs ...string) (unmatched bool, err error) {
		answer, err := r.git(append([]string{"add", "--all"}, specs...)...)
		return strings.Contains(answer.stderr, "did not match any file"), err
	}
	unmatched, err := add(specs...)
	if !unmatched {
		return err
	}
	// git add does not know a file whose deletion is staged already. git commit
	// does, and reports the paths that are wrong.
	for _, spec := range specs[1:] {
		if unmatched, err := add("--", spec); err != nil && !unmatched {
			return err
		}
	}
	return nil
}

// checkResolved refuses to stage a conflict that still has its markers, which
// git would take for its resolution.
func (r *repo) checkResolved(specs []string) error {
	conflicts, err := r.conflicts(specs...)
	if err != nil || len(conflicts) == 0 {
		return err
	}
	if specs, err = pathspecs(conflicts); err != nil {
		return err
	}
	marked, err := r.query(append([]string{"grep", "--no-color", "--full-name", "-l", "-E", "-e", "^(<{7}|>{7})( |$)"}, specs...)...)
	if err != nil || marked == "" {
		return err
	}
	return tool.Errorf(tool.Failed, "conflict markers remain in %s", display.Clip(strings.ReplaceAll(marked, "\n", ", "), maxRemarks)).
		WithHint("edit the files to resolve the conflicts; to keep such lines, run git add in the shell")
}

// conflicts lists unmerged files, as many as a result can hold.
func (r *repo) conflicts(specs ...string) ([]string, error) {
	answer, err := r.run(command{args: slices.Concat([]string{"diff", "--name-only", "--diff-filter=U", "-z"}, plainDiff, specs), keep: r.limit})
	names := answer.records()
	for i, name := range names {
		names[i] = fileName(name)
	}
	return names[:min(len(names), maxPaths)], err
}

func (r *repo) describeCommit(branch, messages string) (*commitOutput, error) {
	last, err := r.log(logInput{Ref: "HEAD", Limit: 1}, []string{"--"})
	if err != nil {
		return nil, err
	}
	out := &commitOutput{Branch: branch, Messages: messages}
	for _, entry := range last.Commits {
		out.Hash, out.Subject = entry.Hash, entry.Subject
	}
	out.changedFiles, err = r.changedFiles("show", "--format=", "--root", "--first-parent", "-m", "HEAD", "--")
	return out, err
}

func (o *commitOutput) Render() string {
	where := "on " + o.Branch
	if o.Branch == "" {
		where = "on a detached HEAD (keep it with git:checkout and create)"
	}
	return fmt.Sprintf("Committed %s %s: %s\n%s%s", short(o.Hash), where, display.Name(o.Subject), o.list(), paragraph(o.Messages))
}

func paragraph(text string) string {
	if text == "" {
		return ""
	}
	return text + "\n"
}
