package mcpserver

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

const (
	// maxBatch bounds a batch, which counts as one request against its user's quotas.
	maxBatch = 16
	// maxOther bounds a request that is no call. An MCP session keeps some of those for life.
	maxOther = 64 << 10
)

// readMethods returns the methods that a POST's body names, and leaves the body
// to be read again. A [*jsonrpc.Error] says that its content is at fault.
func readMethods(r *http.Request) (methods []string, err error) {
	if r.Method != http.MethodPost {
		return nil, nil
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff")))
	r.Body = io.NopCloser(bytes.NewReader(body))

	messages := []json.RawMessage{body}
	if bytes.HasPrefix(body, []byte("[")) {
		// An array drops the elements that it has no room for.
		var batch [maxBatch + 1]json.RawMessage
		if err := json.Unmarshal(body, &batch); err != nil {
			return nil, malformed(err)
		} else if batch[maxBatch] != nil {
			return nil, invalid("a batch has at most %d messages", maxBatch)
		}
		messages = batch[:]
	}
	for i, raw := range messages {
		if i > 0 && raw == nil {
			break
		}
		message, err := jsonrpc.DecodeMessage(raw)
		if err != nil {
			return nil, malformed(err)
		}
		if request, ok := message.(*jsonrpc.Request); ok {
			if request.Method != "tools/call" && len(raw) > maxOther {
				return nil, invalid("a request other than tools/call has at most %d KiB", maxOther>>10)
			}
			methods = append(methods, request.Method)
		}
	}
	return methods, nil
}

// CalledTool reads the body of a request that will not be served, and returns the tool that it calls, if it does.
func CalledTool(r *http.Request) (name string, called bool) {
	var message struct {
		Method string
		Params struct{ Name string }
	}
	err := json.NewDecoder(r.Body).Decode(&message)
	return message.Params.Name, err == nil && message.Method == "tools/call"
}

func malformed(err error) *jsonrpc.Error {
	return &jsonrpc.Error{Code: jsonrpc.CodeParseError, Message: fmt.Sprintf("the body is no JSON-RPC message: %.200s", err)}
}

func invalid(format string, args ...any) *jsonrpc.Error {
	return &jsonrpc.Error{Code: jsonrpc.CodeInvalidRequest, Message: fmt.Sprintf(format, args...)}
}

func reject(w http.ResponseWriter, status int, why *jsonrpc.Error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]any{"jsonrpc": "2.0", "id": nil, "error": why}) // the client has gone
}
