package cli

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/review"
)

// formatReview lays a report out in width columns, with all of its text escaped.
func formatReview(found review.Report, width int) string {
	var out strings.Builder
	width = max(width, 60)
	rows := [][]string{{"TOOL", "READ", "WRITE", "REACH", "SPEND", "APPROVAL"}}
	for _, t := range found.Tools {
		if t.Available {
			rows = append(rows, []string{display.ForTerminal(t.Name, ""), cell(t.Read, ", "), cell(t.Write, ", "), cell(t.Reach, ", "), cell(t.Spend, ", "), cell(t.Approver, "; ")})
		}
	}
	if len(rows) > 1 {
		writeTable(&out, mergeRows(rows), width)
	} else {
		out.WriteString("No tool is available.\n")
	}
	if found.Unattended {
		out.WriteString("\n")
		writeParagraph(&out, "", "", "Unattended: no call waits for a person. One that needs approval fails at once, with an id for mitten approvals.", width)
	}
	heading := "\nUnavailable\n"
	for _, t := range found.Tools {
		if !t.Available {
			out.WriteString(heading)
			heading = ""
			writeParagraph(&out, "  ", "    ", t.Name+": "+t.Reason, width)
		}
	}
	for _, list := range []struct {
		heading string
		files   []string
	}{{"Hidden from every tool (--read FILE shows one)", found.Hidden}, {"Shown without their credentials", found.Scrubbed}} {
		if len(list.files) > 0 {
			out.WriteString("\n" + list.heading + "\n")
		}
		for _, file := range list.files {
			out.WriteString("  " + display.ForTerminal(file, "") + "\n")
		}
	}

	counts := map[string]int{}
	for _, f := range found.Findings {
		label := string(f.Severity)
		if f.Accepted {
			label = "accepted"
		}
		counts[label]++
		out.WriteString("\n")
		writeParagraph(&out, "", "    ", fmt.Sprintf("%s: %s (%s)", label, f.ID, f.Subject), width)
		writeParagraph(&out, "  ", "  ", f.Message, width)
		for line := range strings.Lines(f.Diff) {
			fmt.Fprintf(&out, "    | %s\n", display.ForTerminal(strings.TrimSuffix(line, "\n"), ""))
		}
		if f.Accepted {
			writeParagraph(&out, "  reason: ", "    ", f.Reason, width)
		} else {
			writeParagraph(&out, "  fix: ", "    ", f.Fix, width)
		}
	}
	fmt.Fprintf(&out, "\nFindings: %d error, %d warning, %d info, %d accepted\n", counts["error"], counts["warning"], counts["info"], counts["accepted"])
	if !found.OK {
		writeParagraph(&out, "", "", "Fix each error, or accept it in the config: review: {accept: [{id: ID, subject: SUBJECT, reason: WHY}]}", width)
	}
	return out.String()
}

func cell(items []string, separator string) string {
	if len(items) == 0 {
		return "-"
	}
	return display.ForTerminal(strings.Join(items, separator), "")
}

// mergeRows gives tools that may do the same one row, with a name on each line.
func mergeRows(rows [][]string) [][]string {
	var merged [][]string
	for _, row := range rows {
		if i := slices.IndexFunc(merged, func(m []string) bool { return slices.Equal(m[1:], row[1:]) }); i >= 0 {
			merged[i][0] += "\n" + row[0]
		} else {
			merged = append(merged, row)
		}
	}
	return merged
}

func writeTable(out *strings.Builder, rows [][]string, width int) {
	const gap = 2
	widths := columnWidths(rows, width-gap*(len(rows[0])-1))
	for n, row := range rows {
		if n > 1 {
			out.WriteString("\n")
		}
		cells, height := make([][]string, len(row)), 0
		for i, text := range row {
			for part := range strings.SplitSeq(text, "\n") {
				cells[i] = append(cells[i], wrapText(part, widths[i])...)
			}
			height = max(height, len(cells[i]))
		}
		for y := range height {
			var line strings.Builder
			for i, lines := range cells {
				text := ""
				if y < len(lines) {
					text = lines[y]
				}
				fmt.Fprintf(&line, "%-*s", widths[i]+gap, text)
			}
			out.WriteString(strings.TrimRight(line.String(), " ") + "\n")
		}
	}
}

// columnWidths narrows the columns until they fit in room: first where that
// breaks no word, so that names and paths can be searched for.
func columnWidths(rows [][]string, room int) []int {
	widths, words := make([]int, len(rows[0])), make([]int, len(rows[0]))
	for _, row := range rows {
		for i, text := range row {
			for line := range strings.SplitSeq(text, "\n") {
				widths[i] = max(widths[i], min(utf8.RuneCountInString(line), room))
			}
			for word := range strings.FieldsSeq(text) {
				words[i] = max(words[i], utf8.RuneCountInString(word))
			}
		}
	}
	excess := -room
	for _, w := range widths {
		excess += w
	}
	for ; excess > 0; excess-- {
		widest := -1
		for i, w := range widths {
			if w > words[i] && (widest < 0 || w > widths[widest]) {
				widest = i
			}
		}
		if widest < 0 {
			widest = slices.Index(widths, slices.Max(widths))
		}
		widths[widest]--
	}
	return widths
}

func writeParagraph(out *strings.Builder, first, rest, text string, width int) {
	for _, line := range wrapText(display.ForTerminal(text, ""), width-max(len(first), len(rest))) {
		out.WriteString(first + line + "\n")
		first = rest
	}
}

// wrapText breaks text at spaces, and inside a word only if it is longer than a line.
func wrapText(text string, width int) []string {
	var lines []string
	rest := []rune(text)
	for len(rest) > width {
		end := width
		for end > 0 && rest[end] != ' ' {
			end--
		}
		next := end + 1
		if end == 0 {
			end, next = width, width
		}
		lines, rest = append(lines, string(rest[:end])), rest[next:]
	}
	return append(lines, string(rest))
}
