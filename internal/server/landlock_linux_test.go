package server

import (
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

func TestLandlockKeepsUsersFilesApart(t *testing.T) {
	r := start(t, anyCommand+"\nisolation: landlock\nruntime_tools: true\n")
	owner, stranger := r.as("owner", token.Approver), r.as("other", token.Agent)
	session, own := owner.open(&api.CreateSessionRequest{}).Id, stranger.open(&api.CreateSessionRequest{}).Id

	files := strings.Fields(owner.sh(session, `for dir in "$PWD" ~ "$TMPDIR"; do echo `+canary+` >"$dir/note" && echo "$dir/note"; done`))
	if len(files) != 3 {
		t.Fatalf("the owner wrote %q", files)
	}
	each := func(script string) string {
		return "for file in " + strings.Join(files, " ") + "; do { " + script + "; } >/dev/null 2>&1 && printf y || printf n; done"
	}
	for _, script := range []string{"cat $file", "ls ${file%/*}", "chmod 600 $file", "touch $file.new"} {
		if mine, theirs := owner.sh(session, each(script)), stranger.sh(own, each(script)); mine != "yyy" || theirs != "nnn" {
			t.Errorf("%s: %s for the owner, %s for a stranger", script, mine, theirs)
		}
	}

	create := request(session, "tools:create", object{
		"name": canary, "description": "Say so.", "language": "shell", "source": "echo '{}'", "parameters": object{"type": "object"},
	})
	must(owner.SettleApproval(t.Context(), &api.SettleApprovalRequest{Id: owner.call(create).Error.ApprovalId, Approve: true}))
	owner.output(create)
	owner.output(request(session, canary, object{}))
	if _, metrics := r.as("monitor", token.Metrics).fetch("GET", r.url+"/metrics", ""); strings.Contains(metrics, canary) || !strings.Contains(metrics, "(created)") {
		t.Errorf("the metrics name another user's tool:\n%s", metrics)
	}
}
