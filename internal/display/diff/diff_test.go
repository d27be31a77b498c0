package diff

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// system returns what the diff program gives.
func system(t *testing.T, before, after string) string {
	t.Helper()
	old := filepath.Join(t.TempDir(), "old")
	if err := os.WriteFile(old, []byte(before), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command("diff", "-u", "-L", "a", "-L", "b", old, "-")
	cmd.Stdin = strings.NewReader(after)
	out, err := cmd.Output()
	if err != nil && cmd.ProcessState.ExitCode() != 1 {
		t.Fatal(err)
	}
	return string(out)
}

// program returns 5n lines, of which many repeat, as in source code.
func program(n int) []string {
	var lines []string
	for i := range n {
		lines = append(lines, fmt.Sprintf("func f%d() error {\n", i), fmt.Sprintf("\tstep(%d)\n", i%7), "\treturn nil\n", "}\n", "\n")
	}
	return lines
}

func TestItGivesWhatDiffGives(t *testing.T) {
	cases := [][2]string{
		{"", ""}, {"", "a\n"}, {"a\n", ""}, {"a", "a\n"}, {"a\nb", "a\nc"}, {"a\nb", "x\nb"}, {"a\r\n", "a\n"},
		{"x\n1\n2\n3\n4\n5\n6\ny\n", "1\n2\n3\n4\n5\n6\n"}, {"x\n1\n2\n3\n4\n5\n6\n7\ny\n", "1\n2\n3\n4\n5\n6\n7\n"},
	}
	old := program(680)
	for seed := range uint64(12) {
		random, lines := rand.New(rand.NewPCG(seed, 0)), slices.Clone(old)
		for edit := range 60 {
			switch at := len(old) - 56*edit - 10 - random.IntN(30); seed % 4 {
			case 0:
				lines[at] = fmt.Sprintf("edit %d\n", edit)
			case 1:
				lines = slices.Delete(lines, at, at+1+random.IntN(6))
			case 2:
				lines = slices.Insert(lines, at, program(1)...)
			case 3:
				lines[at] = "\t" + lines[at]
			}
		}
		cases = append(cases, [2]string{strings.Join(old, ""), strings.Join(lines, "")})
	}
	for i, c := range cases {
		if got, want := Unified("a", "b", c[0], c[1], 0), system(t, c[0], c[1]); got != want {
			t.Errorf("case %d: got\n%.1500s\nwant\n%.1500s", i, got, want)
		}
	}
}

func randomLines(random *rand.Rand, n, kinds int) []string {
	lines := make([]string, n)
	for i := range lines {
		lines[i] = string(rune('a' + random.IntN(kinds)))
	}
	return lines
}

// kept checks that the two texts agree in the lines that compare leaves unmarked, and counts those.
func kept(t *testing.T, a, b []string) int {
	t.Helper()
	unmarked := func(lines []string, changed []bool) (rest []string) {
		for i, line := range lines {
			if !changed[i] {
				rest = append(rest, line)
			}
		}
		return rest
	}
	removed, added := compare(a, b)
	rest := unmarked(a, removed)
	if !slices.Equal(rest, unmarked(b, added)) {
		t.Fatalf("the diff hides a change from %.200s to %.200s", strings.Join(a, ""), strings.Join(b, ""))
	}
	return len(rest)
}

func TestTheEditIsTrueAndShortest(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		a, b := randomLines(random, random.IntN(30), 1+random.IntN(5)), randomLines(random, random.IntN(30), 1+random.IntN(5))
		longest := make([]int, len(b)+1)
		for _, line := range a {
			above := slices.Clone(longest)
			for j := range b {
				if longest[j+1] = max(longest[j], above[j+1]); line == b[j] {
					longest[j+1] = above[j] + 1
				}
			}
		}
		if got := kept(t, a, b); got != longest[len(b)] {
			t.Fatalf("%q to %q keeps %d lines, want %d", a, b, got, longest[len(b)])
		}
	}
}

func TestPastTheSearchsBoundsTheEditIsStillTrue(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	if n := kept(t, randomLines(random, 100_000, 8), randomLines(random, 100_000, 8)); n < 40_000 {
		t.Errorf("it keeps only %d lines", n)
	}
}
