package review

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/permit/rules"
	"github.com/mitten/mitten/internal/secrets"
	"github.com/mitten/mitten/policy"
)

// interpreters run any code or command that they are handed, the best known first.
var interpreters = strings.Fields(`python node git make find awk env bash sh dash zsh perl ruby php lua xargs sed gawk tar npm npx yarn pnpm
	bun deno pip uv uvx pytest go cargo cmake java sqlite3`)

func isInterpreter(name string) bool {
	return slices.Contains(interpreters, name) || slices.Contains(interpreters, strings.TrimRight(name, "0123456789."))
}

func (r *reviewer) checkAllowlist() {
	if !slices.ContainsFunc(r.usable, func(t Tool) bool { return t.usesAllowlist() && r.unasked(t) }) {
		return
	}
	var listed []string
	for _, interpreter := range interpreters {
		listed = append(listed, filter(r.Commands, func(name string) bool {
			return name == interpreter || strings.TrimRight(name, "0123456789.") == interpreter
		})...)
	}
	if len(listed) == 0 {
		return
	}
	// Whoever shaped the list expects it to hold.
	severity := Info
	if r.Config.Shell.Unlisted == deny || slices.ContainsFunc(r.Config.Shell.Allow, isInterpreter) {
		severity = Warning
	}
	r.add("allowlist-has-interpreter", severity, shellTool,
		"the allowlist is advisory, since it has programs that run any code: "+some(listed),
		"rely on the policy for what must not happen; to see every command first, add the rule {tool: system:shell, action: ask}")
}

// unasked reports whether the agent can use t with nobody's approval.
func (r *reviewer) unasked(t Tool) bool {
	if t.Name == "process:input" {
		return false // it reaches only what process:start began, which is judged in its place
	}
	g := r.gates[t.Name]
	return g.action == allow || g.has(allow)
}

// echoes reports whether a finding on t would only repeat one on the tool that it is like.
func (r *reviewer) echoes(t Tool) bool {
	like, exists := r.gates[t.Like]
	return exists && like.includes(r.gates[t.Name])
}

// checkBypass looks for ways around what stands before t.
func (r *reviewer) checkBypass(t Tool) {
	g := r.gates[t.Name]
	if g.action != ask && !g.has(ask) || r.echoes(t) {
		return
	}
	others := r.substitutes(t)
	if len(others) == 0 {
		return
	}
	// Mitten's own defaults guard against accidents, and claim no more.
	severity := Info
	if g.ruled(ask) {
		severity = Warning
	}
	r.add("approval-bypassable", severity, t.Name,
		fmt.Sprintf("it asks, while %s can have the same effect without asking", some(names(others))), bypassFix(t, others))
}

// checkDenial does for a rule that denies what checkBypass does for one that
// asks, and says of any rule on a file tool that it does not bind commands.
func (r *reviewer) checkDenial(t Tool) {
	g := r.gates[t.Name]
	others := r.substitutes(t)
	runners := filter(others, func(o Tool) bool { return o.Can&Run != 0 })
	switch {
	case t.isFileTool() && len(runners) > 0 && (g.ruled(ask) || g.ruled(deny)):
		r.add("rule-does-not-bind-shell", Warning, t.Name,
			fmt.Sprintf("a rule on a file tool does not bind %s, which can reach the same files", some(names(runners))), bypassFix(t, runners))
	case len(others) > 0 && g.ruled(deny) && !r.echoes(t):
		r.add("denial-bypassable", Warning, t.Name,
			fmt.Sprintf("a rule denies calls of it, while %s can have the same effect without asking", some(names(others))), bypassFix(t, others))
	}
}

func bypassFix(t Tool, others []Tool) string {
	instead := "narrow the policy"
	switch mainEffect(t) {
	case Read:
		instead = "list the files under " + t.Setting + ".hidden_paths"
	case Connect:
		instead = "leave the host out of " + t.Setting + ".network"
	case Write, Delete:
		instead = "guard the files with a rule on writes, such as {writes: GLOB, action: ask}"
	}
	return fmt.Sprintf("%s, or add a rule that asks for %s", instead, some(names(others)))
}

// mainEffect is what a person who guards t most likely wants to prevent.
func mainEffect(t Tool) Effect {
	if t.Name == "git:push" {
		return Connect
	}
	return cmp.Or(t.Can&Run, t.Can&Write, t.Can&Delete, t.Can&Connect, Read)
}

// substitutes returns the tools that can do t's work with nobody's approval.
func (r *reviewer) substitutes(t Tool) []Tool {
	effect := mainEffect(t)
	if t.effects()&effect == 0 {
		return nil
	}
	free := filter(r.usable, func(o Tool) bool {
		// A tool under the same rules is held back where t is.
		return o.Name != t.Name && r.unasked(o) && !r.gates[o.Name].includes(r.gates[t.Name]) && r.overlaps(effect, t, o) && !r.boundByWrites(t, o)
	})
	runners := filter(free, func(o Tool) bool { return o.Can&Run != 0 })
	if t.isFileTool() || t.Can == Connect {
		return append(runners, filter(free, func(o Tool) bool {
			return o.Can&Run == 0 && o.effects()&effect != 0 && slices.Contains(direct[effect], o.Name)
		})...)
	}
	// Hooks are a longer way round: the agent cannot write one, but it can write what one runs.
	if len(runners) == 0 && slices.ContainsFunc(r.usable, func(o Tool) bool { return o.Name == "fs:write_file" && r.unasked(o) }) {
		return filter(free, func(o Tool) bool { return o.effects()&Hooks != 0 })
	}
	return runners
}

// boundByWrites reports whether rules on writes hold o back wherever the rules on the file tool t hold t back.
func (r *reviewer) boundByWrites(t, o Tool) bool {
	g, theirs := r.gates[t.Name], r.gates[o.Name]
	if !t.isFileTool() || t.Can&(Write|Delete) == 0 || g.action != allow && !theirs.holdsBack("**", rules.Rule{Action: g.action}) {
		return false
	}
	return !slices.ContainsFunc(g.exceptions, func(rule rules.Rule) bool {
		return rule.Action != allow && !theirs.holdsBack(rule.Args["path"], rule)
	})
}

// direct names the built-ins that have an effect on a target of the model's choice.
var direct = map[Effect][]string{
	Read:    {"fs:read_file", "fs:grep"},
	Write:   {"fs:write_file", "fs:str_replace", "fs:patch"},
	Delete:  {"fs:write_file"},
	Connect: {"http:fetch"},
}

// overlaps reports whether o's policy lets it have an effect where t's does.
func (r *reviewer) overlaps(effect Effect, t, o Tool) bool {
	if t.Setting == o.Setting {
		return true
	}
	share := func(ours, theirs []policy.Path) bool {
		return slices.ContainsFunc(ours, func(a policy.Path) bool {
			return slices.ContainsFunc(theirs, func(b policy.Path) bool {
				x, y := r.resolve(hostfs.Anchor(t.Policy.Workspace, a.Path)), r.resolve(hostfs.Anchor(o.Policy.Workspace, b.Path))
				return hostfs.Within(x, y) || hostfs.Within(y, x)
			})
		})
	}
	writes := share(t.Policy.WritePaths, o.Policy.WritePaths)
	connects := t.Policy.Network.Full && !o.Policy.Network.IsNone() ||
		slices.ContainsFunc(t.Policy.Network.Allow, func(d policy.Destination) bool { return secrets.Reaches(o.Policy.Network, d) })
	switch effect {
	case Read:
		return share(readable(t.Policy), readable(o.Policy))
	case Connect:
		return connects
	case Run:
		return writes || connects
	}
	return writes
}

// checkEgress looks across tools, since the model carries data from one to the next.
func (r *reviewer) checkEgress() {
	readers := filter(r.usable, func(t Tool) bool { return t.effects()&Read != 0 })
	senders := filter(r.usable, func(t Tool) bool { return t.effects()&Connect != 0 && r.unasked(t) })
	if len(readers) == 0 || len(senders) == 0 {
		return
	}
	var private, hosts []string
	for _, t := range readers {
		private = append(private, places(t.Policy, readable(t.Policy))...)
		if t.Policy.Flags.AllowHome && t.startsPrograms() {
			private = append(private, "home")
		}
	}
	severity := Warning
	for _, t := range senders {
		hosts = append(hosts, reaches(t)...)
		if t.Hosts == nil && isUnrestricted(t.Policy.Network) {
			severity = Error
		}
	}
	r.add("private-data-with-egress", severity, "agent",
		fmt.Sprintf("one agent can read private files (%s), take in outside content and send data out (%s), so text that it fetches can tell it to leak them",
			some(distinct(private)), some(distinct(hosts))),
		"allow only hosts that nobody else can publish to or read from, hide what is private, or add a rule that asks for "+some(names(senders)))
}

func distinct(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }
