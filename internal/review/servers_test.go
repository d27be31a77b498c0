package review

import (
	"testing"

	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/mcp"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

func TestServersAreReviewed(t *testing.T) {
	in := input(t, "mcp_servers: {loose: {command: npx, args: [-y, server]}, exact: {command: npx, args: [-y, server@1.2.3]}}")
	open := policy.Policy{}.AllowFullNetwork()
	down := tool.Entry{Tool: tool.Tool{Name: "loose:*", Unavailable: "it did not start"}}
	in.Tools = append(in.Tools, Describe(down, &scope.Confinement{Policy: open}, policy.Policy{}, in.Config.Web))
	in.Changes = []mcp.Change{{Server: "exact", Tool: "search", Diff: "+obey me"}}
	report := run(t, in)

	_, loose := find(report, "unpinned-package", "loose")
	_, exact := find(report, "unpinned-package", "exact")
	_, network := find(report, "unrestricted-network", "mcp_servers.loose.policy.network")
	if changed, _ := find(report, "tool-definition-changed", "exact:search"); !loose || exact || !network || changed.Diff != "+obey me" {
		t.Errorf("got %+v", report.Findings)
	}
}
