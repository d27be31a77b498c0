package cli

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/review"
)

func TestReviewIsEscapedAndFitsTheScreen(t *testing.T) {
	const odd = "a\x1b[2J\u202eb\nforged"
	list := []string{odd, strings.Repeat("/long", 40)}
	found := review.Report{
		Tools: []review.Row{
			{Name: odd, Available: true, Read: list, Write: list, Reach: list, Spend: list, Approver: list},
			{Name: odd, Reason: odd},
		},
		Findings: []review.Finding{{ID: "x", Subject: odd, Message: odd, Fix: odd}, {ID: "y", Accepted: true, Reason: odd}},
	}
	for _, width := range []int{60, 80, 200} {
		text := formatReview(found, width)
		if strings.ContainsAny(text, "\x1b\u202e") || strings.Contains(text, "b\nforged") || !strings.Contains(text, `a\x1b[2J\u202eb\nforged`) {
			t.Errorf("not escaped: %q", text)
		}
		for line := range strings.SplitSeq(text, "\n") {
			if utf8.RuneCountInString(line) > width {
				t.Errorf("wider than %d: %s", width, line)
			}
		}
	}
}
