package rules

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/permit/cmdline"
)

// matchCommand matches the commands that a call would run, however it spells them.
func (a argument) matchCommand(s *subject) fit {
	command, _ := s.values["command"].(string)
	env, _ := s.values["env"].(map[string]any)
	list, direct := s.values["args"].([]any)
	args, names := flatten(nil, "", list), slices.Sorted(maps.Keys(env))
	if s.line == nil && direct {
		s.line = new(cmdline.Program(command, args, names...))
	} else if s.line == nil {
		s.line = new(cmdline.Parse(command, names...))
	}
	whole := strings.Join(append([]string{command}, args...), " ")
	if a.restricts {
		return a.catches(whole, *s.line)
	}
	// A pattern with no wildcard vouches for the very line that it spells out.
	spelled := !direct && len(env) == 0 && !strings.ContainsAny(whole, `*?\`) && slices.Contains(a.globs, whole)
	return sureIf(spelled || slices.Contains(a.globs, "*") || a.vouchesFor(*s.line))
}

// catches looks for the pattern in any command of the line.
func (a argument) catches(whole string, line cmdline.Line) fit {
	if a.pattern.match(whole) {
		return sure
	}
	best := none
	if slices.ContainsFunc(line.Doubts, func(d cmdline.Doubt) bool { return d.Subject == "" || d.Piped }) {
		best = possible
	}
	for _, c := range line.Commands {
		if c.Launches() && a.mayLaunch(c.Args) {
			best = possible
		}
		for _, name := range append(a.spellings(c.Name), path.Base(c.Name)) {
			text := spell(name, c.Args)
			// With the blank, "rm *" also catches a bare rm.
			if a.pattern.match(text) || a.pattern.match(text+" ") {
				return sure
			}
			if a.mayBecome(name, c.Args) {
				best = possible
			}
		}
	}
	return best
}

// mayLaunch reports whether the pattern matches from one of a launcher's first arguments on.
func (a argument) mayLaunch(args []cmdline.Word) bool {
	const maxOptions = 32
	for i, arg := range args[:min(len(args), maxOptions)] {
		if text := spell(cmdline.Name(arg.Text), args[i+1:]); a.pattern.match(text) || a.pattern.match(text+" ") {
			return true
		}
	}
	return false
}

// mayBecome reports whether a computed argument stands where the pattern still has plain text.
func (a argument) mayBecome(name string, args []cmdline.Word) bool {
	at := slices.IndexFunc(args, func(w cmdline.Word) bool { return !w.Literal })
	if at < 0 {
		return false
	}
	known := spell(name, args[:at]) + " " + args[at].Prefix()
	return slices.ContainsFunc(a.globs, func(glob string) bool { return strings.HasPrefix(head(glob), known) })
}

// vouchesFor needs every command of the line to match, and none to be hidden.
func (a argument) vouchesFor(line cmdline.Line) bool {
	for _, doubt := range line.Doubts {
		// A pattern that matches "bash build.sh" accepts that it runs a script.
		if doubt.Subject == "" || strings.HasSuffix(doubt.Subject, "=") {
			return false
		}
	}
	for _, c := range line.Commands {
		// Or "./bin/*" would allow ./bin/../anything.
		if strings.Contains(strings.TrimLeft(c.Name, "./"), "/../") {
			return false
		}
		matches := func(name string) bool {
			text := spell(name, c.Args)
			return a.pattern.match(text) || a.pattern.match(text+" ")
		}
		if !slices.ContainsFunc(a.spellings(c.Name), matches) {
			return false
		}
	}
	return len(line.Commands) > 0
}

// spellings puts back the system folder that cmdline drops, for a pattern that names this program in one.
func (a argument) spellings(name string) []string {
	names := []string{name}
	for _, glob := range a.globs {
		if program, _, _ := strings.Cut(head(glob), " "); program != name && cmdline.Name(program) == name {
			names = append(names, program)
		}
	}
	return names
}

func spell(name string, args []cmdline.Word) string {
	words := []string{name}
	for _, arg := range args {
		words = append(words, arg.Text)
	}
	return strings.Join(words, " ")
}
