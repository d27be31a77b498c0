package fileops

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// FilePatch is what a Patch does to one file.
type FilePatch struct {
	// From is empty for a new file, and To for one that is deleted. If they differ, the file moves.
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	// ExpectFrom and ExpectTo are as [Request.Expect].
	ExpectFrom string `json:"expect_from,omitempty"`
	ExpectTo   string `json:"expect_to,omitempty"`
	// Executable is for a new file.
	Executable bool   `json:"executable,omitempty"`
	Hunks      []Hunk `json:"hunks,omitempty"`
}

// Hunk is a run of changed lines with the lines around it.
type Hunk struct {
	// Lines start with a space, "-" or "+", and have no LF.
	Lines []string `json:"lines"`
	// Line is where the patch says that the hunk starts, counted from 1, or else zero.
	Line int `json:"line,omitempty"`
	// After lists lines that come before the hunk, in order.
	After []string `json:"after,omitempty"`
	// AtEnd says that the hunk ends the file.
	AtEnd bool `json:"at_end,omitempty"`
	// FinalNewline, when set, says whether the file then ends in one.
	FinalNewline *bool `json:"final_newline,omitempty"`
}

// Patched is what a Patch did, or in a preview would do, to one file.
type Patched struct {
	Name    string `json:"name"`
	Created bool   `json:"created,omitempty"`
	Deleted bool   `json:"deleted,omitempty"`
	Private bool   `json:"private,omitempty"`
	// A preview has the texts, less the Skipped lines and the end that they share.
	Before  string `json:"before,omitempty"`
	After   string `json:"after,omitempty"`
	Skipped int    `json:"skipped,omitempty"`
	Binary  bool   `json:"binary,omitempty"`
}

// maxLines bounds a file that is patched, since each line costs PID 1 memory.
const maxLines = 1 << 20

// textLine is a line of a file. Only the last one may lack an ending.
type textLine struct{ text, ending string }

// applyHunks patches a file's bytes. Like edit, it leaves all other bytes as they were.
func applyHunks(ctx context.Context, path string, raw []byte, hunks []Hunk, given charset) ([]byte, error) {
	if len(hunks) == 0 {
		return raw, nil
	}
	c := given.of(raw)
	if kind := c.binaryKind(raw); kind != "" {
		return nil, notText(path, kind, int64(len(raw)))
	}
	text := c.decode(raw)
	if !c.restores(raw, text) {
		return nil, c.lossy(path)
	}
	if c.name == "" && !utf8.Valid(text) && slices.ContainsFunc(hunks, func(h Hunk) bool { return !isASCII([]byte(strings.Join(h.Lines, ""))) }) {
		return nil, needsCharset(path, "its hunks are not plain ASCII")
	}
	// In a file that has an LF, a lone CR is text, as it is to diff.
	separator := "\n"
	if !bytes.Contains(text, []byte("\n")) && bytes.Contains(text, []byte("\r")) {
		separator = "\r"
	}
	if bytes.Count(text, []byte(separator)) > maxLines {
		return nil, failure(TooLarge, "%s has more than the %d lines that can be patched", path, maxLines).hint("use fs:str_replace")
	}
	p := patcher{path: path, text: text, old: splitLines(string(text), separator), marked: c.mark != ""}
	p.finalNewline = len(p.old) == 0 || p.old[len(p.old)-1].ending != ""
	for i, h := range hunks {
		if err := p.apply(ctx, i+1, h); err != nil {
			return nil, err
		}
	}
	patched, err := c.encode(path, p.finish())
	return slices.Concat([]byte(c.mark), patched), err
}

func splitLines(text, separator string) (lines []textLine) {
	for line := range strings.SplitAfterSeq(text, separator) {
		body, ended := strings.CutSuffix(line, separator)
		if ended {
			body = strings.TrimSuffix(body, "\r")
		}
		if line != "" {
			lines = append(lines, textLine{body, line[len(body):]})
		}
	}
	return lines
}

// patcher applies a file's hunks in order.
type patcher struct {
	path     string
	text     []byte
	marked   bool
	old, new []textLine
	// at is the first old line that is not yet dealt with, and drift how far the last hunk lay from its stated line.
	at, drift    int
	finalNewline bool
	// taken holds the start and end of each hunk so far.
	taken [][2]int
}

func (p *patcher) apply(ctx context.Context, number int, h Hunk) error {
	var wanted []string
	for _, line := range h.Lines {
		if line[0] != '+' {
			wanted = append(wanted, p.clean(line[1:]))
		}
	}
	start, err := p.find(ctx, number, h, wanted)
	if err != nil {
		return err
	}
	p.new, p.at = append(p.new, p.old[p.at:start]...), start
	for _, line := range h.Lines {
		switch line[0] {
		case '+':
			p.new = append(p.new, textLine{p.clean(line[1:]), p.endingAt(p.at - 1)})
		case '-':
			p.at++
		default:
			p.new = append(p.new, textLine{p.old[p.at].text, p.endingAt(p.at)})
			p.at++
		}
	}
	p.taken = append(p.taken, [2]int{start, p.at})
	if h.FinalNewline != nil {
		p.finalNewline = *h.FinalNewline
	}
	return nil
}

// clean takes from a patch's line what the file itself decides: its mark, and the CR of a CRLF.
func (p *patcher) clean(line string) string {
	if p.marked {
		line = strings.TrimPrefix(line, utf8Mark)
	}
	if len(p.old) == 0 {
		return line
	}
	return strings.TrimSuffix(line, "\r")
}

// endingAt is the ending of an old line, or of the nearest that has one.
func (p *patcher) endingAt(i int) string {
	for i = min(max(i, 0), len(p.old)-1); i >= 0; i-- {
		if p.old[i].ending != "" {
			return p.old[i].ending
		}
	}
	return "\n"
}

// find returns the line at which a hunk starts. Where several fit and nothing picks one, it refuses.
func (p *patcher) find(ctx context.Context, number int, h Hunk, wanted []string) (int, error) {
	from, err := p.afterAnchors(number, h.After, wanted)
	if err != nil {
		return 0, err
	}
	last, stated := len(p.old)-len(wanted), h.Line-1+p.drift
	if h.AtEnd || len(wanted) == 0 && h.Line == 0 && len(h.After) == 0 {
		from = max(from, last)
	}
	if len(wanted) == 0 && h.Line > 0 && (stated < from || stated > last) {
		return 0, failure(Failed, "hunk %d of %s has no context, and its line %d does not fit the file; nothing was written", number, p.path, h.Line).
			hint("give it some of the lines around it")
	}
	fits := func(i int, same func(textLine, string) bool) bool {
		return i >= 0 && i <= last && slices.EqualFunc(p.old[i:i+len(wanted)], wanted, same) && !p.isTaken(i, i+len(wanted))
	}
	search := func(same func(textLine, string) bool, most int) (found []int) {
		for i := from; i <= last && len(found) < most && ctx.Err() == nil; i++ {
			if fits(i, same) {
				found = append(found, i)
			}
		}
		return found
	}
	var found []int
	named := true
	if h.Line > 0 && (stated >= from || !h.AtEnd) && fits(stated, loosely) {
		found = []int{stated}
	} else if named = len(h.After) > 0; named {
		found = search(loosely, 1)
	} else if found = search(exactly, 2); found == nil {
		found = search(loosely, 2)
	}
	// The place that it names and one that fits better have an equal claim.
	if named && found != nil && !fits(found[0], exactly) {
		found = append(found, search(exactly, 1)...)
	}
	order := fmt.Sprintf("hunks go in the file's order, and the one before ended at line %d", p.at)
	switch {
	case ctx.Err() != nil:
		return 0, ctx.Err()
	case found == nil:
		advice := nearMiss(p.text, []byte(strings.Join(wanted, "\n")))
		if p.at > 0 {
			advice += "; " + order
		}
		return 0, failure(Failed, "hunk %d does not fit %s; nothing was written", number, p.path).hint("%s", advice)
	case found[0] < p.at:
		return 0, failure(Failed, "hunk %d of %s fits at line %d, which is out of the file's order; nothing was written", number, p.path, found[0]+1).hint("%s", order)
	case len(found) > 1:
		return 0, failure(Failed, "hunk %d of %s fits at line %d and again at line %d; nothing was written", number, p.path, slices.Min(found)+1, slices.Max(found)+1).
			hint("give it more of the lines around it")
	case h.Line > 0:
		p.drift = found[0] + 1 - h.Line
	}
	return found[0], nil
}

func exactly(l textLine, want string) bool { return l.text == want }

func loosely(l textLine, want string) bool {
	return strings.TrimRight(l.text, " \t\r") == strings.TrimRight(want, " \t\r")
}

// isTaken reports whether an earlier hunk has dealt with all of these old lines.
func (p *patcher) isTaken(start, end int) bool {
	i, found := slices.BinarySearchFunc(p.taken, start, func(t [2]int, start int) int { return cmp.Compare(t[0], start) })
	if !found {
		i--
	}
	return start < p.at && i >= 0 && end <= p.taken[i][1]
}

// afterAnchors returns the line from which to look for a hunk. That may lie behind the last hunk, in the same class or function.
func (p *patcher) afterAnchors(number int, anchors, wanted []string) (int, error) {
	from := p.at
	for n, anchor := range anchors {
		// Each further one lies within the one before.
		at := p.lineOf(from, n == 0, func(l textLine) bool { return strings.TrimSpace(l.text) == anchor })
		if at < 0 {
			at = p.lineOf(from, n == 0, func(l textLine) bool { return strings.HasPrefix(strings.TrimSpace(l.text), anchor) })
		}
		if at < 0 {
			return 0, failure(Failed, "hunk %d of %s comes after the line %.200q, which the file lacks there; nothing was written", number, p.path, anchor).
				hint("after @@, copy a line of the file, or write nothing")
		}
		// The hunk's own context may begin with that line.
		if from = at; len(wanted) == 0 || strings.TrimSpace(wanted[0]) != strings.TrimSpace(p.old[at].text) {
			from++
		}
	}
	return from, nil
}

// lineOf returns the next line that matches, or else the nearest earlier one if back is set, or else -1.
func (p *patcher) lineOf(from int, back bool, matches func(textLine) bool) int {
	if i := slices.IndexFunc(p.old[from:], matches); i >= 0 {
		return from + i
	}
	for i := from - 1; back && i >= 0; i-- {
		if matches(p.old[i]) {
			return i
		}
	}
	return -1
}

func (p *patcher) finish() []byte {
	lines := append(p.new, p.old[p.at:]...)
	out := make([]byte, 0, len(p.text))
	for i, line := range lines {
		if out = append(out, line.text...); i < len(lines)-1 || p.finalNewline {
			// The old last line may have had no ending, and now be followed by others.
			out = append(out, cmp.Or(line.ending, p.endingAt(len(p.old)))...)
		}
	}
	return out
}
