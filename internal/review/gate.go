package review

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/permit/rules"
	"github.com/mitten/mitten/tool"
)

const (
	allow = rules.Allow
	ask   = rules.Ask
	deny  = rules.Deny
)

func strength(action string) int { return slices.Index([]string{allow, ask, deny}, action) }

// gate is what stands between the model and a tool.
type gate struct {
	// blanket is the strongest action among the rules for every call, if any.
	blanket string
	// action is blanket, or else the tool's default.
	action string
	// exceptions are the rules for some calls that can change the outcome.
	exceptions []rules.Rule
	// writes are the rules on what its calls change.
	writes []rules.Rule
}

func (g gate) has(action string) bool {
	return slices.ContainsFunc(g.exceptions, func(rule rules.Rule) bool { return rule.Action == action })
}

func (g gate) ruled(action string) bool { return g.blanket == action || g.has(action) }

// includes reports whether g holds back every call that other does.
func (g gate) includes(other gate) bool {
	return strength(g.action) >= strength(other.action) && !slices.ContainsFunc(other.exceptions, func(theirs rules.Rule) bool {
		return theirs.Action != allow && !slices.ContainsFunc(g.exceptions, func(ours rules.Rule) bool {
			return strength(ours.Action) >= strength(theirs.Action) && ours.User == theirs.User && maps.Equal(ours.Args, theirs.Args)
		})
	})
}

func isBlanket(rule rules.Rule) bool {
	return len(rule.Args) == 0 && (rule.User == "" || rule.User == "*")
}

// applyRules works out each tool's gate, and reports on the rules.
func (r *reviewer) applyRules() error {
	all, err := rules.Compile(r.Config.Rules)
	if err != nil {
		return err
	}
	entries := make([]tool.Entry, len(r.Tools))
	for i, t := range r.Tools {
		entries[i] = t.Entry
	}
	for _, t := range r.Tools {
		// A rule on a tool that is switched off still binds those that are like it.
		if t.Like != "" && !slices.Contains(names(r.Tools), t.Like) {
			entries = append(entries, t.asItsLike())
		}
	}
	r.checkTargets(all.Check(entries))

	applying := map[string][]rules.Rule{}
	targets := make([][]Tool, len(r.Config.Rules))
	for i, rule := range r.Config.Rules {
		alone, _ := rules.Compile([]rules.Rule{rule}) // It compiled with the others.
		targets[i] = filter(r.Tools, func(t Tool) bool {
			return len(alone.Check([]tool.Entry{t.Entry})) == 0 || t.Like != "" && len(alone.Check([]tool.Entry{t.asItsLike()})) == 0
		})
		for _, t := range targets[i] {
			applying[t.Name] = append(applying[t.Name], rule)
		}
	}
	r.gates = map[string]gate{}
	for _, t := range r.Tools {
		r.gates[t.Name] = r.newGate(t, applying[t.Name])
		if t.Unavailable == "" && r.gates[t.Name].action != deny {
			r.usable = append(r.usable, t)
		}
	}
	for i, rule := range r.Config.Rules {
		if rule.Writes != "" {
			r.checkWrites(i, rule, targets[i])
		} else if len(targets[i]) > 0 && !slices.ContainsFunc(targets[i], func(t Tool) bool { return strength(r.gates[t.Name].blanket) <= strength(rule.Action) }) {
			r.add("rule-overridden", Warning, ruleName(i),
				fmt.Sprintf("it never decides, because a stricter rule covers every call of %s, and deny beats ask beats allow", some(names(targets[i]))),
				"narrow the stricter rule, or remove this one")
		}
	}
	return nil
}

func (r *reviewer) newGate(t Tool, applying []rules.Rule) gate {
	g := gate{action: allow}
	if t.effects()&(Write|Delete) != 0 {
		g.writes = filter(applying, func(rule rules.Rule) bool { return rule.Writes != "" })
	}
	applying = filter(applying, func(rule rules.Rule) bool { return rule.Writes == "" })
	if t.Asks && (t.Name != "fs:delete" || !r.runsUndoable()) {
		g.action = ask
	}
	for _, rule := range applying {
		if isBlanket(rule) && strength(rule.Action) > strength(g.blanket) {
			g.blanket, g.action = rule.Action, rule.Action
		}
	}
	g.exceptions = filter(applying, func(rule rules.Rule) bool { return strength(rule.Action) > strength(g.blanket) })
	return g
}

// runsUndoable reports whether a call goes unasked if history can take it back.
func (r *reviewer) runsUndoable() bool { return r.Config.Unattended && config.KeepsHistory(r.Config) }

// holdsBack reports whether a rule on writes does all that another rule would, which guards the paths in glob.
func (g gate) holdsBack(glob string, other rules.Rule) bool {
	return slices.ContainsFunc(g.writes, func(rule rules.Rule) bool {
		return (rule.Writes == glob || rule.Writes == "**") && strength(rule.Action) >= strength(other.Action) &&
			(rule.User == "" || rule.User == "*" || rule.User == other.User)
	})
}

// checkWrites reports on a rule on writes, which names targets.
func (r *reviewer) checkWrites(index int, rule rules.Rule, targets []Tool) {
	writes := func(t Tool) bool { return t.effects()&(Write|Delete) != 0 }
	if targets = filter(targets, writes); len(targets) == 0 {
		return
	}
	denial := rules.Rule{User: rule.User, Action: deny}
	if rule.Action == ask && !slices.ContainsFunc(targets, func(t Tool) bool { return !r.gates[t.Name].holdsBack(rule.Writes, denial) }) {
		r.add("rule-overridden", Warning, ruleName(index), "it never decides, because another rule denies the same writes, and deny beats ask",
			"narrow the stricter rule, or remove this one")
	}
	free := filter(r.usable, func(o Tool) bool {
		return o.Can&Run != 0 && writes(o) && r.unasked(o) && !r.gates[o.Name].holdsBack(rule.Writes, rule) &&
			slices.ContainsFunc(targets, func(t Tool) bool { return r.overlaps(Write, t, o) })
	})
	if len(free) > 0 {
		r.add("rule-does-not-bind-shell", Warning, ruleName(index),
			fmt.Sprintf("it names a tool, so it does not bind %s, which can write the same files", some(names(free))), "leave tool out of the rule, so that it binds every tool")
	}
}

func ruleName(index int) string { return fmt.Sprintf("rule %d", index+1) }

// checkTargets turns the warnings of [rules.Set.Check] into findings.
func (r *reviewer) checkTargets(warnings []string) {
	for i, rule := range r.Config.Rules {
		// A mistyped restriction leaves open what its author believes is closed.
		// Under enabled_tools, though, its tool may just be switched off.
		severity := Warning
		if rule.Action != allow && r.Config.EnabledTools == nil {
			severity = Error
		}
		for _, warning := range warnings {
			if strings.HasPrefix(warning, ruleName(i)+" ") {
				r.add("rule-matches-nothing", severity, ruleName(i), warning, "correct the rule, or remove it")
			}
		}
	}
}

// approver words a tool's gate.
func (r *reviewer) approver(t Tool) []string {
	g := r.gates[t.Name]
	guarded := !r.Config.Guardrail.IsZero()
	words := []string{"nobody"}
	switch {
	case g.action == deny:
		return []string{"denied"}
	case g.action == ask && guarded:
		words[0] = "the guardrail and a person"
	case g.action == ask:
		words[0] = "a person"
	case guarded:
		words[0] = "the guardrail"
	}
	if t.usesAllowlist() {
		unlisted := r.Config.Shell.Unlisted
		if g.blanket == "" {
			also := map[string]string{"auto": " and unlisted system programs", ask: " and unlisted commands"}
			if r.runsUndoable() {
				also = nil
			}
			words = append(words, "asks for git push"+also[unlisted])
		}
		if unlisted == deny {
			words = append(words, "denies unlisted commands")
		}
	}
	verbs := map[string]string{allow: "allows", ask: "asks", deny: "denies"}
	for _, rule := range g.exceptions {
		var conditions []string
		if rule.User != "" {
			conditions = append(conditions, "user is "+rule.User)
		}
		for _, name := range slices.Sorted(maps.Keys(rule.Args)) {
			conditions = append(conditions, name+" is "+rule.Args[name])
		}
		words = append(words, verbs[rule.Action]+" if "+strings.Join(conditions, " and "))
	}
	for _, rule := range g.writes {
		condition := "it writes " + rule.Writes
		if rule.User != "" {
			condition = "user is " + rule.User + " and " + condition
		}
		words = append(words, verbs[rule.Action]+" if "+condition)
	}
	return words
}
