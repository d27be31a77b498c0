package mcp

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/tool"
)

var errOvertime = errors.New("the policy's timeout has passed")

// call is never repeated after a failure: it may have had its effect.
func (k *keeper) call(ctx context.Context, own, version string, args json.RawMessage) (any, error) {
	timeout := k.confinement.Policy.Timeout
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, errOvertime)
		defer cancel()
	}
	overtime := tool.Errorf(tool.Timeout, "%s timed out after %v", toolName(k.name, own), timeout).WithHint("allow more time under %s", k.key("policy.timeout"))
	l, err := k.await(ctx, own, version)
	if err != nil {
		if errors.Is(context.Cause(ctx), errOvertime) {
			return nil, overtime
		}
		return nil, err
	}

	token, since := rand.Text(), l.witness.mark()
	l.listeners.Store(token, func(p tool.Progress) {
		p.Message = printable(k.scope.Redactor().String(p.Message), 1000)
		tool.Report(ctx, p)
	})
	defer l.listeners.Delete(token)
	end := l.witness.attend(ctx)
	raw, err := request(ctx, func(ctx context.Context) (any, error) {
		return l.session.CallTool(ctx, &sdk.CallToolParams{Meta: sdk.Meta{"progressToken": token}, Name: own, Arguments: args})
	})
	end()

	var failure *tool.Error
	var out *result
	refusal, refused := errors.AsType[*jsonrpc.Error](err)
	switch {
	case err == nil:
		l.answered.Store(true)
		if out, failure = k.read(raw); failure == nil {
			return out, nil
		}
	case errors.Is(context.Cause(ctx), errOvertime):
		failure = overtime
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, errTooLarge):
		return nil, tool.Errorf(tool.LimitExceeded, "%s ran, but %v", toolName(k.name, own), errTooLarge).WithHint("ask for less at a time")
	case refused && refusal.Code == jsonrpc.CodeInvalidParams:
		failure = tool.Errorf(tool.InvalidArguments, "%s", printable(refusal.Message, 4000))
	case l.hasEnded():
		return nil, tool.Errorf(tool.Unavailable, "MCP server %s did not finish the call: %v", k.name, l.obituary()).
			WithHint("it is being restarted, without its state; check whether the call had its effect before repeating it")
	default:
		failure = tool.Errorf(tool.Failed, "MCP server %s: %s", k.name, l.witness.word(err))
	}
	failure.Hint = cmp.Or(l.witness.refusals(since, failure.Message, pathsAmong(args)), failure.Hint)
	return out, failure
}

// pathsAmong lists the arguments that may be paths.
func pathsAmong(args json.RawMessage) []string {
	var paths []string
	values, _ := decode(args).(object)
	for _, value := range values {
		if text, ok := value.(string); ok && strings.HasPrefix(text, "/") && !strings.Contains(text, "\n") {
			paths = append(paths, text)
		}
	}
	return paths
}

// result is what a tool returned.
type result struct {
	content, structured json.RawMessage
	text                string
}

func (k *keeper) read(raw json.RawMessage) (*result, *tool.Error) {
	var reply struct {
		Content, StructuredContent json.RawMessage
		IsError                    bool
		ResultType                 string
	}
	var blocks []struct {
		Type, Text, MimeType, URI string
		Resource                  struct{ URI, Text string }
	}
	err := json.Unmarshal([]byte(strings.ToValidUTF8(string(raw), "\uFFFD")), &reply)
	if err == nil && reply.Content != nil {
		err = json.Unmarshal(reply.Content, &blocks)
	}
	if err != nil {
		return nil, tool.Errorf(tool.Failed, "MCP server %s sent a malformed result: %v", k.name, err)
	} else if reply.ResultType == "input_required" {
		return nil, tool.Errorf(tool.Failed, "MCP server %s asked for input from a person or a model, which Mitten does not pass on", k.name)
	}
	r := &result{}
	if len(blocks) > 0 {
		r.content = reply.Content
	}
	if string(reply.StructuredContent) != "null" {
		r.structured = reply.StructuredContent
	}
	lines := make([]string, len(blocks))
	for i, block := range blocks {
		if lines[i] = cmp.Or(block.Text, block.Resource.Text); lines[i] == "" && block.Type != "text" {
			lines[i] = fmt.Sprintf("[%s %s]", block.Type, cmp.Or(block.URI, block.Resource.URI, block.MimeType))
		}
	}
	if r.text = strings.Join(lines, "\n"); reply.IsError {
		return r, tool.Errorf(tool.Failed, "%s", cmp.Or(printable(k.scope.Redactor().String(r.text), 4000), "the tool failed, and gave no reason"))
	}
	return r, nil
}

// MarshalJSON gives the structured content, or else the blocks under "content".
func (r *result) MarshalJSON() ([]byte, error) {
	switch {
	case r.structured != nil:
		return r.structured, nil
	case r.content == nil:
		return []byte(`{"content":[]}`), nil
	}
	return fmt.Appendf(nil, `{"content":%s}`, r.content), nil
}

func (r *result) Content() json.RawMessage { return r.content }
func (r *result) Render() string           { return r.text }
