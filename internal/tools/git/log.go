package git

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/display"
)

const (
	defaultCommits = 20
	maxCommits     = 1000
)

type logInput struct {
	location
	Ref    string   `json:"ref,omitempty" jsonschema:"A branch, tag or commit, or a range such as main..topic. Default: HEAD."`
	Paths  []string `json:"paths,omitempty" jsonschema:"Only commits that touch these files or folders, from the top of the repository."`
	Limit  uint16   `json:"limit,omitempty" jsonschema:"The most commits to list, up to 1000. Default: 20."`
	Skip   uint32   `json:"skip,omitempty" jsonschema:"Commits to pass over first."`
	Author string   `json:"author,omitempty" jsonschema:"Only commits whose author's name or address holds this text."`
	Grep   string   `json:"grep,omitempty" jsonschema:"Only commits whose message holds this text."`
	Body   bool     `json:"body,omitempty" jsonschema:"Give each whole message, not just its subject."`
}

type logOutput struct {
	Commits []logEntry `json:"commits"`
	// Truncated says that older commits follow.
	Truncated bool `json:"truncated"`
}

type logEntry struct {
	Hash    string `json:"hash"`
	Author  string `json:"author"`
	Email   string `json:"email"`
	Date    string `json:"date"`
	Subject string `json:"subject"`
	Body    string `json:"body,omitempty"`
}

func log(r *repo, in logInput) (*logOutput, error) {
	if err := cmp.Or(checkRevision("ref", in.Ref), checkText("author", in.Author), checkText("grep", in.Grep)); err != nil {
		return nil, err
	}
	specs, err := pathspecs(in.Paths)
	if err != nil {
		return nil, err
	}
	if in.Ref = cmp.Or(in.Ref, "HEAD"); in.Ref == "HEAD" {
		hash, err := r.resolve("HEAD")
		if err != nil {
			return nil, err
		}
		if hash == "" {
			return &logOutput{Commits: []logEntry{}}, nil
		}
	}
	return r.log(in, specs)
}

func (r *repo) log(in logInput, specs []string) (*logOutput, error) {
	const fields = 6
	format := "--format=%H%x00%aN%x00%aE%x00%aI%x00%s%x00"
	if in.Body {
		format += "%b"
	}
	count := min(cmp.Or(int(in.Limit), defaultCommits), maxCommits)
	args := []string{
		"log", "-z", format, "--encoding=UTF-8", "--fixed-strings", "--regexp-ignore-case",
		fmt.Sprint("--max-count=", count+1), fmt.Sprint("--skip=", in.Skip),
	}
	if in.Author != "" {
		args = append(args, "--author="+in.Author)
	}
	if in.Grep != "" {
		args = append(args, "--grep="+in.Grep)
	}
	answer, err := r.git(slices.Concat(args, []string{in.Ref}, specs)...)
	if err != nil {
		return nil, err
	}
	out := &logOutput{Commits: []logEntry{}, Truncated: answer.truncated}
	const jsonOverhead, maxLine = 140, 500
	room := r.limit
	for f := range slices.Chunk(answer.records(), fields) {
		if len(f) < fields {
			break
		}
		entry := logEntry{
			Hash: f[0], Author: display.Clip(f[1], maxLine), Email: display.Clip(f[2], maxLine), Date: f[3],
			Subject: display.Clip(f[4], maxLine), Body: display.Clip(strings.TrimSpace(f[5]), r.limit/2),
		}
		room -= len(entry.Author) + len(entry.Email) + len(entry.Subject) + len(entry.Body) + jsonOverhead
		// One commit is always given, so that skip makes progress.
		if len(out.Commits) == count || room < 0 && len(out.Commits) > 0 {
			out.Truncated = true
			break
		}
		out.Commits = append(out.Commits, entry)
	}
	return out, nil
}

func (o *logOutput) Render() string {
	if len(o.Commits) == 0 && !o.Truncated {
		return "No commits.\n"
	}
	var text strings.Builder
	for _, c := range o.Commits {
		day, _, _ := strings.Cut(c.Date, "T")
		fmt.Fprintf(&text, "%s %s %s: %s\n", short(c.Hash), day, display.Name(c.Author), display.Name(c.Subject))
		if c.Body != "" {
			fmt.Fprintf(&text, "    %s\n", strings.ReplaceAll(c.Body, "\n", "\n    "))
		}
	}
	if o.Truncated {
		text.WriteString("[older commits follow; reach them with skip]\n")
	}
	return text.String()
}
