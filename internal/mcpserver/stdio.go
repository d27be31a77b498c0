package mcpserver

import (
	"context"
	"encoding/json"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/stack"
)

// polledStdin returns standard input as Go's poller serves it, so that the thread which reads a request also
// carries it out. The mode is shared with every other user of the file, so a terminal, or a socket that is also an output, keeps its own.
func polledStdin() (_ io.Reader, restore func()) {
	in, err := os.Stdin.Stat()
	same := func(out *os.File) bool {
		info, err := out.Stat()
		return err != nil || os.SameFile(in, info)
	}
	if err != nil || in.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0 || same(os.Stdout) || same(os.Stderr) {
		return os.Stdin, func() {}
	}
	flags, err := unix.FcntlInt(os.Stdin.Fd(), unix.F_GETFL, 0)
	if err != nil || flags&unix.O_NONBLOCK != 0 {
		return os.Stdin, func() {}
	}
	fd, err := unix.FcntlInt(os.Stdin.Fd(), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return os.Stdin, func() {}
	}
	_ = unix.SetNonblock(fd, true) // a blocking copy reads as well
	polled := os.NewFile(uintptr(fd), "stdin")
	return polled, func() {
		_ = polled.Close()
		_ = unix.SetNonblock(int(os.Stdin.Fd()), false)
	}
}

// flatResult is a call's result of one text. The SDK's own type scans all of it again at each level of its nested encoders.
type flatResult struct {
	mcp.ResultBase
	Content           [1]flatText `json:"content"`
	StructuredContent any         `json:"structuredContent,omitempty"`
	IsError           bool        `json:"isError,omitempty"`
	ResultType        string      `json:"resultType,omitempty"`
}

type flatText struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

func flattenResults(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		stack.Reserve()
		result, err := next(ctx, method, request)
		call, _ := request.(*mcp.CallToolRequest)
		r, _ := result.(*mcp.CallToolResult)
		if err != nil || call == nil || r == nil || len(r.Content) != 1 || r.InputRequests != nil {
			return result, err
		}
		text, _ := r.Content[0].(*mcp.TextContent)
		if text == nil || text.Meta != nil || text.Annotations != nil {
			return result, nil
		}
		flat := &flatResult{Content: [1]flatText{{"text", text.Text}}, StructuredContent: r.StructuredContent, IsError: r.IsError}
		flat.Meta = r.Meta
		if version, _ := call.Params.Meta[mcp.MetaKeyProtocolVersion].(string); version >= firstRetryVersion {
			flat.ResultType = "complete"
		}
		return flat, nil
	}
}

// encode takes a result as it is, since the SDK has just encoded it.
func encode(message jsonrpc.Message) ([]byte, error) {
	r, ok := message.(*jsonrpc.Response)
	if !ok || r.Error != nil || len(r.Result) == 0 {
		return jsonrpc.EncodeMessage(message)
	}
	id, err := json.Marshal(r.ID.Raw())
	return slices.Concat([]byte(`{"jsonrpc":"2.0","id":`), id, []byte(`,"result":`), r.Result, []byte("}")), err
}
