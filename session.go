package mitten

import (
	"context"
	"encoding/json"
	"io"

	"github.com/mitten/mitten/internal/permit/approval"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/tool"
)

// Session is one agent's work in one workspace. It is safe for concurrent use.
type Session struct{ inner *session.Session }

// Call carries out one tool call. name is in either spelling, and args is a
// JSON object, or empty. Every failure is a result. Ending ctx stops the work.
func (s *Session) Call(ctx context.Context, name string, args json.RawMessage, options ...CallOption) tool.Result {
	return s.inner.Call(ctx, name, args, session.CallOptions(apply(options)))
}

// Upload writes content, of any size, to a file. It is one call, recorded as
// fs:upload, for which the rules of fs:write_file hold. Rules and approvers
// see the path, the size and the hash, and not the content. Content that cannot
// seek is gathered in the state folder first.
func (s *Session) Upload(ctx context.Context, path string, content io.Reader, options ...CallOption) tool.Result {
	return s.inner.Upload(ctx, path, content, session.CallOptions(apply(options)))
}

// Download copies a file to w. It is one call, recorded as fs:download, for
// which the rules of fs:read_file hold. A secret's value is redacted in it.
func (s *Session) Download(ctx context.Context, path string, w io.Writer, options ...CallOption) tool.Result {
	return s.inner.Download(ctx, path, w, session.CallOptions(apply(options)))
}

// Tools lists the session's tools by name, as far as they have loaded. Those
// whose Unavailable is set should not be shown to a model.
func (s *Session) Tools() []tool.Entry { return s.inner.Tools() }

// Tool finds a tool by either name. It waits for one that may still be loading.
func (s *Session) Tool(ctx context.Context, name string) (tool.Entry, error) {
	return s.inner.Tool(ctx, name)
}

// Ready waits until every custom tool and MCP server has loaded, or has failed to.
func (s *Session) Ready(ctx context.Context) error { return s.inner.Ready(ctx) }

// WatchTools calls changed whenever [Session.Tools] may have changed, until stop is called.
func (s *Session) WatchTools(changed func()) (stop func()) { return s.inner.WatchTools(changed) }

// Workspace returns the absolute path of the session's workspace.
func (s *Session) Workspace() string { return s.inner.Workspace() }

// ActiveCalls counts the calls that run, or wait for approval.
func (s *Session) ActiveCalls() int { return s.inner.ActiveCalls() }

// Done is closed when the session ends: by Close, or at its idle time or maximum age.
func (s *Session) Done() <-chan struct{} { return s.inner.Done() }

// Close stops the session's calls, and ends its sandbox with all that runs in it.
func (s *Session) Close() error { return s.inner.Close() }

// ApprovalRequest is a call that waits for a person: its ID, Tool, Arguments,
// User and Workspace, the Reasons why it asks, a Preview such as a diff, the
// Scope of an approval for the session, and when it Expires. Its Text method
// words all that safely for a terminal.
type ApprovalRequest = approval.Request

// Answer is a person's decision: whether to Approve, and ForSession; or a Reason
// for the model; and who it is By. The zero Answer is no.
type Answer = approval.Answer

// An Approver asks a person. ctx ends when the request expires. An error is a no.
type Approver func(ctx context.Context, request ApprovalRequest) (Answer, error)

// PendingApproval returns a request that one of this session's calls left waiting.
func (s *Session) PendingApproval(ctx context.Context, id string) (ApprovalRequest, error) {
	return s.inner.PendingApproval(ctx, id)
}

// Settle answers such a request. The same call then passes, or is refused, once.
// Never let an agent reach this method.
func (s *Session) Settle(ctx context.Context, id string, answer Answer) error {
	return s.inner.Settle(ctx, id, answer)
}

// ApprovedScopes lists, in words, what a person has approved for the session.
func (s *Session) ApprovedScopes(ctx context.Context) ([]string, error) {
	return s.inner.ApprovedScopes(ctx)
}
