package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/tool"
)

// exchange travels in a request's context, so that the transport can hand over
// the result as it was sent. The SDK's decoding rounds large numbers, and
// refuses kinds of content that it does not know.
type exchange struct {
	trace  *trace.Call
	result atomic.Pointer[json.RawMessage]
	// abort fails this request alone.
	abort context.CancelCauseFunc
}

type exchangeKey struct{}

func exchangeOf(ctx context.Context) *exchange {
	e, _ := ctx.Value(exchangeKey{}).(*exchange)
	return e
}

// request returns the result of the request that send makes through the SDK.
func request(ctx context.Context, t *trace.Call, send func(context.Context) (any, error)) (raw json.RawMessage, err error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	e := &exchange{abort: abort, trace: t}
	defer func() {
		// The SDK trusts a result's shape, such as that a list holds no null.
		if recover() != nil {
			raw, err = nil, errMalformed
		}
	}()
	decoded, err := send(context.WithValue(ctx, exchangeKey{}, e))
	switch result := e.result.Load(); {
	case result != nil:
		return *result, nil
	case err == nil:
		return json.Marshal(decoded)
	case errors.Is(context.Cause(ctx), errTooLarge), errors.Is(context.Cause(ctx), errMalformed):
		return nil, context.Cause(ctx)
	}
	return nil, err
}

// observe sees each message before the SDK does. e is the request that a
// response answers, if known. Progress is passed on here because the SDK's
// handlers may run after the result has been returned.
func (l *link) observe(message jsonrpc.Message, e *exchange) {
	switch m := message.(type) {
	case *jsonrpc.Response:
		if e != nil && m.Error == nil && m.Result != nil {
			e.result.Store(new(m.Result))
		}
	case *jsonrpc.Request:
		var news struct {
			ProgressToken, Message string
			Progress, Total        float64
		}
		if m.Method != "notifications/progress" || json.Unmarshal(m.Params, &news) != nil {
			return
		}
		if listen, ok := l.listeners.Load(news.ProgressToken); ok {
			listen.(func(tool.Progress))(tool.Progress{Done: news.Progress, Total: news.Total, Message: news.Message})
		}
	}
}
