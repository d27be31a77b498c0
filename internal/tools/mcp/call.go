package mcp

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/yamlfile"
	"github.com/mitten/mitten/tool"
)

var errOvertime = errors.New("the policy's timeout has passed")

// call is never repeated after a failure: it may have had its effect.
func (k *serverRunner) call(ctx context.Context, t *trace.Call, own, version string, args json.RawMessage) (any, error) {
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

	token, since := rand.Text(), l.diagnostics.mark()
	l.listeners.Store(token, func(p tool.Progress) {
		p.Message = display.Line(k.scope.Redactor().String(p.Message), 1000)
		tool.Report(ctx, p)
	})
	defer l.listeners.Delete(token)
	end := l.diagnostics.attend(t)
	raw, err := request(ctx, t, func(ctx context.Context) (any, error) {
		return l.session.CallTool(ctx, &sdk.CallToolParams{Meta: sdk.Meta{"progressToken": token}, Name: own, Arguments: args})
	})
	end()

	var failure *tool.Error
	var out *result
	refusal, refused := errors.AsType[*jsonrpc.Error](err)
	login, needsLogin := errors.AsType[*loginError](err)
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
	case needsLogin:
		return nil, tool.Errorf(tool.Unavailable, "MCP server %s is unavailable: %v", k.name, login)
	case errors.Is(err, errTooLarge):
		return nil, tool.Errorf(tool.LimitExceeded, "%s ran, but %v", toolName(k.name, own), errTooLarge).WithHint("ask for less at a time")
	case refused && refusal.Code == jsonrpc.CodeInvalidParams:
		failure = tool.Errorf(tool.InvalidArguments, "%s", display.Line(k.scope.Redactor().String(refusal.Message), 4000))
	case l.hasEnded():
		return nil, tool.Errorf(tool.Unavailable, "MCP server %s did not finish the call: %v", k.name, l.obituary()).
			WithHint("it is being restarted, without its state; check whether the call had its effect before repeating it")
	default:
		failure = tool.Errorf(tool.Failed, "MCP server %s: %s", k.name, l.diagnostics.word(err))
	}
	failure.Hint = cmp.Or(l.diagnostics.refusals(since, failure.Message, pathsAmong(args)), failure.Hint)
	return out, failure
}

// pathsAmong lists the arguments that may be paths.
func pathsAmong(args json.RawMessage) []string {
	var paths []string
	values, _ := yamlfile.FromJSON(args).(object)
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

func (k *serverRunner) read(raw json.RawMessage) (*result, *tool.Error) {
	var reply struct {
		Content, StructuredContent json.RawMessage
		IsError                    bool
		ResultType                 string
	}
	var blocks []struct {
		Type, Text, MimeType, URI string
		Resource                  struct{ URI, Text string }
	}
	raw = bytes.ToValidUTF8(raw, []byte("\uFFFD"))
	err := json.Unmarshal(raw, &reply)
	if err == nil && reply.Content != nil {
		err = json.Unmarshal(reply.Content, &blocks)
	}
	if !bytes.HasPrefix(raw, []byte("{")) {
		err = errors.New("it is not an object")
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
	// What a server puts under a name of its own, such as the early toolResult, is still its answer.
	if reply.Content == nil && r.structured == nil && string(raw) != "{}" {
		r.structured = raw
	}
	lines := make([]string, len(blocks))
	for i, block := range blocks {
		if lines[i] = cmp.Or(block.Text, block.Resource.Text); lines[i] == "" && block.Type != "text" {
			lines[i] = fmt.Sprintf("[%s %s]", block.Type, cmp.Or(block.URI, block.Resource.URI, block.MimeType))
		}
	}
	said := strings.Join(lines, "\n")
	r.text = said
	if said != "" && r.structured != nil && !repeats(r.structured, lines, r.content) {
		r.text += "\n" + string(r.structured)
	}
	if reply.IsError {
		return r, tool.Errorf(tool.Failed, "%s", cmp.Or(display.Line(k.scope.Redactor().String(said), 4000), "the tool failed, and gave no reason"))
	}
	return r, nil
}

// repeats reports whether structured content only says again what the blocks do, given the
// text of each. The protocol asks for such a copy, and SDKs wrap it, as in {"result": …}.
func repeats(structured json.RawMessage, lines []string, blocks json.RawMessage) bool {
	says := func(line string, value any) bool {
		return value == line || json.Valid([]byte(line)) && reflect.DeepEqual(yamlfile.FromJSON(json.RawMessage(line)), value)
	}
	forms := []any{yamlfile.FromJSON(structured)}
	if wrapper, _ := forms[0].(object); len(wrapper) == 1 {
		forms = append(forms, wrapper["result"], wrapper["content"])
	}
	return slices.ContainsFunc(forms, func(value any) bool {
		list, isList := value.([]any)
		return value != nil && slices.ContainsFunc(lines, func(line string) bool { return says(line, value) }) ||
			isList && (slices.EqualFunc(lines, list, says) || reflect.DeepEqual(value, yamlfile.FromJSON(blocks)))
	})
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
