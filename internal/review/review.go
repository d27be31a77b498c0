// Package review says all that an agent may do under a config, and what looks
// wrong. It works on data alone: it starts no sandbox and fetches no secret.
package review

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/tools/mcp"
	"github.com/mitten/mitten/tool"
)

// Input is all that a review looks at.
type Input struct {
	Tools  []Tool
	Config *config.Config
	// Commands are those that the shell runs without asking.
	Commands []string
	// Unmatched has an error for each entry of enabled_tools that names no tool.
	Unmatched []*tool.Error
	// Changes are the MCP tools whose definitions differ from the pinned ones.
	Changes []mcp.Change
	// Logins are those that remote MCP servers would be called with.
	Logins []mcp.Login
	// Gaps are what the kind of isolation cannot promise on this host.
	Gaps []box.Check
	// Secrets are those that lie in the workspace.
	Secrets plan.Found
	// Home is the user's home folder, if there is one.
	Home string
	// Resolve, when set, follows the links in an absolute path.
	Resolve func(path string) string
}

// Report is the outcome of a review. Its text is as tools and the config gave
// it: escape it for a terminal.
type Report struct {
	// OK says that every error among the findings is accepted.
	OK       bool      `json:"ok"`
	Tools    []Row     `json:"tools"`
	Findings []Finding `json:"findings"`
	// Unattended says that no call waits for a person.
	Unattended bool `json:"unattended"`
	// Hidden lists the workspace's secret files, and Scrubbed the git configs that are shown without their credentials.
	Hidden   []string `json:"hidden,omitempty"`
	Scrubbed []string `json:"scrubbed,omitempty"`
}

// Severity says how much a finding matters. Only an error fails a review.
type Severity string

// The severities, from the worst.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
	Info    Severity = "info"
)

// Finding is one thing that looks wrong.
type Finding struct {
	ID       string   `json:"id"`
	Severity Severity `json:"severity"`
	Subject  string   `json:"subject"`
	Message  string   `json:"message"`
	Fix      string   `json:"fix"`
	// Diff shows what changed, where something did.
	Diff string `json:"diff,omitempty"`
	// Accepted says that the config accepts the finding, and Reason why.
	Accepted bool   `json:"accepted"`
	Reason   string `json:"reason,omitempty"`
}

type reviewer struct {
	Input
	// gates holds who approves each tool, by name.
	gates map[string]gate
	// usable holds the tools that some call can reach.
	usable   []Tool
	findings []Finding
}

// Review reports on in. It fails only if the rules or the secrets are malformed.
func Review(in Input) (Report, error) {
	r := &reviewer{Input: in, findings: []Finding{}}
	if err := r.applyRules(); err != nil {
		return Report{}, err
	}
	seen := map[string]bool{}
	// A server that does not start here may well start in production.
	for _, t := range slices.Concat(r.usable, filter(in.Tools, func(t Tool) bool { return t.Own != nil })) {
		if !seen[t.Setting] {
			seen[t.Setting] = true
			r.checkPolicy(t.Setting, t.Policy)
			r.checkKind(t)
		}
	}
	for _, t := range r.usable {
		if t.Name == "tools:create" {
			continue // it takes a schema, and what it makes can do no more than the session
		}
		r.checkSchema(t)
		r.checkBypass(t)
	}
	for _, t := range in.Tools {
		r.checkDenial(t)
	}
	if err := r.checkSecrets(); err != nil {
		return Report{}, err
	}
	r.checkAllowlist()
	r.checkEgress()
	r.checkServers()
	r.checkImages()
	r.checkIsolation()
	r.checkHistory()
	hidden, scrubbed := r.checkWorkspace()
	for _, unmatched := range in.Unmatched {
		r.add("enabled-tool-unknown", Warning, "enabled_tools", unmatched.Message, cmp.Or(unmatched.Hint, "correct the entry, or remove it"))
	}
	r.accept()

	slices.SortStableFunc(r.findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Subject, b.Subject))
	})
	report := Report{Tools: make([]Row, len(in.Tools)), Findings: r.findings, Unattended: in.Config.Unattended, Hidden: hidden, Scrubbed: scrubbed}
	report.OK = !slices.ContainsFunc(r.findings, func(f Finding) bool { return f.Severity == Error && !f.Accepted })
	for i, t := range in.Tools {
		report.Tools[i] = r.row(t)
	}
	return report, nil
}

func (f Finding) rank() int {
	order := []Severity{Error, Warning, Info}
	if f.Accepted {
		return len(order)
	}
	return slices.Index(order, f.Severity)
}

func (r *reviewer) add(id string, severity Severity, subject, message, fix string) {
	f := Finding{ID: id, Severity: severity, Subject: subject, Message: message, Fix: fix}
	if !slices.Contains(r.findings, f) {
		r.findings = append(r.findings, f)
	}
}

// accept marks the findings that the config accepts. An entry that accepts
// none is itself a finding, since it would hide a later one unseen.
func (r *reviewer) accept() {
	found := len(r.findings)
	for _, entry := range r.Config.Review.Accept {
		var ids, subjects []string
		used := false
		for i := range found {
			f := &r.findings[i]
			ids = append(ids, f.ID)
			if f.ID != entry.ID {
				continue
			}
			subjects = append(subjects, f.Subject)
			if entry.Subject == "" || entry.Subject == f.Subject {
				used = true
				// The reason for this very subject says more than a general one.
				if !f.Accepted || entry.Subject != "" {
					f.Accepted, f.Reason = true, entry.Reason
				}
			}
		}
		if used {
			continue
		}
		fix := "remove it from review.accept"
		if len(subjects) > 0 {
			fix += ", or name one of these subjects: " + some(subjects)
		} else if near := display.Nearest(entry.ID, ids); near != "" {
			fix += ", unless you meant " + near
		}
		r.add("stale-accept", Warning, strings.TrimSpace(entry.ID+" "+entry.Subject),
			"this entry of review.accept matches no finding, and would hide one that turns up later", fix)
	}
}

// some lists items in a sentence, and counts those that would make it too long.
func some(items []string) string {
	const most = 8
	switch n := len(items); {
	case n > most:
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), n-most)
	case n > 1:
		return strings.Join(items[:n-1], ", ") + " and " + items[n-1]
	}
	return strings.Join(items, "")
}
