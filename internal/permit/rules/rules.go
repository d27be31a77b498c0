// Package rules decides whether a call is allowed, asked about or denied, from
// its tool, its user and its arguments.
//
// Matching leans one way. Where an argument has several readings, a rule that
// asks or denies needs any one of them to match, and a rule that allows needs all.
package rules

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/hostfs"
)

// The actions of a rule.
const (
	Allow = "allow"
	Ask   = "ask"
	Deny  = "deny"
)

// strength orders the actions, weakest first.
var strength = map[string]int{Allow: 1, Ask: 2, Deny: 3}

// Rule is one entry under rules. It applies to a call that all of its patterns match.
type Rule struct {
	Tool string `yaml:"tool"`
	// User is empty for every user.
	User string `yaml:"user"`
	// Args holds a pattern by parameter.
	Args map[string]string `yaml:"args"`
	// Writes is a glob of paths. It makes the rule one on what a call changes, whatever its arguments; Tool may then be empty.
	Writes string `yaml:"writes"`
	Action string `yaml:"action"`
	// Reason is told to the model, and to the person who is asked.
	Reason string `yaml:"reason"`
}

// Call is what rules are matched against.
type Call struct {
	// Tool is the canonical name.
	Tool, User, Workspace string
	// Workdir, if set, is where the sandbox sees the workspace.
	Workdir string
	Args    json.RawMessage
	// Paths is the call's Intent.Paths. A path that ends in a slash is a
	// folder with all that it holds.
	Paths map[string][]string
}

// Decision is what the rules make of a call.
type Decision struct {
	// Action is empty when no rule applies.
	Action string
	// By names the rule, as in "rule 2 (fs:write_file path=docs/**)".
	By     string
	Reason string
}

// Error is a fault in one rule.
type Error struct {
	// Index counts from 0, and Key is the rule's key at fault.
	Index int
	Key   string
	Err   error
}

func (e *Error) Error() string { return fmt.Sprintf("rule %d: %s: %v", e.Index+1, e.Key, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// Set is a list of rules, safe for concurrent use. A nil Set has none.
type Set struct{ rules, writes []rule }

type rule struct {
	Decision
	tool string
	user *pattern
	args []argument
}

// Compile checks and prepares a list of rules. Its error is an [*Error].
func Compile(list []Rule) (*Set, error) {
	s := &Set{}
	for i, r := range list {
		compiled, key, err := compile(r, i+1)
		if err != nil {
			return nil, &Error{Index: i, Key: key, Err: err}
		}
		if r.Writes != "" {
			s.writes = append(s.writes, compiled)
		} else {
			s.rules = append(s.rules, compiled)
		}
	}
	return s, nil
}

func compile(r Rule, number int) (c rule, key string, err error) {
	label := r.Tool
	if r.Writes != "" {
		r.Tool = cmp.Or(r.Tool, "*")
	}
	switch {
	case r.Tool == "":
		return c, "tool", errors.New(`name a tool, a glob such as "fs:*", or "*" for all`)
	case !doublestar.ValidatePattern(r.Tool) || strings.ContainsFunc(r.Tool, unicode.IsSpace):
		return c, "tool", fmt.Errorf(`%q is not a tool's name or a glob such as "fs:*"`, r.Tool)
	case r.Action == "":
		return c, "action", errors.New("give one of allow, ask and deny")
	case strength[r.Action] == 0:
		return c, "action", fmt.Errorf("%q is not allow, ask or deny", r.Action)
	case r.Writes != "" && r.Action == Allow:
		return c, "action", errors.New("a rule on writes can only ask or deny; policy.write_paths says what may be written")
	case r.Writes != "" && len(r.Args) > 0:
		return c, "args", errors.New("a rule on writes holds whatever the arguments; leave out one of args and writes")
	}
	c.tool = r.Tool
	if r.User != "" {
		if c.user, err = newPattern(r.User); err != nil {
			return c, "user", err
		}
		label += " for " + r.User
	}
	for _, name := range slices.Sorted(maps.Keys(r.Args)) {
		a, err := newArgument(name, r.Args[name], r.Action != Allow)
		if err != nil {
			return c, "args", fmt.Errorf("%s: %w", name, err)
		}
		c.args = append(c.args, a)
		label += " " + name + "=" + r.Args[name]
	}
	if r.Writes != "" {
		a, err := newArgument("path", r.Writes, true)
		if err == nil && len(a.globs) == 0 {
			err = fmt.Errorf("%q is not a glob of paths", r.Writes)
		}
		if err != nil {
			return c, "writes", err
		}
		c.args, label = []argument{a}, label+" writes="+r.Writes
	}
	label = strings.TrimSpace(label)
	c.Decision = Decision{Action: r.Action, By: fmt.Sprintf("rule %d (%s)", number, label), Reason: r.Reason}
	return c, "", nil
}

func (s *Set) all() []rule {
	if s == nil {
		return nil
	}
	return s.rules
}

// Decide returns the strongest rule that applies: deny beats ask beats allow.
// Of equally strong rules it returns the first.
func (s *Set) Decide(c Call) Decision {
	var best Decision
	read := &subject{Call: c}
	for _, r := range s.all() {
		if strength[r.Action] <= strength[best.Action] {
			continue
		}
		if d := r.decide(read); strength[d.Action] > strength[best.Action] {
			best = d
		}
	}
	return best
}

// Question is one rule's reason to ask about a call.
type Question struct {
	Decision
	// Each is set for a rule that may deny the call: no yes to that outlasts the call.
	Each bool
}

// Questions returns every rule that asks about a call.
func (s *Set) Questions(c Call) (list []Question) {
	read := &subject{Call: c}
	for _, r := range s.all() {
		if d := r.decide(read); d.Action == Ask {
			list = append(list, Question{d, r.Action == Deny})
		}
	}
	return list
}

// decide returns the zero Decision if r does not apply.
func (r rule) decide(s *subject) Decision {
	if !r.covers(s.Tool, s.User) {
		return Decision{}
	}
	if s.values == nil && len(r.args) > 0 {
		decoder := json.NewDecoder(bytes.NewReader(s.Args))
		decoder.UseNumber()
		_ = decoder.Decode(&s.values) // Validation has refused all but an object.
	}
	fit := sure
	for _, a := range r.args {
		fit = min(fit, a.match(s))
	}
	switch {
	case fit == sure:
		return r.Decision
	case fit == none:
		return Decision{}
	case s.Tool == "git:push":
		return Decision{Action: Ask, By: r.By, Reason: "the remote or branch that the call leaves to git may match it"}
	}
	return Decision{Action: Ask, By: r.By, Reason: "a computed part of the command may match it"}
}

// Writes returns the rules on what a user's calls of a tool may change in a workspace.
func (s *Set) Writes(tool, user, workspace string) (globs []protect.Glob) {
	if s == nil {
		return nil
	}
	for _, r := range s.writes {
		if !r.covers(tool, user) {
			continue
		}
		refusal := protect.Refusal{Kind: protect.Ruled, Key: r.By, Why: strings.TrimSuffix(r.By+" denies it: "+r.Reason, ": ") + "; the operator can change that under rules in the config"}
		if r.Action == Ask {
			refusal.Asker, refusal.Why = protect.AnyTool, strings.TrimSuffix(r.By+" asks: "+r.Reason, ": ")
		}
		for _, glob := range r.args[0].globs {
			for _, pattern := range r.args[0].anchor(&subject{Call: Call{Workspace: hostfs.Real(workspace)}}, glob) {
				globs = append(globs, protect.Glob{Pattern: pattern, Refusal: refusal})
			}
		}
	}
	return globs
}

// AlwaysDenies returns the rule that denies a user every call of a tool.
func (s *Set) AlwaysDenies(tool, user string) (Decision, bool) {
	for _, r := range s.all() {
		if r.Action == Deny && len(r.args) == 0 && r.covers(tool, user) {
			return r.Decision, true
		}
	}
	return Decision{}, false
}

// Restricts returns a rule that denies a user some calls of a tool, or asks about them. With writes, rules on writes count too.
func (s *Set) Restricts(tool, user string, writes bool) (Decision, bool) {
	list := s.all()
	if writes && s != nil {
		list = slices.Concat(list, s.writes)
	}
	for _, r := range list {
		if r.Action != Allow && r.covers(tool, user) {
			return r.Decision, true
		}
	}
	return Decision{}, false
}

// NeedsPaths reports whether a decision on a tool may depend on Call.Paths.
func (s *Set) NeedsPaths(tool string) bool {
	return slices.ContainsFunc(s.all(), func(r rule) bool { return len(r.args) > 0 && r.names(tool) })
}

func (r rule) covers(tool, user string) bool {
	return r.names(tool) && (r.user == nil || r.user.match(user))
}

// names matches a canonical name, or its spelling with an underscore.
func (r rule) names(tool string) bool {
	// A name is not a path: a star must match its slashes too.
	flat := func(s string) string { return strings.ReplaceAll(s, "/", "\x00") }
	glob, name := flat(r.tool), flat(tool)
	return doublestar.MatchUnvalidated(glob, name) || doublestar.MatchUnvalidated(glob, strings.Replace(name, ":", "_", 1))
}
