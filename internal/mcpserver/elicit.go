package mcpserver

import (
	"context"
	"crypto/rand"
	"maps"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/internal/permit/approval"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/tool"
)

const (
	// From this protocol version on, a server sends no requests of its own: it
	// returns the question, and the client repeats the call with the answer.
	firstRetryVersion = "2026-07-28"
	// inputKey names the one question in such a result.
	inputKey = "approval"
	// maxQuestions bounds those that a client has left unanswered.
	maxQuestions = 1024
	// maxMessage bounds a question, since a dialog is no place to read more. It is never cut.
	maxMessage = 256 << 10
)

// callAsking makes the call, and puts any request for approval to the client if
// it may approve and can show a form. A question that is not nil goes out in place of the result.
func (s *server) callAsking(ctx context.Context, request *mcp.CallToolRequest, o session.CallOptions) (_ tool.Result, question *mcp.CallToolResult) {
	name, args := request.Params.Name, request.Params.Arguments
	running, _ := s.current()
	if !s.mayApprove || running.Unattended() || !showsForms(request.ClientCapabilities()) {
		return running.Call(ctx, name, args, o), nil
	}
	if request.ProtocolVersion() < firstRetryVersion {
		o.Approver = s.elicitFrom(request)
		return running.Call(ctx, name, args, o), nil
	}
	no, unattended := s.settle(ctx, running, request.Params, request.ClientInfo())
	o.Refusal = no
	result := running.Call(ctx, name, args, o)
	if unattended || result.Error == nil || result.Error.Code != tool.ApprovalRequired {
		return result, nil
	}
	// Where the question cannot be put, the result still has the id for mitten approvals.
	pending, err := running.PendingApproval(ctx, result.Error.ApprovalID)
	if err != nil {
		return result, nil
	}
	asking := form(pending)
	if len(asking.Message) > maxMessage {
		return result, nil
	}
	token, ok := s.questions.add(request.Params, pending)
	if !ok {
		return result, nil
	}
	return result, &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{inputKey: asking}, RequestState: token}
}

// showsForms follows the protocol in taking a capability that names no mode for forms.
func showsForms(c *mcp.ClientCapabilities) bool {
	return c != nil && c.Elicitation != nil && (c.Elicitation.Form != nil || c.Elicitation.URL == nil)
}

func (s *server) elicitFrom(call *mcp.CallToolRequest) session.Approver {
	return func(ctx context.Context, request approval.Request) (approval.Answer, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.reachable, cancel)()
		asking := form(request)
		if len(asking.Message) > maxMessage {
			return approval.Answer{}, approval.ErrNobody
		}
		reply, err := call.Session.Elicit(ctx, asking)
		if ctx.Err() != nil {
			return approval.Answer{}, ctx.Err()
		} else if err != nil {
			return approval.Answer{}, approval.ErrNobody
		}
		return readForm(request, reply, call.ClientInfo())
	}
}

// settle leaves a retry's yes for the call, or returns its no. An answer whose
// token is forged, spent, expired or another call's counts for nothing, so the call asks anew.
// unattended says that the client sent the question back with no person's answer.
func (s *server) settle(ctx context.Context, running *session.Session, retry *mcp.CallToolParamsRaw, client *mcp.Implementation) (no *approval.Refusal, unattended bool) {
	request, ok := s.questions.take(retry)
	if !ok {
		return nil, false
	}
	reply, _ := retry.InputResponses[inputKey].(*mcp.ElicitResult)
	answer, err := readForm(request, reply, client)
	if err != nil {
		return nil, true
	} else if !answer.Approve {
		return &approval.Refusal{Request: request, Answer: answer}, false
	}
	// If this yes comes too late, the call finds the earlier answer, or asks anew.
	_ = running.Settle(ctx, request.ID, answer)
	return nil, false
}

// questions maps each requestState that is out to what it stands for. The state
// is a random token, so there is nothing in it to tamper with.
type questions struct {
	mu   sync.Mutex
	open map[string]question
}

type question struct {
	call    string // a hash of the tool's name and the arguments
	request approval.Request
}

func (q *questions) add(call *mcp.CallToolParamsRaw, r approval.Request) (token string, ok bool) {
	hash, err := approval.Bind(call.Name, call.Arguments)
	q.mu.Lock()
	defer q.mu.Unlock()
	maps.DeleteFunc(q.open, func(_ string, old question) bool { return time.Now().After(old.request.Expires) })
	if err != nil || len(q.open) >= maxQuestions {
		return "", false
	}
	if q.open == nil {
		q.open = map[string]question{}
	}
	token = rand.Text()
	// The arguments and the preview may take megabytes, and the answer needs neither.
	r.Arguments, r.Preview = nil, ""
	q.open[token] = question{hash, r}
	return token, true
}

// take spends a retry's token, whether or not the call is the one it was issued for.
func (q *questions) take(retry *mcp.CallToolParamsRaw) (_ approval.Request, ok bool) {
	q.mu.Lock()
	asked, ok := q.open[retry.RequestState]
	delete(q.open, retry.RequestState)
	q.mu.Unlock()
	if !ok {
		return asked.request, false
	}
	hash, err := approval.Bind(retry.Name, retry.Arguments)
	return asked.request, err == nil && hash == asked.call
}
