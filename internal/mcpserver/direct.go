package mcpserver

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// The SDK wraps a result in three layers, and encoding/json scans all that each
// one holds again. flattenText and encodeMessage spare the usual result that.

// textResult is a [mcp.CallToolResult] of one text block.
type textResult struct {
	mcp.ResultBase
	Content           [1]textBlock `json:"content"`
	StructuredContent any          `json:"structuredContent,omitempty"`
	IsError           bool         `json:"isError,omitempty"`
	ResultType        string       `json:"resultType,omitempty"`
}

type textBlock struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

func flattenText(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, request)
		call, _ := request.(*mcp.CallToolRequest)
		whole, _ := result.(*mcp.CallToolResult)
		if err != nil || call == nil || whole == nil || len(whole.Content) != 1 || whole.InputRequests != nil {
			return result, err
		}
		text, ok := whole.Content[0].(*mcp.TextContent)
		if !ok || text.Meta != nil || text.Annotations != nil {
			return result, nil
		}
		flat := &textResult{Content: [1]textBlock{{"text", text.Text}}, StructuredContent: whole.StructuredContent, IsError: whole.IsError}
		flat.Meta = whole.Meta
		if call.ProtocolVersion() >= firstRetryVersion {
			flat.ResultType = "complete"
		}
		return flat, nil
	}
}

// encodeMessage takes a result as it is: the SDK has just encoded it, on one line.
func encodeMessage(message jsonrpc.Message) ([]byte, error) {
	response, ok := message.(*jsonrpc.Response)
	if !ok || response.Error != nil || len(response.Result) == 0 {
		return jsonrpc.EncodeMessage(message)
	}
	id, err := json.Marshal(response.ID.Raw())
	return slices.Concat([]byte(`{"jsonrpc":"2.0","id":`), id, []byte(`,"result":`), response.Result, []byte("}")), err
}
