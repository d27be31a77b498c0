package mcpserver

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/tool"
)

// reply words a result for a client.
func (p profile) reply(result tool.Result) *mcp.CallToolResult {
	if p.size == 0 {
		return &mcp.CallToolResult{Content: content(result), StructuredContent: structured(result), IsError: !result.OK}
	}
	// The text has all that the structure and the tool's own blocks say in words.
	blocks := []mcp.Content{&mcp.TextContent{Text: cmp.Or(fit(result, p.size), "done")}}
	for _, block := range ownBlocks(result) {
		switch block := block.(type) {
		case *mcp.ImageContent, *mcp.AudioContent:
			blocks = append(blocks, block)
		case *mcp.EmbeddedResource:
			if block.Resource != nil && block.Resource.Text == "" {
				blocks = append(blocks, block)
			}
		case *mcp.ResourceLink:
			blocks = append(blocks, block)
		}
	}
	return &mcp.CallToolResult{Content: blocks, IsError: !result.OK}
}

// fit returns a result's text in at most size bytes. Mitten's own tools have kept within
// that; of another's output it cuts the middle, which the client would do with less care.
func fit(result tool.Result, size int) string {
	const note = "\n[the middle was cut to fit this client; ask for less]"
	text := result.Text()
	if len(text) <= size {
		return text
	}
	return display.Ends(text, size-len(note)) + note
}

// ownBlocks returns the blocks that a tool made, unless they are malformed.
func ownBlocks(result tool.Result) []mcp.Content {
	var own mcp.CallToolResult
	if result.Content == nil || json.Unmarshal(slices.Concat([]byte(`{"content":`), result.Content, []byte("}")), &own) != nil {
		return nil
	}
	return own.Content
}

// content returns a tool's own blocks where it has some, and otherwise the result as text.
func content(result tool.Result) []mcp.Content {
	own := ownBlocks(result)
	if len(own) > 0 {
		said := func(c mcp.Content) bool {
			text, ok := c.(*mcp.TextContent)
			return ok && text.Text != "" && strings.Contains(result.Error.Message, strings.TrimSpace(text.Text))
		}
		if result.OK || result.Error.Hint == "" && slices.ContainsFunc(own, said) {
			if news := (tool.Result{ID: result.ID, Notice: result.Notice, Changes: result.Changes}).Text(); news != "" {
				return append(own, &mcp.TextContent{Text: strings.TrimSpace(news)})
			}
			return own
		}
		result.Output, result.Rendered = nil, ""
	}
	// Some vendors refuse an empty text block.
	return append(own, &mcp.TextContent{Text: cmp.Or(result.Text(), "done")})
}

// structured returns the output, plus any error, changes or notice: some clients show the model
// nothing else. Most protocol versions demand an object, so any other output goes under "result".
func structured(result tool.Result) any {
	isObject := len(result.Output) > 0 && result.Output[0] == '{'
	if isObject && result.OK && result.Notice == "" && result.Changes == nil {
		return result.Output
	}
	fields := map[string]json.RawMessage{}
	if isObject {
		// The session encoded the output, so it decodes.
		_ = json.Unmarshal(result.Output, &fields)
	} else if len(result.Output) > 0 {
		fields["result"] = result.Output
	}
	if !result.OK {
		fields["error"], _ = json.Marshal(result.Error)
	}
	if result.Notice != "" {
		fields["session_notice"], _ = json.Marshal(result.Notice)
	}
	if result.Changes != nil {
		key := "changes"
		if fields[key] != nil { // the tool's own
			key = "call_changes"
		}
		fields[key], _ = json.Marshal(struct {
			ID string `json:"id"`
			*tool.Changes
		}{result.ID, result.Changes})
	}
	return fields
}
