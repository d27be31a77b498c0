//go:build linux

package e2e

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/mitten/mitten/tool"
)

// approvalHost is a machine with a config, on which a person settles requests.
type approvalHost struct {
	*mcpHost
	config string
}

// askToWrite makes every write ask, which gives requests a diff.
const askToWrite = `rules: [{tool: "fs:write_file", action: ask}]`

func newApprovalHost(t *testing.T, config string) *approvalHost {
	h := &approvalHost{mcpHost: newMCPHost(t)}
	h.config = h.home + "/mitten.yaml"
	h.write(h.config, config+"\n")
	return h
}

// try makes one call in a process of its own, and demands that error code, or none.
func (h *approvalHost) try(want tool.Code, words ...string) mcpReply {
	h.Helper()
	cmd := h.command(binary, append([]string{"call", "--json", "--config", h.config, "--state", h.state}, words...)...)
	cmd.Stderr = os.Stderr
	out, _ := cmd.Output() // the result says more than the exit code
	var result struct {
		Output mcpReply
		Error  tool.Error
	}
	if err := json.Unmarshal(out, &result); err != nil || result.Error.Code != want {
		h.Fatalf("%q gave %s (%v), want the code %q", words, out, err, want)
	}
	result.Output.Error, result.Output.whole = result.Error, string(out)
	return result.Output
}

// ask makes a call that must wait, and returns the request's id.
func (h *approvalHost) ask(words ...string) string {
	h.Helper()
	return h.try(tool.ApprovalRequired, words...).Error.ApprovalID
}

func (h *approvalHost) approvals(words ...string) string {
	h.Helper()
	out, err := h.command(binary, append([]string{"approvals", "--state", h.state}, words...)...).CombinedOutput()
	if err != nil {
		h.Fatalf("approvals %q: %v\n%s", words, err, out)
	}
	return string(out)
}

// wantFile demands a file's content. A missing file has none.
func (h *approvalHost) wantFile(name, want string) {
	h.Helper()
	if got, _ := os.ReadFile(h.workspace + "/" + name); string(got) != want {
		h.Fatalf("%s holds %q, want %q", name, got, want)
	}
}
