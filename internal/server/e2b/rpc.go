package e2b

import (
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/tool"
)

// This file holds what the services for processes and for files share.

// plainJSON lets Connect carry plain structs. The SDKs speak nothing but JSON.
type plainJSON struct{}

func (plainJSON) Name() string                          { return "json" }
func (plainJSON) Marshal(message any) ([]byte, error)   { return json.Marshal(message) }
func (plainJSON) Unmarshal(data []byte, into any) error { return json.Unmarshal(data, into) }

type empty struct{}

func rpcOptions() connect.HandlerOption {
	const maxMessage = 8 << 20
	return connect.WithHandlerOptions(connect.WithCodec(plainJSON{}), connect.WithReadMaxBytes(maxMessage), connect.WithCompressMinBytes(maxMessage))
}

// A caller is a request to a sandbox, with the user that it names.
type caller struct {
	*sandbox
	header http.Header
}

// as returns the sandbox for the calls of a user. E2B's programs take two users for granted, so the sandbox's own stands in for those.
func (sb *sandbox) as(user string) *sandbox {
	named := *sb
	named.options.Account, named.options.AccountIfAny = user, user == defaultUser || user == "root"
	return &named
}

func callerOf(ctx context.Context, header http.Header) caller {
	user, _, _ := (&http.Request{Header: header}).BasicAuth()
	return caller{sandboxOf(ctx).as(user), header}
}

func unary[In, Out any](mux *http.ServeMux, procedure string, handle func(caller, context.Context, *In) (Out, error)) {
	mux.Handle(procedure, connect.NewUnaryHandler(procedure, func(ctx context.Context, r *connect.Request[In]) (*connect.Response[Out], error) {
		out, err := handle(callerOf(ctx, r.Header()), ctx, r.Msg)
		if err != nil {
			return nil, err
		}
		return connect.NewResponse(&out), nil
	}, rpcOptions()))
}

func streaming[In, Out any](mux *http.ServeMux, procedure string, handle func(caller, context.Context, *In, func(*Out) error) error) {
	mux.Handle(procedure, connect.NewServerStreamHandler(procedure, func(ctx context.Context, r *connect.Request[In], stream *connect.ServerStream[Out]) error {
		return handle(callerOf(ctx, r.Header()), ctx, r.Msg, stream.Send)
	}, rpcOptions()))
}

// keepAlive ticks as often as the request asks, so that no proxy takes a quiet stream for dead.
func (c caller) keepAlive() *time.Ticker {
	seconds, err := strconv.ParseUint(c.header.Get("Keepalive-Ping-Interval"), 10, 16)
	if err != nil || seconds == 0 {
		seconds = 90
	}
	return time.NewTicker(time.Duration(seconds) * time.Second)
}

// failure is [errorOf], but tells the end of the sandbox from a failure in it.
func (sb *sandbox) failure(result tool.Result) error {
	select {
	case <-sb.session.Done():
		if !result.OK {
			return gone(sb.id, "it was killed or paused, or its time was over")
		}
	default:
	}
	return errorOf(result)
}

// outlast makes a call that goes on after its request, unless that ends before the call has started.
// It returns what the call started with, if it began, and a channel for its result.
func outlast[T any](ctx context.Context, call func(ctx context.Context, started func(T)) tool.Result) (_ T, _ <-chan tool.Result, cancel func(), began bool) {
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	unlink := context.AfterFunc(ctx, cancel)
	defer unlink()
	started, returned, ended := make(chan T, 1), make(chan struct{}), make(chan tool.Result, 1)
	go func() {
		defer close(returned)
		defer cancel()
		ended <- call(life, func(value T) { started <- value })
	}()
	var value T
	select {
	case value, began = <-started:
	case <-returned:
		if began = len(started) > 0; began {
			value = <-started
		}
	}
	return value, ended, cancel, began
}
