package history_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/mitten/mitten"
)

func TestADiffShowsNothingThatOnlyAToolMayRead(t *testing.T) {
	tools, own := tempDir(t), tempDir(t)
	must(t, os.Mkdir(tools+"/login", 0o755), os.Mkdir(own+"/sub", 0o755))
	must(t, os.WriteFile(tools+"/login/tool.yaml", fmt.Appendf(nil, `description: Renew a token.
run: [sh, -c, 'echo renewed >> %s/sub/token; echo noted > "$MITTEN_WORKSPACE/log"; echo 1']
workspace: write
policy: {write_paths: [%[1]s]}
`, own), 0o644))
	for grant, shows := range map[string]bool{"": false, "planted": false, "{path: " + own + ", recursive: false}": false, own: true} {
		r := start(t, fmt.Sprintf("tools_dir: %s\npolicy: {read_paths: [%s]}", tools, grant), "ln -s "+own+" planted")
		r.outside("echo canary > " + own + "/sub/token")
		r.ok(r.call("login", object{}))
		forProgram, _, err := r.Diff(t.Context(), mitten.Choice{})
		must(t, err)
		for _, diff := range []string{r.ok(r.call("history:diff", nil)).Text(), forProgram} {
			if strings.Contains(diff, "canary") != shows || !strings.Contains(diff, "+noted") {
				t.Errorf("with the grant %q, the diff is:\n%s", grant, diff)
			}
		}
	}
}

func TestACutDiffShowsNoStartOfASecret(t *testing.T) {
	t.Setenv("CANARY", "zzzzzzzzzzzz")
	r := start(t, "policy: {network: [example.com], limits: {output: 4KiB}}\nsecrets: {T: {from_env: CANARY, hosts: [example.com]}}",
		"for pad in 1 1234 1234567; do { echo $pad; for i in $(seq 500); do echo $CANARY; done; } > f$pad; done")
	for _, file := range []string{"f1", "f1234", "f1234567"} { // so that the cut falls at several places in a line
		r.sh("rm " + file)
		shown := r.ok(r.call("history:diff", nil)).Text()
		if strings.Contains(shown, "z") || !strings.Contains(shown, "-[redacted T]\n") || !strings.Contains(shown, "[truncated") {
			t.Errorf("the diff of %s ends with:\n%s", file, shown[max(0, len(shown)-100):])
		}
	}
}

func TestADiffShowsTheGitFolderThatTheSandboxIsShown(t *testing.T) {
	for _, workspace := range []string{"main/sub", "tree"} {
		top := tempDir(t)
		must(t, os.Mkdir(top+"/tree", 0o755), os.MkdirAll(top+"/main/sub", 0o755))
		r := startIn(t, top+"/"+workspace, tempDir(t), "", "cd "+top+"/main; git init -q; touch sub/f; git add .; git commit -qm first; git worktree add -q ../tree")
		r.sh("git commit -q --allow-empty -m second; git config user.name canary")
		diff := r.ok(r.call("history:diff", object{"paths": []string{top + "/main/.git"}})).Text()
		if !strings.Contains(diff, "+second") || strings.Contains(diff, "canary") {
			t.Errorf("in %s, the diff is:\n%s", workspace, diff)
		}
	}
}
