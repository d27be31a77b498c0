package plan

import (
	"os/exec"
	"slices"
	"testing"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/policy"
)

func TestAServersWorkspaceIsShownNothingAroundIt(t *testing.T) {
	dir := resolve(t.TempDir()).real
	script := exec.Command("bash", "-ec", `git init -q lender; git init -q top; cd top; mkdir -p state/users/ada/{sub,own}
		touch state/users/ada/sub/a; git add .; cd state/users/ada/own; git init -q; echo "$0/lender/.git/objects" > .git/objects/info/alternates`, dir)
	script.Dir = dir
	if out, err := script.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for workspace, outside := range map[string]string{"sub": "/top", "own": "/lender/.git/objects"} {
		for state, want := range map[string]bool{dir + "/top/state": false, dir + "/elsewhere": true} {
			p, err := New(policy.ForTools(dir+"/top/state/users/ada/"+workspace), Options{State: state, Owner: "ada"})
			if err != nil {
				t.Fatal(err)
			}
			p.Close()
			if got := slices.ContainsFunc(p.Setup.Mounts, func(m wire.Mount) bool { return m.Source == dir+outside }); got != want {
				t.Errorf("with the state in %s, %s is shown: %v", state, outside, got)
			}
		}
	}
}
