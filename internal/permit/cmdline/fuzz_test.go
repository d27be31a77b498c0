package cmdline_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/permit/cmdline"
)

// Handing a line to another shell hides none of its commands, and none of its doubts.
func FuzzWrappingHidesNothing(f *testing.F) {
	for _, seed := range []string{
		`a "$(b 'c')" | env d=e f`, "for x in `a`; do timeout 1 b; done", "cat <<E\n$(a)\nE", `$a`, `f() { g; }; f`, `PATH=. a`, `find . -exec a {} \;`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		plain, quoted := cmdline.Parse(line), "'"+strings.ReplaceAll(line, "'", `'\''`)+"'"
		for _, wrapped := range []cmdline.Line{
			cmdline.Parse("eval -- " + quoted), cmdline.Parse("env A=b bash -c -- " + quoted), cmdline.Program("bash", []string{"-c", "--", line}),
		} {
			if len(wrapped.Doubts) > 0 {
				continue
			}
			if len(plain.Doubts) > 0 {
				t.Errorf("wrapped, %q loses the doubt: %s", line, plain.Doubts[0].Reason)
			}
			for _, c := range plain.Commands {
				if !slices.ContainsFunc(wrapped.Commands, func(other cmdline.Command) bool { return other.Name == c.Name }) {
					t.Errorf("wrapped, %q loses the command %q", line, c.Name)
				}
			}
		}
	})
}
