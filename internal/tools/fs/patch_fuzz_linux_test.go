package fs

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// FuzzParsePatch checks that the parser invents no line, and loses none of a hunk that is well formed in either format.
func FuzzParsePatch(f *testing.F) {
	f.Add("diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1,2 +1 @@\n-a\n\n\\ No newline\n-- \n")
	f.Add("--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@ func\n a\n-b\n+c\n d\n@@\n-e\n\\ No newline at end of file\n+e\n--- /dev/null\n+++ b/g\n@@ -0,0 +1 @@\n+g\n")
	f.Add("diff --git a/f b/g\nsimilarity index 50%\nrename from f\nrename to g\n--- a/f\r\n+++ b/g\r\n@@ -1 +1 @@\r\n--- a\r\n+++ b\r\n")
	f.Add("diff --git \"a/\\303\" \"b/\\303\"\ndeleted file mode 100644\nindex 1..0\n--- \"a/\\303\"\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n")
	f.Add(envelope("*** Update File: f\n*** Move to: g\n@@ a\n-x\n\n*** End of File\n*** Add File: h\n+\n*** Delete File: i\n"))
	f.Fuzz(func(t *testing.T, patch string) {
		files, err := patchInput{Patch: patch}.parse()
		if err != nil {
			return
		}
		if len(added(files)) > len(patch)+1 {
			t.Errorf("%q adds more than it holds", patch)
		}
		rest := strings.Split(patch, "\n")
		for _, file := range files {
			if cmp.Or(file.From, file.To) == "" {
				t.Errorf("%q has a file with no name", patch)
			}
			for _, h := range file.Hunks {
				for _, line := range h.Lines {
					// An empty line stands for an empty one of the context, or of a new file.
					i := slices.IndexFunc(rest, func(given string) bool {
						bare := strings.TrimSuffix(given, "\r")
						return given == line || bare == line || bare == "" && (line == " " || line == "+")
					})
					if i < 0 || !strings.Contains(" +-", line[:1]) {
						t.Fatalf("%q has no line %q there", patch, line)
					}
					rest = rest[i+1:]
				}
				checkRespelled(t, h.Lines)
			}
		}
	})
}

func checkRespelled(t *testing.T, lines []string) {
	if !slices.ContainsFunc(lines, func(line string) bool { return line[0] != ' ' }) {
		return // a unified diff has no hunk that changes nothing
	}
	old, new := countSides(lines)
	body := strings.Join(lines, "\n") + "\n"
	for _, patch := range []string{fmt.Sprintf("--- a/f\n+++ b/f\n@@ -1,%d +1,%d @@\n%s", old, new, body), envelope("*** Update File: f\n@@\n" + body)} {
		files, err := patchInput{Patch: patch}.parse()
		if err != nil || len(files) != 1 || len(files[0].Hunks) != 1 || !slices.Equal(files[0].Hunks[0].Lines, lines) {
			t.Errorf("%q is read as %+v: %v", patch, files, err)
		}
	}
}
