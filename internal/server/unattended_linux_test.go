package server

import (
	"testing"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

func TestAnUnattendedCallDoesNotWait(t *testing.T) {
	r := start(t, "unattended: true\nrules: [{tool: fs:write_file, action: ask}]\n")
	agent := r.as("bot", token.Agent)
	s := agent.open(&api.CreateSessionRequest{})
	write := func() *api.Result {
		call := request(s.Id, "fs:write_file", object{"path": "a", "content": "text"})
		call.WaitForApproval = true
		return agent.call(call)
	}
	refused := write()
	wantFailure(t, refused, "approval_required", "")
	must(r.as("bot", token.Approver).SettleApproval(t.Context(), &api.SettleApprovalRequest{Id: refused.Error.ApprovalId, Approve: true}))
	if result := write(); !result.Ok {
		t.Errorf("once approved: %s", result.Text)
	}
}
