//go:build linux

package e2e

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/tool"
)

func TestUnattendedShowsNoDialog(t *testing.T) {
	t.Parallel()
	for _, version := range elicitingVersions {
		t.Run(version, func(t *testing.T) {
			h := newApprovalHost(t, askToWrite)
			var asked atomic.Int32
			client := &mcp.ClientOptions{ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
				asked.Add(1)
				return &mcp.ElicitResult{Action: "decline"}, nil
			}}
			write := map[string]any{"path": "note", "content": "text"}
			if r := h.connectAs(version, client, "--config", h.config).call("fs_write_file", write); asked.Swap(0) != 1 {
				t.Fatalf("control: nobody was asked: %s", r.whole)
			}

			agent := h.connectAs(version, client, "--config", h.config, "--unattended")
			agent.call("fs_delete", map[string]any{"path": "sum.go"})
			h.wantFile("sum.go", "")
			r := agent.call("fs_write_file", write)
			if r.Error.Code != tool.ApprovalRequired || asked.Load() != 0 {
				t.Fatalf("after %d questions: %s", asked.Load(), r.whole)
			}
			h.approvals("approve", r.Error.ApprovalID)
			agent.call("fs_write_file", write)
			h.wantFile("note", "text")
		})
	}
}

func TestUnattendedIsReviewedAndAudited(t *testing.T) {
	t.Parallel()
	h := newApprovalHost(t, "")
	says := func(words ...string) string {
		out, err := h.command(binary, append(words, "--state", h.state)...).Output()
		h.check(err)
		return string(out)
	}
	if on, off := says("review", "--unattended"), says("review"); !strings.Contains(on, "Unattended: ") || strings.Contains(off, "Unattended") {
		t.Errorf("with the flag:\n%s\nwithout:\n%s", on, off)
	}
	h.try("", "--unattended", "fs:delete", "path=sum.go")
	if trail := says("audit", "--json"); !strings.Contains(trail, `"unattended"`) {
		t.Errorf("the trail does not say what let the call run:\n%s", trail)
	}
}
