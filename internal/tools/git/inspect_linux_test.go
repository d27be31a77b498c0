package git

import (
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/session/scope"
)

func TestInspectGivesPaths(t *testing.T) {
	s := start(t)
	s.sh("mkdir sub; ln -s sub link")
	for _, c := range []struct {
		name, parameter string
		args            args
		want            string
	}{
		{"pull", "repo", args{"repo": "link"}, "/link /sub"},
		{"push", "repo", args{"repo": "sub"}, "/sub"},
		{"commit", "paths", args{"repo": "sub", "paths": []string{"./a", "sub"}}, "/a /sub/"},
		{"diff", "paths", args{"repo": "sub"}, "/"},
		{"clone", "path", args{"url": "https://svc.test/r.git"}, "/r/"},
	} {
		found, encoded := s.find(c.name, c.args)
		intent, err := found.Inspect((&scope.Call{Scope: s.scope, JudgesPaths: true}).Context(t.Context()), encoded)
		if got := strings.ReplaceAll(strings.Join(intent.Paths[c.parameter], " "), s.workspace, ""); err != nil || got != c.want {
			t.Errorf("%v: got %q, %v", c, got, err)
		}
	}
}

func TestPushPreviewListsNewCommits(t *testing.T) {
	s := start(t)
	hash := s.sh("git commit -q --allow-empty -m Second; git rev-parse HEAD")
	found, encoded := s.find("push", args{})
	p, err := found.Preview((&scope.Call{Scope: s.scope}).Context(t.Context()), encoded)
	if err != nil || p.Text != hash[:7]+" Second\n" || !strings.HasPrefix(p.Basis, hash) {
		t.Errorf("got %+v, %v", p, err)
	}
}
