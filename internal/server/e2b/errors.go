package e2b

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/tool"
)

func status(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, errors.New(strings.ToValidUTF8(fmt.Sprintf(format, args...), "\ufffd")))
}

// unsupported refuses what would otherwise be ignored.
func unsupported(format string, args ...any) error {
	return status(connect.CodeUnimplemented, "Mitten does not support %s: see docs/e2b.md", fmt.Sprintf(format, args...))
}

// errGone is wrapped by the error for a sandbox that does not run. The SDKs look for these words.
var errGone = errors.New("was not found")

// gone is for a request to a sandbox's port, or one that its end has cut off.
func gone(id, why string) error {
	return connect.NewError(connect.CodeUnavailable, fmt.Errorf("the running sandbox %.80q %w: %s", id, errGone, why))
}

// errorOf returns nil for a call that succeeded, and otherwise its failure as a status.
func errorOf(result tool.Result) error {
	e := result.Error
	if result.OK {
		return nil
	} else if e.ApprovalID != "" {
		return status(connect.CodePermissionDenied, "%s: a person can approve request %s in Mitten's console; then try again", e.Message, e.ApprovalID)
	}
	return status(codeOf(e), "%s", strings.TrimSuffix(e.Message+": "+e.Hint, ": "))
}

func codeOf(e *tool.Error) connect.Code {
	switch e.Errno {
	case syscall.ENOENT:
		return connect.CodeNotFound
	case syscall.EEXIST:
		return connect.CodeAlreadyExists
	case syscall.EACCES, syscall.EPERM, syscall.EROFS:
		return connect.CodePermissionDenied
	case syscall.EISDIR, syscall.ENOTDIR, syscall.ELOOP, syscall.EINVAL, syscall.ENAMETOOLONG:
		return connect.CodeInvalidArgument
	}
	switch e.Code {
	case tool.NotFound:
		return connect.CodeNotFound
	case tool.InvalidArguments:
		return connect.CodeInvalidArgument
	case tool.Denied, tool.ApprovalRequired, tool.UnknownTool:
		return connect.CodePermissionDenied
	case tool.Timeout:
		return connect.CodeDeadlineExceeded
	case tool.LimitExceeded:
		return connect.CodeResourceExhausted
	case tool.Unavailable:
		return connect.CodeUnavailable
	}
	return connect.CodeInternal
}

var httpStatuses = map[connect.Code]int{
	connect.CodeInvalidArgument: 400, connect.CodeFailedPrecondition: 400, connect.CodeUnauthenticated: 401, connect.CodePermissionDenied: 403,
	connect.CodeNotFound: 404, connect.CodeDeadlineExceeded: 408, connect.CodeAlreadyExists: 409, connect.CodeAborted: 409,
	connect.CodeResourceExhausted: 429, connect.CodeUnimplemented: 501, connect.CodeUnavailable: 503,
}

// problem is the body of every error but an RPC's.
type problem struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func problemOf(err error) problem {
	p := problem{http.StatusInternalServerError, err.Error()}
	if e, ok := errors.AsType[*connect.Error](err); ok {
		p.Message = e.Message()
	}
	if errors.Is(err, errGone) {
		p.Code = http.StatusBadGateway
	} else if code, ok := httpStatuses[connect.CodeOf(err)]; ok {
		p.Code = code
	}
	return p
}

// answer ends a request with an error, unless another replica is to answer it.
func (a *API) answer(w http.ResponseWriter, r *http.Request, err error) {
	if !a.host.Divert(r.Context(), err) {
		fail(w, r, err)
	}
}

// Fail answers a request that the API [API.Takes], but that has not reached it.
func Fail(w http.ResponseWriter, r *http.Request, err error) { fail(w, r, err) }

// fail answers with an error, in the request's own protocol.
func fail(w http.ResponseWriter, r *http.Request, err error) {
	if strings.HasPrefix(r.URL.Path, "/process.") || strings.HasPrefix(r.URL.Path, "/filesystem.") {
		_ = connect.NewErrorWriter().Write(w, r, err) // the client has gone
		return
	}
	p := problemOf(err)
	reply(w, p.Code, p)
}

func reply(w http.ResponseWriter, code int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // the client has gone
}

// decode reads a JSON body, which may be empty. It refuses a field that into lacks.
func decode(r *http.Request, into any) error {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if err == nil || errors.Is(err, io.EOF) {
		return nil
	} else if connect.CodeOf(err) != connect.CodeUnknown {
		return err
	} else if field, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return unsupported("the option %.80s", field)
	}
	return status(connect.CodeInvalidArgument, "the body is malformed: %.200s", err)
}
