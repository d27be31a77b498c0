package fs

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/bluekeyes/go-gitdiff/gitdiff"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/fileops"
)

// parseUnified reads the output of git diff or diff -u.
func parseUnified(lines []string) ([]fileops.FilePatch, error) {
	lines, numbered, err := recount(lines)
	if err != nil {
		return nil, err
	}
	text := strings.Join(lines, "\n") + "\n"
	files, _, err := gitdiff.Parse(strings.NewReader(text))
	if err != nil {
		return nil, badPatch("%s", strings.TrimPrefix(err.Error(), "gitdiff: "))
	}
	// Only beneath a "diff --git" line does the library take a/ and b/ off.
	prefixed := prefixedNames(lines)
	var patches []fileops.FilePatch
	for _, f := range files {
		name := display.Name(cmp.Or(f.NewName, f.OldName))
		switch mode := cmp.Or(f.NewMode, f.OldMode); {
		case f.IsBinary:
			return nil, unsupported("a change to the binary file " + name)
		case f.IsCopy:
			return nil, unsupported("a copy, to " + name)
		case mode != 0 && mode&0o170000 != 0o100000:
			return nil, unsupported("the link or submodule " + name)
		case f.OldMode != 0 && f.NewMode != 0 && f.OldMode != f.NewMode:
			return nil, unsupported("a new mode for " + name)
		}
		p := fileops.FilePatch{
			From: cmp.Or(prefixed[f.OldName], f.OldName), To: cmp.Or(prefixed[f.NewName], f.NewName), Executable: f.IsNew && f.NewMode&0o100 != 0,
		}
		if f.IsNew {
			p.From = ""
		} else if f.IsDelete {
			p.To = ""
		}
		for _, fragment := range f.TextFragments {
			if len(numbered) == 0 {
				return nil, badPatch("a hunk of %s is malformed", name)
			}
			p.Hunks, numbered = append(p.Hunks, hunkOf(fragment, numbered[0])), numbered[1:]
		}
		patches = append(patches, p)
	}
	if len(numbered) > 0 {
		return nil, badPatch("a hunk has no --- and +++ lines before it")
	}
	return patches, nil
}

func hunkOf(f *gitdiff.TextFragment, numbered bool) (h fileops.Hunk) {
	if numbered {
		h.Line = int(f.OldPosition)
		if f.OldLines == 0 { // The number is then that of the line before.
			h.Line++
		}
	}
	finalNewline := true
	for _, line := range f.Lines {
		h.Lines = append(h.Lines, line.Op.String()+strings.TrimSuffix(line.Line, "\n"))
		if h.AtEnd = h.AtEnd || line.NoEOL(); line.New() {
			finalNewline = !line.NoEOL()
		}
	}
	if h.AtEnd {
		h.FinalNewline = &finalNewline
	}
	return h
}

// prefixedNames maps the names in plain headers that use git's a/ and b/ to the files that they mean.
func prefixedNames(lines []string) map[string]string {
	names, inGit := map[string]string{}, false
	for i, line := range lines {
		if strings.HasPrefix(line, "diff --git ") || strings.HasPrefix(line, "@@") {
			inGit = line[0] == 'd'
		}
		if inGit || !startsFile(lines[i:]) {
			continue
		}
		before, _, _ := strings.Cut(line[4:], "\t")
		after, _, _ := strings.Cut(lines[i+1][4:], "\t")
		if (strings.HasPrefix(before, "a/") || before == "/dev/null") && (strings.HasPrefix(after, "b/") || after == "/dev/null") {
			names[before], names[after] = before[2:], after[2:]
		}
	}
	return names
}

func startsFile(lines []string) bool {
	return len(lines) > 2 && strings.HasPrefix(lines[0], "--- ") && strings.HasPrefix(lines[1], "+++ ") && strings.HasPrefix(lines[2], "@@")
}

var hunkHeader = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@`)
})

// recount corrects each hunk's header, as git apply --recount does: a model often miscounts, and
// a parser that believed it would drop the hunk's last lines. It says which hunks gave a line number.
func recount(lines []string) (_ []string, numbered []bool, _ error) {
	lines = slices.Clone(lines)
	for i := 0; i < len(lines); i++ {
		lines[i] = strings.TrimRight(lines[i], " \r") // It is no part of a hunk.
		if strings.HasPrefix(lines[i], "Binary files ") {
			return nil, nil, unsupported("a change to a binary file")
		} else if !strings.HasPrefix(lines[i], "@@") {
			continue
		}
		start, statedOld, statedNew := 1, -1, -1
		m := hunkHeader().FindStringSubmatch(lines[i])
		if m != nil {
			start, _ = strconv.Atoi(m[1])
			statedOld, _ = strconv.Atoi(cmp.Or(m[2], "1"))
			statedNew, _ = strconv.Atoi(cmp.Or(m[3], "1"))
		}
		end := i + 1
		for end < len(lines) && (lines[end] == "" || strings.Contains(` +-\`, lines[end][:1])) && !startsFile(lines[end:]) {
			end++
		}
		if end < len(lines) && resumes(lines[end:]) {
			return nil, nil, badPatch("line %d, %.80q, is inside a hunk but starts with none of a space, - and +", end+1, lines[end])
		}
		old, new := countSides(lines[i+1 : end])
		// Blank lines and git's signature may follow a hunk, and are part of it only if its header says so.
		for (old != statedOld || new != statedNew) && (lines[end-1] == "" || lines[end-1] == "-- " && old == statedOld+1 && new == statedNew) {
			if end--; lines[end] == "" {
				new--
			}
			old--
		}
		if old > 0 {
			start = max(start, 1)
		}
		lines[i] = fmt.Sprintf("@@ -%d,%d +%d,%d @@", start, old, min(new, 1), new)
		numbered, i = append(numbered, m != nil), end-1
	}
	return lines, numbered, nil
}

func countSides(body []string) (old, new int) {
	for _, line := range body {
		switch cmp.Or(line, " ")[0] {
		case ' ':
			old, new = old+1, new+1
		case '-':
			old++
		case '+':
			new++
		}
	}
	return old, new
}

// resumes reports whether a changed line comes before the next header, which means that a hunk was broken off.
func resumes(lines []string) bool {
	for i, line := range lines {
		if strings.HasPrefix(line, "diff ") || strings.HasPrefix(line, "@@") || strings.HasPrefix(line, "From ") || startsFile(lines[i:]) {
			return false
		} else if strings.HasPrefix(line, "+") || strings.HasPrefix(line, "-") {
			return true
		}
	}
	return false
}

func unsupported(what string) error {
	return badPatch("it holds %s, which fs:patch does not apply", what).WithHint("use git apply in the shell")
}
