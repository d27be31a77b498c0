package git

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/mitten/mitten/internal/display"
)

type statusInput struct {
	location
	Paths []string `json:"paths,omitempty" jsonschema:"Only these files or folders, from the top of the repository. No patterns."`
}

type statusOutput struct {
	position
	Upstream  string   `json:"upstream,omitempty"`
	Ahead     int      `json:"ahead"`
	Behind    int      `json:"behind"`
	Operation string   `json:"operation,omitempty"`
	Clean     bool     `json:"clean"`
	Staged    []change `json:"staged"`
	Unstaged  []change `json:"unstaged"`
	Untracked []string `json:"untracked"`
	Conflicts []string `json:"conflicts"`
	Truncated bool     `json:"truncated"`
}

type change struct {
	Path   string `json:"path"`
	Change string `json:"change"`
	From   string `json:"from,omitempty"`
}

var changeNames = map[byte]string{'A': "added", 'M': "modified", 'D': "deleted", 'R': "renamed", 'C': "copied", 'T': "type changed"}

func status(r *repo, in statusInput) (*statusOutput, error) {
	specs, err := pathspecs(in.Paths)
	if err != nil {
		return nil, err
	}
	// The lines about the branch come first, and must fit however small the limit.
	const headers = 1 << 10
	answer, err := r.run(command{
		args: append([]string{"status", "--porcelain=v2", "-z", "--branch", "--untracked-files=normal"}, specs...),
		keep: max(r.limit*3/4, headers),
	})
	if err != nil {
		return nil, err
	}
	out := parseStatus(answer.records())
	out.Truncated = answer.truncated
	out.Clean = !out.Truncated && len(out.Staged)+len(out.Unstaged)+len(out.Untracked)+len(out.Conflicts) == 0
	out.Operation, err = r.operation(out.position)
	return out, err
}

// fieldsBeforePath is by the kind of a record: changed, renamed, unmerged or untracked.
var fieldsBeforePath = map[string]int{"1": 8, "2": 9, "u": 10, "?": 1}

func parseStatus(records []string) *statusOutput {
	out := &statusOutput{Staged: []change{}, Unstaged: []change{}, Untracked: []string{}, Conflicts: []string{}}
	for i := 0; i < len(records); i++ {
		kind, rest, _ := strings.Cut(records[i], " ")
		if kind == "#" {
			out.readHeader(rest)
			continue
		}
		n := fieldsBeforePath[kind]
		fields := strings.SplitN(records[i], " ", n+1)
		if n == 0 || len(fields) <= n {
			continue
		}
		name, from := fileName(fields[n]), ""
		if kind == "2" && i+1 < len(records) {
			i++
			from = fileName(records[i])
		}
		switch states := fields[1]; {
		case kind == "?":
			out.Untracked = append(out.Untracked, name)
		case kind == "u":
			out.Conflicts = append(out.Conflicts, name)
		case len(states) == 2:
			out.Staged = appendChange(out.Staged, states[0], name, from)
			out.Unstaged = appendChange(out.Unstaged, states[1], name, from)
		}
	}
	return out
}

func (o *statusOutput) readHeader(header string) {
	switch key, value, _ := strings.Cut(header, " "); {
	case key == "branch.oid" && value != "(initial)":
		o.Head = value
	case key == "branch.head" && value == "(detached)":
		o.Detached = true
	case key == "branch.head":
		o.Branch = value
	case key == "branch.upstream":
		o.Upstream = value
	case key == "branch.ab":
		_, _ = fmt.Sscanf(value, "+%d -%d", &o.Ahead, &o.Behind) // "+? -?" leaves zeros
	}
}

func appendChange(changes []change, state byte, name, from string) []change {
	if state == '.' {
		return changes
	}
	if state != 'R' && state != 'C' {
		from = ""
	}
	return append(changes, change{Path: name, Change: cmp.Or(changeNames[state], "modified"), From: from})
}

func (o *statusOutput) Render() string {
	var text strings.Builder
	fmt.Fprintf(&text, "On %s", o.position)
	if o.Upstream != "" {
		fmt.Fprintf(&text, "; %d ahead of %s and %d behind", o.Ahead, o.Upstream, o.Behind)
	}
	if o.Operation != "" {
		fmt.Fprintf(&text, "; a %s is in progress", o.Operation)
	}
	text.WriteByte('\n')
	text.WriteString(listed("conflict", o.Conflicts))
	for _, c := range o.Staged {
		fmt.Fprintf(&text, "staged, %s: %s\n", c.Change, moved(c.From, c.Path))
	}
	for _, c := range o.Unstaged {
		fmt.Fprintf(&text, "not staged, %s: %s\n", c.Change, moved(c.From, c.Path))
	}
	text.WriteString(listed("untracked", o.Untracked))
	if o.Clean {
		text.WriteString("No changes.\n")
	}
	if o.Truncated {
		text.WriteString("[more files are left out; narrow the list with paths]\n")
	}
	return text.String()
}

func moved(from, to string) string {
	if from == "" {
		return display.Name(to)
	}
	return display.Name(from) + " -> " + display.Name(to)
}

func listed(label string, names []string) string {
	var text strings.Builder
	for _, name := range names {
		fmt.Fprintf(&text, "%s: %s\n", label, display.Name(name))
	}
	return text.String()
}
