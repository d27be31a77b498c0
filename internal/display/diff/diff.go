// Package diff compares two texts by line, as diff -u does.
package diff

import (
	"fmt"
	"slices"
	"strings"
)

// contextLines is how many unchanged lines stand on each side of a change.
const contextLines = 3

// Unified returns the whole difference between two texts, or "" if there is
// none. Both start after skipped lines of their files.
func Unified(from, to, before, after string, skipped int) string {
	if before == after {
		return ""
	}
	a, b := slices.Collect(strings.Lines(before)), slices.Collect(strings.Lines(after))
	changes := group(compare(a, b))
	var out strings.Builder
	fmt.Fprintf(&out, "--- %s\n+++ %s\n", from, to)
	for len(changes) > 0 {
		n := 1
		for n < len(changes) && changes[n].a-changes[n-1].aEnd <= 2*contextLines {
			n++
		}
		first, last := changes[0], changes[n-1]
		lead, trail := min(first.a, contextLines), min(len(a)-last.aEnd, contextLines)
		fmt.Fprintf(&out, "@@ -%s +%s @@\n", span(skipped+first.a-lead, skipped+last.aEnd+trail), span(skipped+first.b-lead, skipped+last.bEnd+trail))
		at := first.a - lead
		for _, c := range changes[:n] {
			write(&out, ' ', a[at:c.a])
			write(&out, '-', a[c.a:c.aEnd])
			write(&out, '+', b[c.b:c.bEnd])
			at = c.aEnd
		}
		write(&out, ' ', a[at:at+trail])
		changes = changes[n:]
	}
	return out.String()
}

// A change replaces the old lines from a up to aEnd with the new ones from b up to bEnd.
type change struct{ a, aEnd, b, bEnd int }

func group(removed, added []bool) (changes []change) {
	for i, j := 0, 0; i < len(removed) || j < len(added); i, j = i+1, j+1 {
		c := change{i, runEnd(removed, i), j, runEnd(added, j)}
		if i, j = c.aEnd, c.bEnd; i > c.a || j > c.b {
			changes = append(changes, c)
		}
	}
	return changes
}

// runEnd returns the first line from i on that has not changed.
func runEnd(changed []bool, i int) int {
	for i < len(changed) && changed[i] {
		i++
	}
	return i
}

func span(start, end int) string {
	switch end - start {
	case 0:
		return fmt.Sprintf("%d,0", start)
	case 1:
		return fmt.Sprint(end)
	}
	return fmt.Sprintf("%d,%d", start+1, end-start)
}

func write(out *strings.Builder, mark byte, lines []string) {
	for _, line := range lines {
		out.WriteByte(mark)
		out.WriteString(line)
		if !strings.HasSuffix(line, "\n") {
			out.WriteString("\n\\ No newline at end of file\n")
		}
	}
}

// compare marks the lines that are removed from a, and those added in b.
func compare(a, b []string) (removed, added []bool) {
	numbers := map[string]int32{}
	number := func(lines []string) []int32 {
		list := make([]int32, len(lines))
		for i, line := range lines {
			n, known := numbers[line]
			if !known {
				n = int32(len(numbers)) //nolint:gosec // No text has that many lines.
				numbers[line] = n
			}
			list[i] = n
		}
		return list
	}
	x, y := number(a), number(b)
	// A line that the other text lacks has changed for sure, so a rewrite needs no search.
	sharedX, removed := shared(x, y, len(numbers))
	sharedY, added := shared(y, x, len(numbers))
	foundX, foundY := shortestEdit(sharedX, sharedY)
	fillIn(removed, foundX)
	fillIn(added, foundY)
	slide(x, removed, added)
	slide(y, added, removed)
	return removed, added
}

// shared returns the lines that other has too, and marks the rest.
func shared(lines, other []int32, distinct int) (both []int32, alone []bool) {
	has := make([]bool, distinct)
	for _, line := range other {
		has[line] = true
	}
	alone = make([]bool, len(lines))
	for i, line := range lines {
		alone[i] = !has[line]
		if has[line] {
			both = append(both, line)
		}
	}
	return both, alone
}

// fillIn gives the unmarked lines their marks from found, in order.
func fillIn(changed, found []bool) {
	for i := range changed {
		if !changed[i] {
			changed[i], found = found[0], found[1:]
		}
	}
}

// slide places the runs of changed lines that could stand in several places.
// Each joins the runs that it can reach. It then stands opposite a change in the
// other text if it can, and otherwise as late as possible.
func slide(lines []int32, changed, other []bool) {
	// opposed[n] says that the other text changes after its first n unchanged lines.
	opposed := []bool{false}
	for _, c := range other {
		if c {
			opposed[len(opposed)-1] = true
		} else {
			opposed = append(opposed, false)
		}
	}
	var start, end, kept int // the run, and the unchanged lines before it
	up := func() {
		start, end, kept = start-1, end-1, kept-1
		changed[start], changed[end] = true, false
		for start > 0 && changed[start-1] {
			start--
		}
	}
	for ; start < len(lines); start, kept = end+1, kept+1 {
		end = runEnd(changed, start)
		best := -1
		for length := 0; length != end-start; {
			length, best = end-start, -1
			for start > 0 && lines[start-1] == lines[end-1] {
				up()
			}
			for {
				if opposed[kept] {
					best = kept
				}
				if end == len(lines) || lines[start] != lines[end] {
					break
				}
				changed[start], changed[end] = false, true
				start, end, kept = start+1, runEnd(changed, end), kept+1
			}
		}
		for best >= 0 && kept > best {
			up()
		}
	}
}
