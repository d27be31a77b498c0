package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/tool"
)

var errDraining = status(connect.CodeUnavailable, "the server is shutting down")

// status is a failure of the protocol.
func status(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, errors.New(text(fmt.Sprintf(format, args...))))
}

// text makes a string fit for protobuf, which takes only UTF-8.
func text(s string) string { return strings.ToValidUTF8(s, "\ufffd") }

// failure turns any error into a status. What the client did not cause is logged.
func (s *Server) failure(err error) error {
	if _, is := errors.AsType[*connect.Error](err); is || err == nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	if e, ok := errors.AsType[*tool.Error](err); ok && (e.Code == tool.InvalidArguments || e.Code == tool.LimitExceeded) {
		return status(connect.CodeInvalidArgument, "%s", strings.TrimSuffix(e.Message+": "+e.Hint, ": "))
	}
	s.Logger.Error("a request failed", "error", err)
	if store.Refused(err) {
		message, fix := hint.Split(err)
		return status(connect.CodeUnavailable, "%s", strings.TrimSuffix(message+": "+fix, ": "))
	}
	return status(connect.CodeInternal, "%v", err)
}

// refuse answers, in the request's own protocol, one that reaches no handler.
func (s *Server) refuse(w http.ResponseWriter, r *http.Request, err error) {
	if s.divert(r.Context(), err) {
		return
	}
	code := connect.CodeOf(err)
	s.metrics.refused.WithLabelValues(code.String()).Inc()
	switch code {
	case connect.CodeUnauthenticated:
		w.Header().Set("WWW-Authenticate", `Bearer realm="mitten"`)
	case connect.CodeResourceExhausted:
		if !errors.Is(err, errTooLarge) { // waiting would not help
			w.Header().Set("Retry-After", "1")
		}
	}
	_ = connect.NewErrorWriter().Write(w, r, err) // the client has gone
}
