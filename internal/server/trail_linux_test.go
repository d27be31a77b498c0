package server

import (
	"os"
	"testing"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

func TestTheTrailNamesTheRuleOnWrites(t *testing.T) {
	t.Parallel()
	r := start(t, anyCommand+`rules: [{writes: asked, action: ask}, {writes: denied, action: deny}, {writes: kept, tool: "history:*", action: deny}]`)
	c := r.as("ada", token.Approver)
	want := func(call *api.CallToolRequest, verdict string) *api.AuditRecord {
		t.Helper()
		c.call(call)
		record := must(c.ListAuditRecords(t.Context(), &api.ListAuditRecordsRequest{Limit: 1})).Records[0]
		if got := record.Decision + " by " + record.DecidedBy; got != verdict {
			t.Errorf("got %q, want %q, in %v", got, verdict, record)
		}
		return record
	}
	write := func(path string) *api.CallToolRequest {
		return request("", "fs:write_file", object{"path": path, "content": "x"})
	}
	want(write("free"), "allow by default")
	want(write("asked"), "pending by rule 1 (writes=asked)")
	want(write("denied"), "deny by rule 2 (writes=denied)")
	want(shell("", "echo x > denied"), "allow by default; a write was denied by rule 2 (writes=denied)")

	id := want(shell("", "echo x > asked"), "pending by rule 1 (writes=asked)").ApprovalId
	must(c.SettleApproval(t.Context(), &api.SettleApprovalRequest{Id: id, Approve: true}))
	if used := want(shell("", "echo x > asked"), "approved by ada").ApprovalId; used != id {
		t.Errorf("the call had the approval %q, and its record has %q", id, used)
	}

	want(write("kept"), "allow by default")
	want(request("", undoTool, object{}), "deny by rule 3 (history:* writes=kept)")
	must(os.Stat(defaultWorkspace(c) + "/kept"))
}
