package fs

import (
	"cmp"
	"strings"

	"github.com/mitten/mitten/internal/fileops"
)

const (
	beginPatch = "*** Begin Patch"
	endPatch   = "*** End Patch"
)

// parseEnvelope reads OpenAI's apply_patch text, which starts at lines[first].
func parseEnvelope(lines []string, first int) ([]fileops.FilePatch, error) {
	var files []fileops.FilePatch
	var file *fileops.FilePatch
	for i := first + 1; i < len(lines); i++ {
		line := lines[i]
		verb, name, _ := strings.Cut(line, ":")
		switch name = strings.TrimSpace(name); {
		case strings.TrimRight(line, " \t\r") == endPatch:
			if rest := strings.Join(lines[i+1:], "\n"); strings.Contains(rest, "*** ") {
				return nil, badPatch("it goes on after the %s on line %d", endPatch, i+1)
			}
			return files, checkEnvelope(files)
		case name != "" && verb == "*** Add File":
			files = append(files, fileops.FilePatch{To: name})
		case name != "" && verb == "*** Delete File":
			files = append(files, fileops.FilePatch{From: name})
		case name != "" && verb == "*** Update File":
			files = append(files, fileops.FilePatch{From: name, To: name})
		case name != "" && verb == "*** Move to" && file != nil && file.From == file.To && file.Hunks == nil:
			file.To = name
		case line == "" && (file == nil || file.Hunks == nil || endsPart(lines[i:])):
			continue
		case file == nil || !addLine(file, line):
			return nil, badPatch("line %d, %.80q, has no place there", i+1, line).
				WithHint("after *** Add File: each line starts with +, and after *** Update File: with @@, a space, - or +")
		}
		file = &files[len(files)-1]
	}
	return nil, badPatch("it lacks its last line, %s, and may have been cut short", endPatch)
}

// endsPart reports whether only blank lines come before the next heading.
func endsPart(lines []string) bool {
	const lookAhead = 100
	for _, line := range lines[:min(len(lines), lookAhead)] {
		if line != "" {
			return strings.HasPrefix(line, "*** ") && line != "*** End of File" || strings.HasPrefix(line, "@@")
		}
	}
	return false
}

// addLine adds a line to the file's last hunk, or starts a new one. It says whether the line belongs there.
func addLine(file *fileops.FilePatch, line string) bool {
	if file.From == "" && line == "" {
		line = "+"
	}
	if file.To == "" || file.From == "" && line[0] != '+' {
		return false
	}
	anchor, starts := strings.CutPrefix(line, "@@")
	if n := len(file.Hunks); n == 0 || starts && file.Hunks[n-1].Lines != nil {
		file.Hunks = append(file.Hunks, fileops.Hunk{})
	}
	h := &file.Hunks[len(file.Hunks)-1]
	switch line = cmp.Or(line, " "); {
	case starts:
		// A unified diff's numbers say nothing here.
		if anchor = strings.TrimSpace(anchor); anchor != "" && !hunkHeader().MatchString(line) {
			h.After = append(h.After, anchor)
		}
	case line == "*** End of File":
		h.AtEnd = true
	case strings.Contains(" +-", line[:1]):
		h.Lines = append(h.Lines, line)
	default:
		return false
	}
	return true
}

func checkEnvelope(files []fileops.FilePatch) error {
	for _, f := range files {
		if n := len(f.Hunks); n == 0 && f.From == f.To || n > 0 && f.Hunks[n-1].Lines == nil {
			return badPatch("its update of %.200q has a hunk with no lines", f.From)
		}
	}
	return nil
}
