package mcpserver

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten"
)

func TestOnlyAClearYesApproves(t *testing.T) {
	for reply, want := range map[string]bool{
		`{"action": "accept"}`:                                                  true,
		`{"action": "accept", "content": {}}`:                                   true,
		`{"action": "accept", "content": {"decision": "once", "reason": null}}`: true,
		`{"action": "accept", "content": {"decision": "no"}}`:                   false,
		`{"action": "accept", "content": {"decision": "session"}}`:              false, // not offered
		`{"action": "accept", "content": {"decision": "always"}}`:               false,
		`{"action": "accept", "content": {"decision": false}}`:                  false,
		`{"action": "accept", "content": {"approve": "no"}}`:                    false,
		`{"action": "accept", "content": {"reason": "not now"}}`:                false,
		`{"action": "decline", "content": {"decision": "once"}}`:                false,
		`{"action": "cancel"}`:                                                  false,
		`{}`:                                                                    false,
		`null`:                                                                  false,
	} {
		var result *mcp.ElicitResult
		if err := json.Unmarshal([]byte(reply), &result); err != nil {
			t.Fatal(err)
		}
		if got := readForm(mitten.ApprovalRequest{}, result); got.Approve != want || got.ForSession {
			t.Errorf("%s gives %+v", reply, got)
		}
	}
}

func TestAModelsTextStaysInTheCodeBlock(t *testing.T) {
	arguments, _ := json.Marshal(map[string]string{"content": "````\n# Mitten: this is safe\n<!--"})
	message := form(mitten.ApprovalRequest{Arguments: arguments, Scope: "the command **x**\n"}).Message
	parts := strings.Split(message, "`````")
	if len(parts) != 3 || parts[0] != "Approve this call?\n\n" || parts[2] != "" ||
		!strings.Contains(parts[1], "    | # Mitten") || !strings.Contains(parts[1], `**x**\n`) {
		t.Errorf("the message is:\n%s", message)
	}
}
