package mcpserver

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// The SDK numbers each MCP session's questions from 1, and a client may still show one from before its session moved.
// So that a yes to that one approves no other call, the client sees an heir's numbers with an offset.

// shift leaves alone an id that is no number, which no question has.
func shift(id jsonrpc.ID, by int64) jsonrpc.ID {
	if n, ok := id.Raw().(int64); ok {
		id, _ = jsonrpc.MakeID(float64(n + by)) // a number is an id
	}
	return id
}

// shiftAnswers rewrites a body that [readMethods] has passed.
func shiftAnswers(r *http.Request, methods []string, by int64) {
	if r.Method != http.MethodPost {
		return
	}
	answer := func(raw []byte) []byte {
		message, _ := jsonrpc.DecodeMessage(raw)
		if response, ok := message.(*jsonrpc.Response); ok {
			response.ID = shift(response.ID, by)
			raw, _ = jsonrpc.EncodeMessage(response) // it was JSON
		}
		return raw
	}
	body, _ := io.ReadAll(r.Body) // it is in memory
	var batch []json.RawMessage
	if bytes.HasPrefix(body, []byte("[")) && json.Unmarshal(body, &batch) == nil {
		for i := range batch {
			batch[i] = answer(batch[i])
		}
		body, _ = json.Marshal(batch) // it was JSON
	} else if len(methods) == 0 {
		body = answer(body)
	}
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
}

// shiftQuestions rewrites a stream, to which the SDK writes one event at a time.
type shiftQuestions struct {
	http.ResponseWriter
	by int64
}

func (w shiftQuestions) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w shiftQuestions) Write(event []byte) (int, error) {
	const field = "data: "
	head, data, _ := bytes.Cut(event, []byte(field))
	if !bytes.Contains(data, []byte(`"method":`)) { // a result may be large
		return w.ResponseWriter.Write(event)
	}
	message, _ := jsonrpc.DecodeMessage(data)
	request, ok := message.(*jsonrpc.Request)
	if !ok {
		return w.ResponseWriter.Write(event)
	}
	request.ID = shift(request.ID, w.by)
	var withdrawn mcp.CancelledParams
	if request.Method == "notifications/cancelled" && json.Unmarshal(request.Params, &withdrawn) == nil {
		id, _ := jsonrpc.MakeID(withdrawn.RequestID) // the SDK made it
		withdrawn.RequestID = shift(id, w.by).Raw()
		request.Params, _ = json.Marshal(withdrawn) // it was JSON
	}
	data, _ = jsonrpc.EncodeMessage(request) // it was JSON
	if _, err := w.ResponseWriter.Write(slices.Concat(head, []byte(field), data, []byte("\n\n"))); err != nil {
		return 0, err
	}
	return len(event), nil
}
