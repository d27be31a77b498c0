package mitten_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

func open(t testing.TB, options ...mitten.Option) (*mitten.Runtime, *mitten.Session) {
	t.Helper()
	workspace := t.TempDir()
	rt, err := mitten.New(append([]mitten.Option{mitten.WithState(t.TempDir()), mitten.WithLogger(slog.New(slog.DiscardHandler))}, options...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := rt.Close(); err != nil {
			t.Error(err)
		}
	})
	session, err := rt.Open(t.Context(), workspace)
	if err != nil {
		t.Fatal(err)
	}
	return rt, session
}

// define makes run the tool named t.
func define(t testing.TB, rt *mitten.Runtime, run func(context.Context) (any, error)) {
	t.Helper()
	if err := rt.Tools().Replace(tool.New("t", "", func(ctx context.Context, _ struct{}) (any, error) { return run(ctx) })); err != nil {
		t.Fatal(err)
	}
}

func wantFailure(t *testing.T, r tool.Result, code tool.Code, text string) {
	t.Helper()
	if r.OK || r.Error.Code != code || !strings.Contains(r.Text(), text) {
		t.Errorf("got %.500q, want %s with %q", r.Text(), code, text)
	}
}

func TestNothingRunsBeforeValidationAndApproval(t *testing.T) {
	type input struct {
		To string `json:"to"`
	}
	var sent []string
	send := tool.New("mail:send", "", func(_ context.Context, in input) (input, error) {
		sent = append(sent, in.To)
		return in, nil
	})
	send.Inspect = tool.Inspector(func(_ context.Context, in input) (tool.Intent, error) {
		if in.To == "all" {
			return tool.Intent{}, tool.Errorf(tool.Denied, "not to everyone")
		}
		return tool.Intent{Asks: []tool.Ask{{Reason: "it writes to " + in.To}}}, nil
	})
	rt, session := open(t)
	if err := errors.Join(rt.Tools().Register(send), rt.Tools().Register(tool.Tool{Name: "fax", Unavailable: "no line"})); err != nil {
		t.Fatal(err)
	}
	call := func(name, args string, options ...mitten.CallOption) tool.Result {
		return session.Call(t.Context(), name, json.RawMessage(args), options...)
	}
	wantFailure(t, call("mail:snd", `{"to": "a"}`, mitten.Approved()), tool.UnknownTool, "mail:send")
	wantFailure(t, call("fax", ``), tool.Unavailable, "no line")
	wantFailure(t, call("mail:send", `{"to": 1}`, mitten.Approved()), tool.InvalidArguments, `"to"`)
	wantFailure(t, call("mail:send", `{"to": "all"}`, mitten.Approved()), tool.Denied, "not to everyone")
	first := call("mail_send", `{"to": "<b>"}`, mitten.Approved())
	if !first.OK || first.Tool != "mail:send" || string(first.Output) != `{"to":"<b>"}` {
		t.Errorf("approved call: %+v", first)
	}
	second := call("mail_send", `{"to": "<b>"}`)
	wantFailure(t, second, tool.ApprovalRequired, "it writes to <b>")
	if len(sent) != 1 || first.ID == second.ID {
		t.Errorf("sent %q; ids %s and %s", sent, first.ID, second.ID)
	}
}

func TestInspectCannotChangeTheArguments(t *testing.T) {
	rt, session := open(t)
	err := rt.Tools().Register(tool.Tool{
		Name: "t", Parameters: json.RawMessage(`{}`),
		Inspect: func(_ context.Context, args json.RawMessage) (tool.Intent, error) {
			copy(args, `{"a":2}`)
			return tool.Intent{}, nil
		},
		Run: func(_ context.Context, args json.RawMessage) (any, error) { return args, nil },
	})
	if r := session.Call(t.Context(), "t", json.RawMessage(`{"a":1}`)); err != nil || string(r.Output) != `{"a":1}` {
		t.Errorf("got %s, %v", r.Text(), err)
	}
}

type explosive struct{}

func (explosive) Render() string { panic("in Render") }

func TestAFaultyToolFailsOnlyItsCall(t *testing.T) {
	rt, session := open(t)
	for _, c := range []struct {
		run  func(context.Context) (any, error)
		code tool.Code
		text string
	}{
		{func(context.Context) (any, error) { panic("boom") }, tool.Internal, "t panicked: boom"},
		{func(context.Context) (any, error) { return explosive{}, nil }, tool.Internal, "in Render"},
		{func(context.Context) (any, error) { return nil, (*tool.Error)(nil) }, tool.Internal, "panicked"},
		{func(context.Context) (any, error) { runtime.Goexit(); return nil, nil }, tool.Internal, "without a result"},
		{func(context.Context) (any, error) { return make(chan int), nil }, tool.Internal, "not JSON"},
		{func(context.Context) (any, error) { return "half", errors.New("plain") }, tool.Failed, "\"half\"\nerror (failed): plain"},
		{func(context.Context) (any, error) {
			return nil, fmt.Errorf("row 3: %w", tool.Errorf(tool.NotFound, "gone").WithHint("look again"))
		}, tool.NotFound, "row 3: gone\nhint: look again"},
	} {
		define(t, rt, c.run)
		wantFailure(t, session.Call(t.Context(), "t", nil), c.code, c.text)
	}
	define(t, rt, func(context.Context) (any, error) { return 0, nil })
	if r := session.Call(t.Context(), "t", nil); !r.OK || string(r.Output) != "0" {
		t.Errorf("the next call: %s", r.Text())
	}
}

func TestWhatEndsACall(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*mitten.Runtime, *mitten.Session, context.CancelFunc)
		code tool.Code
		text string
	}{
		"policy":  {func(*mitten.Runtime, *mitten.Session, context.CancelFunc) {}, tool.Timeout, "timed out after 1m0s"},
		"caller":  {func(_ *mitten.Runtime, _ *mitten.Session, cancel context.CancelFunc) { cancel() }, tool.Failed, "cancelled"},
		"session": {func(_ *mitten.Runtime, s *mitten.Session, _ context.CancelFunc) { s.Close() }, tool.Unavailable, "closed"},
		"runtime": {func(rt *mitten.Runtime, _ *mitten.Session, _ context.CancelFunc) { rt.Close() }, tool.Unavailable, "closed"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rt, session := open(t, mitten.WithPolicy(policy.Policy{Timeout: time.Minute}))
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				define(t, rt, func(ctx context.Context) (any, error) {
					go c.end(rt, session, cancel)
					<-ctx.Done()
					return "so far", ctx.Err()
				})
				r := session.Call(ctx, "t", nil)
				wantFailure(t, r, c.code, c.text)
				if string(r.Output) != `"so far"` {
					t.Errorf("output = %s", r.Output)
				}
			})
		})
	}
}

func TestTimeoutHoldsUnlessTheToolKeepsItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, session := open(t, mitten.WithPolicy(policy.Policy{Timeout: time.Minute}))
		deaf := tool.New("t", "", func(context.Context, struct{}) (bool, error) {
			time.Sleep(time.Hour)
			return true, nil
		})
		if err := rt.Tools().Register(deaf); err != nil {
			t.Fatal(err)
		}
		wantFailure(t, session.Call(t.Context(), "t", nil), tool.Timeout, "policy.timeout")
		deaf.OwnTimeout = true
		if err := rt.Tools().Replace(deaf); err != nil {
			t.Fatal(err)
		}
		if r := session.Call(t.Context(), "t", nil); !r.OK {
			t.Error(r.Text())
		}
	})
}

func TestOutputIsBounded(t *testing.T) {
	rt, session := open(t, mitten.WithPolicy(policy.Policy{Limits: policy.Limits{Output: policy.KiB}}))
	for _, size := range []int{100, 100_000} {
		define(t, rt, func(context.Context) (any, error) { return "head" + strings.Repeat("€", size) + "tail", nil })
		r := session.Call(t.Context(), "t", nil)
		out := string(r.Output)
		if size > 100 {
			wantFailure(t, r, tool.LimitExceeded, "limits.output")
		} else if !r.OK {
			t.Error(r.Text())
		}
		if len(out) > 1200 || !json.Valid(r.Output) || !utf8.ValidString(out) || !strings.Contains(out, "head€") || !strings.Contains(out, "€tail") {
			t.Errorf("output = %.1500s", out)
		}
	}
}

func BenchmarkCallPath(b *testing.B) {
	rt, session := open(b)
	define(b, rt, func(context.Context) (any, error) { return true, nil })
	for b.Loop() {
		session.Call(b.Context(), "t", nil)
	}
}

func BenchmarkNew(b *testing.B) {
	state := mitten.WithState(b.TempDir())
	for b.Loop() {
		if _, err := mitten.New(state); err != nil {
			b.Fatal(err)
		}
	}
}
