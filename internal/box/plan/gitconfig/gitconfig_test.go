package gitconfig

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func addSeeds(f *testing.F) {
	f.Add("[a.b \"\"]\nk\n[remote. \"\"]\nurl = /folder\n")
	f.Add("[a \"two\\\nlines\"]\nk\n")
	f.Add("[a \"b\"]\nk = \"v\\n\" # c\\")
	f.Add("\ufeff[Core]\r\n\tHooksPath = a b  ; note\r\n\tbare\n")
	f.Add("[core] one = 1\n[a]two=\"x # y\" z # c\n# [b]\n;c = d\nthree =\n")
	f.Add("[a \"Sub \\\"q\\\" ]\"]\nk = con\\\ntinued\nl = \"tab\\there\\n\\\\\" \"\"\n")
	f.Add("[a.Old]\nk = \" padded \"\n[a.b \"c\"]\nk = x\\\r\n[core]\\\npager = less\r[b]\n")
}

// FuzzSpelling checks that what Mitten writes into a config means what it had read, and nothing more.
func FuzzSpelling(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, text string) {
		want := []Setting{{Section: "a", Key: "k", Value: strings.ReplaceAll(text, "\x00", "")}}
		if got, _ := Settings("[a]\nk = " + Quote(text) + "\n"); !slices.Equal(got, want) {
			t.Errorf("%q came back as %q", text, got)
		}
		settings, _ := Settings(strings.ReplaceAll(text, "\x00", ""))
		for _, s := range settings {
			if got, whole := Settings(s.String()); !whole || !slices.Equal(got, []Setting{s}) {
				t.Errorf("%#v came back as %#v", s, got)
			}
		}
	})
}

// FuzzAgainstGit checks that git finds no other settings than Mitten in a config that both accept.
func FuzzAgainstGit(f *testing.F) {
	if _, err := exec.LookPath("git"); err != nil {
		f.Skip("needs git")
	}
	addSeeds(f)
	// Versions of git differ in whether a tab inside a value stays one, and Mitten takes an empty subsection for none.
	plain := func(name, value string) string {
		return strings.Join(strings.FieldsFunc(name, func(r rune) bool { return r == '.' }), ".") + "=" + strings.NewReplacer("\t", " ", "\r", " ").Replace(value)
	}
	f.Fuzz(func(t *testing.T, text string) {
		settings, whole := Settings(text)
		if !whole {
			return
		}
		git := exec.CommandContext(t.Context(), "git", "config", "-z", "--no-includes", "--file", "-", "--list")
		git.Dir, git.Env, git.Stdin = "/", []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=" + os.DevNull}, strings.NewReader(text)
		out, err := git.Output()
		if exit, ok := err.(*exec.ExitError); ok && strings.Contains(string(exit.Stderr), "bad config line") { //nolint:errorlint // Output wraps nothing
			return
		} else if err != nil {
			t.Fatal(err)
		}
		var got, want []string
		for _, s := range settings {
			got = append(got, plain(s.Section+"."+s.Subsection+"."+s.Key, s.Value))
		}
		for entry := range strings.FieldsFuncSeq(string(out), func(r rune) bool { return r == 0 }) {
			name, value, assigned := strings.Cut(entry, "\n")
			if !assigned {
				value = "true"
			}
			want = append(want, plain(name, value))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q:\ngot  %q\nwant %q", text, got, want)
		}
	})
}
