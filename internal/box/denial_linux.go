//go:build amd64 || arm64

package box

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/history/protect"
)

const maxDenials = 50

// Explain says whether the policy blocks reading, or writing, an absolute path
// as the sandbox spells it. It opens nothing.
func (b *Box) Explain(file string, write bool) (Denial, bool) { return b.guard.Explain(file, write) }

// explainFailure says whether the policy can be why an attempt on a file failed so.
func (b *Box) explainFailure(file, dir string, errno unix.Errno) (Denial, bool) {
	if !path.IsAbs(file) {
		file = path.Join(dir, file)
	}
	return b.guard.Blame(file, errno)
}

// symptoms are how programs word the errors that the policy causes.
var symptoms = []struct {
	text  string
	errno unix.Errno
}{
	{"read-only file system", unix.EROFS},
	{"resource busy", unix.EBUSY},
	{"permission denied", unix.EACCES},
	{"no such file or directory", unix.ENOENT},
	{"directory nonexistent", unix.ENOENT},
}

// addDenial adds to a bounded list that has each refusal once.
func addDenial(denials []Denial, d Denial) (_ []Denial, added bool) {
	if len(denials) >= maxDenials || slices.ContainsFunc(denials, func(old Denial) bool { return old.Target == d.Target && (d.Kind != "network" || old.Hint == d.Hint) }) {
		return denials, false
	}
	return append(denials, d), true
}

func refusedCall(name string) Denial {
	hint := "no sandbox may make this system call, and no setting allows it"
	if name == "unshare" {
		hint = "no sandbox may make namespaces; turn the program's own sandbox off, as with Chromium's --no-sandbox"
	}
	return Denial{Kind: protect.Call, Target: name, Hint: hint}
}

// blamedCalls keeps the refused calls that can be why a command failed. Node tries io_uring at each start, and does without.
func blamedCalls(calls []Denial, code int, stderr string) []Denial {
	return slices.DeleteFunc(calls, func(d Denial) bool {
		return code == 0 || d.Target == "io_uring_setup" && !strings.Contains(stderr, "uring") && !strings.Contains(stderr, "not permitted")
	})
}

// DenialsIn finds the refusals in what a command wrote to its terminal.
func (b *Box) DenialsIn(text string) []Denial {
	return b.denialsIn(nil, strings.ReplaceAll(text, "\r", ""), b.plan.Workspace)
}

// denialsIn adds the paths that a command complained of and that the policy does block.
func (b *Box) denialsIn(denials []Denial, stderr, dir string) []Denial {
	add := func(d Denial) { denials, _ = addDenial(denials, d) }
	for line := range strings.Lines(stderr) {
		lower := strings.ToLower(line)
		if b.plan.Setup.NoSpawn && (strings.Contains(lower, "operation not permitted") || strings.Contains(lower, "cannot fork")) {
			add(Denial{Kind: "spawn", Target: "a new process", Hint: "allow it with policy.allow_spawn"})
		}
		for _, symptom := range symptoms {
			if !strings.Contains(lower, symptom.text) {
				continue
			}
			for _, file := range pathsIn(line, symptom.errno) {
				if denial, blocked := b.explainFailure(file, dir, symptom.errno); blocked && (denial.Kind != "exec" || triedToStart(lower, file)) {
					add(denial)
				}
			}
			break
		}
	}
	return denials
}

// hiddenIn adds the hidden files that a command's arguments name. Such a file
// reads as empty with no error, which must not pass for its content.
func (b *Box) hiddenIn(denials []Denial, args []string, dir string) []Denial {
	named := map[string]bool{}
	for _, arg := range args {
		for word := range strings.FieldsFuncSeq(arg, func(r rune) bool { return strings.ContainsRune(" \t\n'\"`;&|<>()=,", r) }) {
			if !path.IsAbs(word) {
				word = path.Join(dir, word)
			}
			named[word] = true
		}
	}
	for _, hidden := range b.guard.Blanks() {
		if named[hidden.Target] {
			denials, _ = addDenial(denials, hidden)
		}
	}
	return denials
}

// triedToStart tells a refused program from a file that could not be read, since both give EACCES.
func triedToStart(line, file string) bool {
	return strings.HasSuffix(path.Dir(file), "bin") || strings.Contains(line, "sh: ") || strings.Contains(line, "exec") || strings.HasPrefix(line, "env: ")
}

// pathsIn guesses which parts of an error message are paths.
func pathsIn(line string, errno unix.Errno) []string {
	var files []string
	// A quoted name is whole, spaces and all.
	for _, quotes := range [][2]string{{"'", "'"}, {`"`, `"`}, {"‘", "’"}} {
		for rest := line; ; {
			before, after, _ := strings.Cut(rest, quotes[0])
			rest = after
			if strings.HasSuffix(before, "n") && strings.HasPrefix(after, "t ") {
				continue // as in "can't"
			}
			name, after, closed := strings.Cut(after, quotes[1])
			if !closed {
				break
			}
			files, rest = append(files, name), after
		}
	}
	if len(files) > 0 {
		return files
	}
	parts := strings.Split(strings.TrimSpace(line), ": ")
	for i, part := range parts[:len(parts)-1] {
		name := part
		if at := strings.Index(part, " /"); !strings.HasPrefix(part, "/") && at >= 0 {
			name = part[at+1:]
		} else if !strings.HasPrefix(part, "/") {
			name = part[strings.LastIndexByte(part, ' ')+1:]
		}
		// Of several parts, the first names the program that speaks. A bare word
		// is a path only just before the error, and never explains a refused write.
		if (i > 0 || len(parts) == 2) && (strings.ContainsAny(name, "/.") || i == len(parts)-2 && errno != unix.EROFS) {
			files = append(files, name)
		}
	}
	return files
}
