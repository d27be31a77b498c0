package fs

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

func TestInspectGivesEverySpelling(t *testing.T) {
	s := newSession(t)
	s.put("docs/a", "")
	must(t, os.Symlink("docs", s.abs("link")))
	for _, c := range [][3]string{
		{"read_file", `{"path":"./x/../link//a"}`, "/link/a /docs/a"},
		{"write_file", `{"path":"link/new/b"}`, "/link/new/b /docs/new/b"},
		{"str_replace", `{"path":"docs/a"}`, "/docs/a"},
		{"list_dir", `{"path":"docs"}`, "/docs"},
		{"list_dir", `{"depth":2.0}`, "/"},
		{"grep", `{"path":"link"}`, "/link/ /docs/"},
		{"grep", `{"path":"docs/a"}`, "/docs/a"},
		{"glob", `{"path":"docs","pattern":"../link/**"}`, "/link/ /docs/"},
		{"delete", `{"path":"link","recursive":true}`, "/link"},
		{"delete", `{"path":"docs","recursive":true}`, "/docs/"},
	} {
		intent, err := named(c[0]).Inspect(s.newCall(true).Context(t.Context()), json.RawMessage(c[1]))
		if got := strings.ReplaceAll(strings.Join(intent.Paths["path"], " "), s.workspace, ""); err != nil || got != c[2] {
			t.Errorf("%q: got %q, %v", c, got, err)
		}
	}
	if got, err := Locate(t.Context(), s.newCall(false), "/usr/lib/..", false); err != nil || !slices.Equal(got, []string{"/usr"}) {
		t.Errorf("got %q, %v", got, err)
	}
	if intent, err := named("grep").Inspect(new(scope.Call).Context(t.Context()), json.RawMessage(`{}`)); err != nil || intent.Paths != nil {
		t.Errorf("with no rule and no sandbox: got %v, %v", intent, err)
	}
}

func TestRunRefusesAPathThatMoved(t *testing.T) {
	s := newSession(t)
	s.put("a/f", "")
	s.put("b/f", canary)
	point := func(target string) {
		_ = os.Remove(s.abs("link"))
		must(t, os.Symlink(target, s.abs("link")))
	}
	for name, a := range map[string]string{"write_file": `{"path":"link/f","content":"x"}`, "glob": `{"pattern":"link/*"}`} {
		point("a")
		ctx := s.newCall(true).Context(t.Context())
		_, err := named(name).Inspect(ctx, json.RawMessage(a))
		must(t, err)
		_, err = named(name).Run(ctx, json.RawMessage(a))
		must(t, err)
		point("b")
		if _, err = named(name).Run(ctx, json.RawMessage(a)); err == nil || !strings.Contains(err.Error(), "now leads to") {
			t.Errorf("%s: got %v", name, err)
		}
	}
	s.holds("b/f", canary)
}

func (s *session) preview(name string, a args) tool.Preview {
	s.t.Helper()
	encoded, _ := json.Marshal(a)
	p, err := named(name).Preview(s.context(), encoded)
	must(s.t, err)
	return p
}

func TestPreviews(t *testing.T) {
	s := newSession(t)
	var long strings.Builder
	for i := range 200_000 {
		fmt.Fprintf(&long, "L%d.\n", i+1)
	}
	s.put("long", long.String())
	s.put("d/a", "1\n")
	s.put("bin", "\x00\x01")
	for _, c := range []struct {
		name string
		args args
		want string
	}{
		{"write_file", args{"path": "new/f", "content": "x\n"}, "--- /dev/null\n+++ new/f\n@@ -0,0 +1 @@\n+x\n"},
		{"write_file", args{"path": "d/a", "content": "2\n", "append": true}, "@@ -1 +1,2 @@\n 1\n+2\n"},
		{"write_file", args{"path": "d/a", "content": ""}, "-1\n"},
		{"write_file", args{"path": "empty", "content": ""}, "empty is created with 0 bytes]"},
		{"write_file", args{"path": "d/a", "content": "AAEC", "encoding": "base64"}, "-1\n[the new content is binary, and not shown: d/a goes from 2 to 3 bytes]"},
		{"write_file", args{"path": "bin", "content": "x\n"}, "+x\n[the old content is binary"},
		{"write_file", args{"path": "long", "content": "x\n"}, "-L200000.\n+x\n"},
		{"str_replace", args{"path": "long", "old_str": "L100.", "new_str": "x"}, "@@ -97,7 +97,7 @@\n L97.\n L98.\n L99.\n-L100.\n+x\n L101.\n L102.\n L103.\n"},
		{"delete", args{"path": "d", "recursive": true}, "d/\nd/a (2 bytes)\n[2 paths in all, with 2 bytes]"},
		{"delete", args{"path": "absent"}, "does not exist"},
	} {
		if got := s.preview(c.name, c.args).Text; !strings.Contains(got, c.want) {
			t.Errorf("%s %v: got %.400q, want %q", c.name, c.args, got, c.want)
		}
	}
	s.holds("d/a", "1\n")
	if _, err := os.Stat(s.abs("new")); err == nil {
		t.Error("a preview made a folder")
	}
}

func TestAPreviewShowsAllOrRefuses(t *testing.T) {
	s := newSession(t)
	var old, changed strings.Builder
	for i := range 3400 {
		fmt.Fprintf(&old, "line %d\n", i)
		if i%56 == 0 && i > 0 {
			fmt.Fprintf(&changed, "edit %d\n", i)
		} else if i < 3399 {
			fmt.Fprintf(&changed, "line %d\n", i)
		}
	}
	s.put("f", old.String())
	got := s.preview("write_file", args{"path": "f", "content": changed.String()}).Text
	if strings.Count(got, "\n-line") != 61 || strings.Count(got, "\n+edit") != 60 || strings.Contains(got, "\n+line") || !strings.HasSuffix(got, "-line 3399\n") {
		t.Errorf("got %s", got)
	}

	for i := range 301 {
		s.put(fmt.Sprintf("d/%d", i), "")
	}
	if got := s.preview("delete", args{"path": "d", "recursive": true}).Text; strings.Count(got, " (0 bytes)\n") != 301 || !strings.Contains(got, "302 paths") {
		t.Errorf("got %s", got)
	}

	s.put("huge", strings.Repeat("a line\n", 1<<20))
	_, err := named("write_file").Preview(s.context(), json.RawMessage(`{"path": "huge", "content": "x"}`))
	if err == nil || !strings.Contains(err.Error(), "too large to show whole") {
		t.Errorf("got %v", err)
	}
}

func TestBasisFollowsTheFile(t *testing.T) {
	for name, a := range map[string]args{"write_file": {"path": "d/f", "content": "x"}, "delete": {"path": "d", "recursive": true}} {
		s := newSession(t)
		seen := map[string]bool{s.preview(name, a).Basis: true}
		for _, content := range []string{"", "changed"} {
			s.put("d/f", content)
			basis := s.preview(name, a).Basis
			if seen[basis] || s.preview(name, a).Basis != basis {
				t.Errorf("%s over %q: the basis %q is stale or unsteady", name, content, basis)
			}
			seen[basis] = true
		}
	}
}
