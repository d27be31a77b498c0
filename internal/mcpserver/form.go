package mcpserver

import (
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/permit/approval"
)

// form words a request as an elicitation. All that a model could have chosen is
// in the message's code block, and none of it in the labels.
func form(request approval.Request) *mcp.ElicitParams {
	text := request.Text()
	choices, labels := []string{"once"}, []string{"Yes, once"}
	if request.Scope != "" {
		text += "a yes for this session covers: " + display.Escape(request.Scope, "") + "\n"
		choices, labels = append(choices, "session"), append(labels, "Yes, for this session")
	}
	if request.Rememberable {
		choices, labels = append(choices, "remember"), []string{"Yes, for this session", "Yes, and remember it for this workspace"}
	}
	return &mcp.ElicitParams{
		Mode:    "form",
		Message: "Approve this call?\n\n" + fenced(text),
		RequestedSchema: map[string]any{
			"type": "object",
			"properties": map[string]any{
				// Every protocol version has enumNames; the first with elicitation lacks oneOf.
				"decision": map[string]any{"type": "string", "title": "Approve?", "enum": append(choices, "no"), "enumNames": append(labels, "No")},
				"reason":   map[string]any{"type": "string", "title": "If not, why?", "description": "The model receives this with a no."},
			},
		},
	}
}

// fenced keeps a client that renders Markdown from hiding or restyling any of
// the text. The fence is longer than any run of backticks inside.
func fenced(text string) string {
	longest := 2
	for run := range strings.FieldsFuncSeq(text, func(r rune) bool { return r != '`' }) {
		longest = max(longest, len(run))
	}
	fence := strings.Repeat("`", longest+1)
	return fence + "\n" + text + fence
}

// readForm returns a person's yes or no, or else approval.ErrNobody. An empty form
// that is accepted is a yes, since some clients show only the message and two buttons.
func readForm(request approval.Request, reply *mcp.ElicitResult, client *mcp.Implementation) (approval.Answer, error) {
	if reply == nil {
		return approval.Answer{}, approval.ErrNobody
	}
	fields, understood := map[string]string{}, reply.Action == "accept"
	for name, value := range reply.Content {
		text, isText := value.(string)
		fields[name] = strings.TrimSpace(text)
		understood = understood && (isText || value == nil) && (name == "decision" || name == "reason")
	}
	answer := approval.Answer{By: request.User + ", in the MCP client"}
	// Under approval_policy=never, Codex declines each question unseen. A person there says no in the form.
	declined := reply.Action == "decline" && (client == nil || client.Name != codexName)
	switch decision, reason := fields["decision"], fields["reason"]; {
	case declined, decision == "no", decision == "" && reason != "":
		answer.Reason = reason
	case understood && (decision == "" || decision == "once"):
		answer.Approve = true
	case understood && decision == "session" && request.Scope != "":
		answer.Approve, answer.ForSession = true, true
	case understood && decision == "remember" && request.Rememberable:
		answer.Approve, answer.Remember = true, true
	default:
		return approval.Answer{}, approval.ErrNobody
	}
	return answer, nil
}
