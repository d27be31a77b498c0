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
	from := p.at
	for _, anchor := range h.After {
		isAnchor := func(l textLine) bool { return strings.TrimSpace(l.text) == anchor }
		startsSo := func(l textLine) bool { return strings.HasPrefix(strings.TrimSpace(l.text), anchor) }
		if i := slices.IndexFunc(p.old[from:], isAnchor); i >= 0 {
			from += i
		} else if slices.ContainsFunc(p.old[:from], isAnchor) {
			continue // An earlier hunk in the same class or function has passed it.
		} else if i = slices.IndexFunc(p.old[from:], startsSo); i >= 0 {
			from += i
		} else if slices.ContainsFunc(p.old[:from], startsSo) {
			continue
		} else {
			return 0, failure(Failed, "hunk %d of %s comes after the line %.200q, which the file lacks; nothing was written", number, p.path, anchor).
				hint("after @@, copy a line of the file, or write nothing")
		}
		// The hunk's own context may begin with that line.
		if len(wanted) == 0 || strings.TrimSpace(wanted[0]) != strings.TrimSpace(p.old[from].text) {
			from++
		}
	}
	last, stated := len(p.old)-len(wanted), h.Line-1+p.drift
	if h.AtEnd || len(wanted) == 0 && h.Line == 0 && len(h.After) == 0 {
		from = max(from, last)
	}
	if len(wanted) == 0 && h.Line > 0 && (stated < from || stated > last) {
		return 0, failure(Failed, "hunk %d of %s has no context, and its line %d does not fit the file; nothing was written", number, p.path, h.Line).
			hint("give it some of the lines around it")
	}
	exactly := func(l textLine, want string) bool { return l.text == want }
	loosely := func(l textLine, want string) bool {
		return strings.TrimRight(l.text, " \t\r") == strings.TrimRight(want, " \t\r")
	}
	for _, same := range []func(textLine, string) bool{exactly, loosely} {
		fits := func(i int) bool {
			return i >= from && i <= last && slices.EqualFunc(p.old[i:i+len(wanted)], wanted, same)
		}
		if h.Line > 0 && fits(stated) {
			return stated, nil
		}
		var found []int
		for i := from; i <= last && len(found) < 2 && ctx.Err() == nil; i++ {
			if fits(i) {
				found = append(found, i)
			}
		}
		switch {
		case ctx.Err() != nil:
			return 0, ctx.Err()
		case len(found) > 1 && len(h.After) == 0:
			return 0, failure(Failed, "hunk %d of %s fits at line %d and again at line %d; nothing was written", number, p.path, found[0]+1, found[1]+1).
				hint("give it more of the lines around it")
		case len(found) > 0:
			if h.Line > 0 {
				p.drift = found[0] + 1 - h.Line
			}
			return found[0], nil
		}
	}
	advice := nearMiss(p.text, []byte(strings.Join(wanted, "\n")))
	if p.at > 0 {
		advice += fmt.Sprintf("; hunks go in the file's order, and the one before ended at line %d", p.at)
	}
	return 0, failure(Failed, "hunk %d does not fit %s; nothing was written", number, p.path).hint("%s", advice)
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
