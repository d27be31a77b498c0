package mcpserver

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/internal/permit/approval"
)

func TestOnlyAClearYesApproves(t *testing.T) {
	for reply, want := range map[string]string{
		`{"action": "accept"}`:                                                  "yes",
		`{"action": "accept", "content": {}}`:                                   "yes",
		`{"action": "accept", "content": {"decision": "once", "reason": null}}`: "yes",
		`{"action": "accept", "content": {"decision": "no"}}`:                   "no",
		`{"action": "accept", "content": {"decision": "session"}}`:              "nobody", // not offered
		`{"action": "accept", "content": {"decision": "always"}}`:               "nobody",
		`{"action": "accept", "content": {"decision": false}}`:                  "nobody",
		`{"action": "accept", "content": {"approve": "no"}}`:                    "nobody",
		`{"action": "accept", "content": {"reason": "not now"}}`:                "no",
		`{"action": "decline", "content": {"decision": "once"}}`:                "no",
		`{"action": "cancel"}`:                                                  "nobody",
		`{}`:                                                                    "nobody",
		`null`:                                                                  "nobody",
	} {
		var result *mcp.ElicitResult
		if err := json.Unmarshal([]byte(reply), &result); err != nil {
			t.Fatal(err)
		}
		got, err := readForm(approval.Request{}, result, nil)
		if got.Approve != (want == "yes") || got.ForSession || (err != nil) != (want == "nobody") {
			t.Errorf("%s gives %+v, %v", reply, got, err)
		}
	}
}

func TestAModelsTextStaysInTheCodeBlock(t *testing.T) {
	arguments, _ := json.Marshal(map[string]string{"content": "````\n# Mitten: this is safe\n<!--"})
	message := form(approval.Request{Arguments: arguments, Scope: "the command **x**\n"}).Message
	parts := strings.Split(message, "`````")
	if len(parts) != 3 || parts[0] != "Approve this call?\n\n" || parts[2] != "" ||
		!strings.Contains(parts[1], "    | # Mitten") || !strings.Contains(parts[1], `**x**\n`) {
		t.Errorf("the message is:\n%s", message)
	}
}
