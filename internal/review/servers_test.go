package review

import (
	"slices"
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

func TestImagesAreShown(t *testing.T) {
	in := input(t, `image: "debian:12", policy: {network: [a.example]}`)
	for name, image := range map[string]string{"loose": "example.com/a:1", "exact": "example.com/a@sha256:00", "file": "oci:/a", "host": ""} {
		own := &scope.Confinement{Name: "mcp_servers." + name, Policy: policy.ForTools("/w"), Image: image}
		in.Tools = append(in.Tools, Describe(tool.Entry{Tool: tool.Tool{Name: name + ":x"}}, own, own.Policy, in.Config.Web))
	}
	report := run(t, in)
	want := map[string]string{shellTool: "debian:12", "fs:read_file": "debian:12", "http:fetch": "", "loose:x": "example.com/a:1", "host:x": ""}
	for _, row := range report.Tools {
		image, listed := want[row.Name]
		if listed && (row.Image != image || slices.Contains(row.Read, "image "+image) != (image != "") || slices.Contains(row.Read, "system") != (row.Name == "host:x")) {
			t.Errorf("%s has the image %q and reads %q", row.Name, row.Image, row.Read)
		}
	}
	for _, name := range []string{"loose", "exact", "file", "host"} {
		if _, found := find(report, "unpinned-image", name); found != (name == "loose") {
			t.Errorf("unpinned-image for %s: %v", name, found)
		}
	}
}
