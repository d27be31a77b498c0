package plan

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/policy"
)

// folderWith makes a folder with these files. A name that holds "->" is a link.
func folderWith(t *testing.T, names ...string) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range names {
		name, to, isLink := strings.Cut(name, "->")
		file := filepath.Join(dir, name)
		err := os.MkdirAll(filepath.Dir(file), 0o755)
		if err == nil && isLink {
			err = os.Symlink(to, file)
		} else if err == nil {
			err = os.WriteFile(file, []byte("KEY=canary\n"), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func planned(t *testing.T, p policy.Policy, o Options) *Plan {
	t.Helper()
	plan, err := New(p, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(plan.Close)
	return plan
}

// bindAt returns the last mount of a host folder that covers a path inside.
func (p *Plan) bindAt(file string) (found wire.Mount) {
	for _, m := range p.Setup.Mounts {
		if m.Kind == wire.Bind && strings.HasPrefix(file+"/", m.Target+"/") {
			found = m
		}
	}
	return found
}

func TestOnlyWhatIsGrantedIsMounted(t *testing.T) {
	workspace, data, other, state := t.TempDir(), t.TempDir(), t.TempDir(), t.TempDir()
	p := planned(t, policy.ForTools(workspace).AllowRead(data), Options{State: state})
	if m := p.bindAt(workspace); m.Source != workspace || !m.Writable || p.Workspace != workspace {
		t.Errorf("the workspace is %+v", m)
	}
	if m := p.bindAt(data); m.Source != data || m.Writable {
		t.Errorf("the read grant is %+v", m)
	}
	for _, absent := range []string{other, state, "/run", "/var/lib"} {
		if m := p.bindAt(absent); m.Source != "" {
			t.Errorf("%s is shown by %+v", absent, m)
		}
	}
	for i, m := range p.Setup.Mounts {
		if m.Kind == wire.Bind && m.Writable && m.Source != workspace && !strings.HasPrefix(m.Source, state+"/homes/") {
			t.Errorf("%+v is writable", m)
		}
		if slices.ContainsFunc(p.Setup.Mounts[i+1:], func(later wire.Mount) bool {
			return later.Kind == wire.Bind && strings.HasPrefix(m.Target, later.Target+"/")
		}) {
			t.Errorf("a later mount covers %+v", m)
		}
	}
	if m := planned(t, policy.Policy{}, Options{}).bindAt("/usr"); m.Source != "" {
		t.Errorf("the zero policy shows %+v", m)
	}
}

func TestALinkThatASandboxMayWriteGrantsNothing(t *testing.T) {
	private := t.TempDir()
	workspace, elsewhere := folderWith(t, "link->"+private), folderWith(t, "link->"+private)
	if p := planned(t, policy.ForTools(workspace).AllowRead(elsewhere+"/link"), Options{}); p.bindAt(private).Source != private {
		t.Error("control: the user's own link is not followed")
	}
	p := planned(t, policy.ForTools(workspace).AllowRead("link"), Options{})
	if p.bindAt(private).Source != "" || !strings.Contains(strings.Join(p.Notices, "\n"), "a sandbox may write the link") {
		t.Errorf("got %+v, and the notices %q", p.bindAt(private), p.Notices)
	}
}

func TestPlansThatAreRefused(t *testing.T) {
	workspace, state := folderWith(t, "file"), t.TempDir()
	usual := policy.ForTools(workspace)
	for want, c := range map[string]struct {
		policy policy.Policy
	}{
		"no such file":          {policy: usual.AllowRead(state + "-missing")},
		"not a directory":       {policy: policy.ForTools(workspace + "/file")},
		"state folder":          {policy: usual.AllowRead(state)},
		"processes and cgroups": {policy: usual.AllowRead("/proc/1")},
	} {
		if _, err := New(c.policy, Options{State: state}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestGuardsExplainThemselves(t *testing.T) {
	workspace := folderWith(t, "main.go", "deep/.env", "notes/private", "config.yaml")
	p := planned(t, policy.ForTools(workspace).Hide("notes"), Options{Protected: []string{workspace + "/config.yaml"}})
	guards, err := p.Guards()
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string][2]string{
		"main.go": {"", ""}, "deep/.env": {"hidden", "hidden"}, "notes/private": {"hidden", "hidden"},
	} {
		read, _ := p.Explain(guards, workspace+"/"+name, false)
		write, hint := p.Explain(guards, workspace+"/"+name, true)
		if got := [2]string{read, write}; got != want || (hint == "") != (write == "") {
			t.Errorf("%s: got %q with the hint %q, want %q", name, got, hint, want)
		}
	}
	rules, err := p.Protection()
	if err != nil || len(rules.Paths) != 1 || rules.Paths[0].Path != workspace+"/config.yaml" || rules.Paths[0].Why == "" {
		t.Errorf("the broker is to protect %+v, %v", rules.Paths, err)
	}
}

func TestAHomeFolderGoesWithItsWorkspaceAndPolicy(t *testing.T) {
	here, there, state := t.TempDir(), t.TempDir(), t.TempDir()
	home := func(p policy.Policy, o Options) string {
		o.State = state
		plan := planned(t, p, o)
		return plan.bindAt(plan.Home()).Source
	}
	usual := policy.ForTools(here)
	homes := []string{
		home(usual, Options{}), home(policy.ForTools(there), Options{}), home(usual.AllowFullNetwork(), Options{}), home(usual, Options{Name: "tool"}),
		home(usual, Options{Owner: "ada"}), home(usual, Options{WorkspaceID: "one"}), home(usual, Options{WorkspaceID: "two"}),
	}
	if again := home(usual, Options{}); again != homes[0] {
		t.Errorf("a second start has %s, and the first %s", again, homes[0])
	}
	if moved := home(policy.ForTools(there), Options{WorkspaceID: "one"}); moved != homes[5] {
		t.Errorf("a workspace that moved has %s, and had %s", moved, homes[5])
	}
	if distinct := slices.Compact(slices.Sorted(slices.Values(homes))); len(distinct) != len(homes) {
		t.Errorf("some are shared: %q", homes)
	}
}

func TestAHomeFolderIsFoundAgainInAnotherPod(t *testing.T) {
	usual, secrets, state := policy.ForTools(t.TempDir()), t.TempDir(), t.TempDir()
	home := func(p policy.Policy) string {
		plan := planned(t, p, Options{State: state})
		return plan.bindAt(plan.Home()).Source
	}
	hiding := func(file string) string { return home(usual.Hide(secrets + file)) }
	if first := hiding("/..2026_01_02_03_04_05.123/key"); first != hiding("/..2026_06_07_08_09_10.4567/key") || first == hiding("/..2026_01_02_03_04_05.123/other") {
		t.Error("the revision of a mounted Secret must not choose the home folder, and the file's name must")
	}
	HiddenFromAll(secrets + "/cluster.yaml")
	if hiding("/cluster.yaml") != home(usual) || hiding("/other.yaml") == home(usual) {
		t.Error("only a file that is hidden from all must leave the home folder as it is")
	}
}
