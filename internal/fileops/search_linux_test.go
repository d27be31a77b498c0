package fileops

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

func (f *fixture) git(dir string, args ...string) string {
	f.t.Helper()
	if _, err := exec.LookPath("git"); err != nil {
		f.t.Skip("git is not installed")
	}
	cmd := exec.Command("git", append([]string{"-c", "user.name=t", "-c", "user.email=t@example.com"}, args...)...)
	cmd.Dir, cmd.Env = f.abs(dir), []string{"HOME=" + os.Getenv("HOME"), "GIT_CONFIG_NOSYSTEM=1"}
	out, err := cmd.Output()
	must(f.t, err)
	return string(out)
}

func (f *fixture) agreesWithGit(dir, about string) {
	f.t.Helper()
	want := []string{}
	for name := range strings.SplitSeq(f.git(dir, "ls-files", "-z", "--others", "--exclude-standard"), "\x00") {
		if name != "" {
			want = append(want, filepath.Join(dir, name))
		}
	}
	reply, _ := f.ok(Request{Op: Glob, Path: dir, Pattern: "**"}, "")
	slices.Sort(reply.Paths)
	if diff := cmp.Diff(want, append([]string{}, reply.Paths...)); diff != "" {
		f.t.Fatalf("in %s with %q (-git +ours):\n%s", dir, about, diff)
	}
}

func TestIgnoresWhatGitIgnores(t *testing.T) {
	f := newFixture(t)
	f.git(".", "init")
	f.put(".gitignore", "\ufeff*.log\r\n!keep.log\n# comment\n\\#hash\n\\!bang\n/top\nbuild/\n!build/back\nspace\\ \ntrail  \n"+
		"doc/**/*.pdf\n{a,b}\n[[:digit:]]x\n[!a-c]y\nall/**\n!all/kept\n[open\n!mine\n")
	f.put("sub/.gitignore", "!again.log\n/local\n")
	f.put(".git/info/exclude", "excluded\n!both\n")
	f.put("../home/.config/git/ignore", "global\nboth\nmine\n")
	for _, dir := range []string{"", "sub/", "sub/deep/"} {
		for _, name := range []string{
			"a.log", "keep.log", "again.log", "#hash", "!bang", "# comment", "top", "build/back", "x/build", "space ", "space", "trail",
			"doc/a.pdf", "doc/x/y/a.pdf", "a", "{a,b}", "1x", "ax", "ay", "dy", "all/x/y", "all/kept", "[open",
			"local", "excluded", "global", "both", "mine",
		} {
			f.put(dir+name, "")
		}
	}
	f.link("sub/x/link", "../build")
	for _, dir := range []string{".", "sub", "sub/deep"} {
		f.agreesWithGit(dir, "the fixed rules")
	}

	f.git(".", "commit", "--allow-empty", "-m", "first")
	f.git(".", "worktree", "add", "tree")
	f.put("tree/excluded", "")
	f.put("tree/a.log", "")
	f.agreesWithGit("tree", "a worktree")
}

func TestRandomIgnoreRulesAgreeWithGit(t *testing.T) {
	f := newFixture(t)
	f.git(".", "init")
	for _, dir := range []string{"", "a/", "a/b/", "b/a/", "a/b/a/", "ab/"} {
		for _, name := range []string{"aa", "ba", "aba", "c", "]"} {
			f.put(dir+name, "")
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	parts := []string{"a", "b", "a", "c", "/", "/", "*", "*", "/**/", "/**", "?", "[a-b]", "[^a]", "[]]", `\a`}
	for range 60 {
		rules := ""
		for range 3 {
			rules += []string{"", "", "!", "**/"}[random.IntN(4)]
			for range 1 + random.IntN(3) {
				rules += parts[random.IntN(len(parts))]
			}
			rules += "\n"
		}
		f.put(".gitignore", rules)
		f.agreesWithGit(".", rules)
	}
}

func TestGlobAndList(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"b.go", "a.go", "src/c.go", "src/d/e.ts", "out/f.go", ".git/g.go"} {
		f.put(name, "123")
	}
	f.put(".gitignore", "out")
	f.link("link", "src")
	for _, c := range []struct {
		r    Request
		want string
	}{
		{Request{Pattern: "*.go"}, "a.go b.go"},
		{Request{Pattern: "**/*.go"}, "a.go b.go src/c.go"},
		{Request{Pattern: "**/*.go", Ignored: true}, "a.go b.go out/f.go src/c.go"},
		{Request{Pattern: "**/*.go", MaxResults: 3}, "a.go b.go src/c.go"},
		{Request{Pattern: "**/*.go", MaxResults: 2}, "a.go b.go …"},
		{Request{Pattern: "**/*.go", Limit: 30}, "a.go …"},
		{Request{Pattern: "./src/**/*.{go,ts}"}, "src/c.go src/d/e.ts"},
		{Request{Pattern: "{a.go,src/c.go}"}, "a.go src/c.go"},
		{Request{Pattern: "*", Path: "src", Folders: true}, "src/c.go src/d"},
		{Request{Pattern: "*/"}, "src"},
		{Request{Pattern: f.abs("src/*.go")}, "src/c.go"},
		{Request{Pattern: "missing/*"}, ""},
	} {
		c.r.Op = Glob
		reply, _ := f.ok(c.r, "")
		if reply.Truncated {
			reply.Paths = append(reply.Paths, "…")
		}
		if got := strings.Join(reply.Paths, " "); got != c.want {
			t.Errorf("%+v gives %q, want %q", c.r, got, c.want)
		}
	}
	f.fails(Request{Op: Glob, Pattern: "[a"}, "", Invalid, "not a valid glob")
	f.fails(Request{Op: Glob, Pattern: strings.Repeat("{a,a}", 40)}, "", Invalid, "alternatives")
	f.fails(Request{Op: Glob, Pattern: "a/*", Path: "missing"}, "", NotFound, "missing")
	f.fails(Request{Op: List, Path: "a.go"}, "", Failed, "not a folder")

	reply, _ := f.ok(Request{Op: List, Depth: 2}, "")
	want := []Entry{
		{Name: ".git", IsDir: true}, {Name: ".gitignore", Size: 3}, {Name: "a.go", Size: 3}, {Name: "b.go", Size: 3},
		{Name: "link", Link: "src"}, {Name: "out", IsDir: true}, {Name: "src", IsDir: true},
		{Name: "src/c.go", Size: 3}, {Name: "src/d", IsDir: true},
	}
	if diff := cmp.Diff(want, reply.Entries); diff != "" {
		t.Error(diff)
	}
}

func (f *fixture) grep(r Request) string {
	f.t.Helper()
	r.Op = Grep
	reply, _ := f.ok(r, "")
	var lines []string
	for _, m := range reply.Matches {
		lines = append(lines, fmt.Sprintf("%s:%d:%s", m.Path, m.Line, m.Text))
	}
	if reply.Truncated {
		lines = append(lines, "…")
	}
	return strings.Join(lines, " ")
}

func TestGrep(t *testing.T) {
	f := newFixture(t)
	f.put("a.go", "x\r\nHit.\r\nhit")
	f.put("sub/b.txt", "hits caf\xe9\n")
	f.put("sub/wide", inUTF16("\ufeffx\nhit\n", false))
	f.put("binary", "hit\x00")
	f.put(".git/config", "hit")
	f.put("ignored", "hit")
	f.put(".gitignore", "ignored")
	must(t, unix.Mkfifo(f.abs("fifo"), 0o644))
	for _, c := range []struct {
		r    Request
		want string
	}{
		{Request{Pattern: "hit"}, "a.go:2:Hit. a.go:3:hit sub/b.txt:1:hits caf\ufffd sub/wide:2:hit"},
		{Request{Pattern: "hit", MaxResults: 2}, "a.go:2:Hit. a.go:3:hit …"},
		{Request{Pattern: "hit", MaxResults: 2, Only: "*.go"}, "a.go:2:Hit. a.go:3:hit"},
		{Request{Pattern: "^Hit.$", CaseSensitive: true}, "a.go:2:Hit."},
		{Request{Pattern: "hit.", Literal: true}, "a.go:2:Hit."},
		{Request{Pattern: "CAFÉ", Charset: "latin1"}, "sub/b.txt:1:hits café"},
		{Request{Pattern: "hit", Only: "sub/*.txt", Path: "sub"}, "sub/b.txt:1:hits caf\ufffd"},
		{Request{Pattern: "hit", Only: "!*.*", Ignored: true}, "ignored:1:hit sub/wide:2:hit"},
		{Request{Pattern: "hit", Path: "ignored"}, "ignored:1:hit"},
	} {
		if got := f.grep(c.r); got != c.want {
			t.Errorf("%+v gives %q, want %q", c.r, got, c.want)
		}
	}
	f.fails(Request{Op: Grep, Pattern: "f("}, "", Invalid, "literal")
	f.fails(Request{Op: Grep, Pattern: "hit", Path: "binary"}, "", Failed, "binary")
}

func TestGrepAcrossChunksAndLongLines(t *testing.T) {
	f := newFixture(t)
	const lines = chunkSize / 2
	long := strings.Repeat("x", maxLine-3) + "needle" + strings.Repeat("€", maxLine/2) + "needle"
	f.put("a", strings.Repeat("xy\n", lines)+"needle\n"+long+"\nneedle")
	reply, _ := f.ok(Request{Op: Grep, Pattern: "needle"}, "")
	if len(reply.Matches) != 3 {
		t.Fatalf("got %d matches", len(reply.Matches))
	}
	for i, m := range reply.Matches {
		if m.Line != int64(lines+1+i) || !strings.Contains(m.Text, "needle") || len(m.Text) > 2*excerptSize {
			t.Errorf("match %d is on line %d: %.500q", i, m.Line, m.Text)
		}
	}
}

func TestBoundedGrepGivesTheFirstMatches(t *testing.T) {
	f := newFixture(t)
	want := ""
	for i := range 400 {
		name := fmt.Sprintf("%02d/%03d", i/5, i)
		if f.put(name, "hit"); i < 150 {
			want += name + ":1:hit "
		}
	}
	for range 10 {
		if got := f.grep(Request{Pattern: "hit", MaxResults: 150}); got != want+"…" {
			t.Fatalf("got %s", got)
		}
	}
}

func FuzzPrefilterLosesNoMatch(f *testing.F) {
	const text = "Foo bar\nBAZ qux\r\n\n20 \u212aelvin\n\u017ftop\nÉTÉ 日本\n@[`{ AZ az\nab\nabab"
	for _, pattern := range []string{
		"foo", "baz|bar", "(foo)?qux$", "^$", "kelvin", "stop", "été", "日本", "(?-i:BAZ) QUX", "(ab){2}", "x{0,2}b", `\d+|az`, "@\\[`\\{ az",
	} {
		f.Add(pattern, text)
		f.Add(pattern, strings.NewReplacer("\u212a", "K", "\u017f", "S").Replace(text))
	}
	f.Add("zzy", strings.Repeat("z", 500)+"y")
	f.Fuzz(func(t *testing.T, pattern, text string) {
		for prefix, sensitive := range map[string]bool{"": true, "(?i)": false} {
			m, err := newMatcher(Request{Pattern: pattern, CaseSensitive: sensitive})
			if err != nil {
				return
			}
			re := regexp.MustCompile(prefix + pattern)
			var got, want []int64
			for i, line := range slices.Collect(strings.Lines(text)) {
				if re.MatchString(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")) {
					want = append(want, int64(i+1))
				}
			}
			(&searcher{matcher: m}).scan(t.Context(), []byte(text), 1, func(line int64, _ string) bool {
				got = append(got, line)
				return true
			})
			if !slices.Equal(got, want) {
				t.Errorf("%s matches lines %v, want %v", re, got, want)
			}
		}
	})
}

func BenchmarkGrepGoSource(b *testing.B) {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	must(b, err)
	source, err := filepath.EvalSymlinks(strings.TrimSpace(string(root)) + "/src")
	must(b, err)
	f := &fixture{Server: &Server{Workspace: source, Read: []string{source}}, t: b}
	for _, pattern := range []string{"ErrShortWrite", `func \w+Deadline\(`, "Setpgid|Foreground"} {
		b.Run(pattern, func(b *testing.B) {
			for b.Loop() {
				f.grep(Request{Pattern: pattern})
			}
		})
	}
}
