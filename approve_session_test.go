package mitten_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/sqlite"
	"github.com/mitten/mitten/tool"
)

func TestApprovalOfOneRuleDoesNotCoverAnother(t *testing.T) {
	file := filepath.Join(t.TempDir(), "mitten.yaml")
	const text = "rules: [{tool: test:ask, action: ask}, {tool: test:ask, args: {n: 2}, action: ask}]"
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	config, err := mitten.LoadConfig(file)
	if err != nil {
		t.Fatal(err)
	}
	rt, err := mitten.New(mitten.WithState(t.TempDir()), mitten.WithConfig(config))
	if err != nil {
		t.Fatal(err)
	}
	defer rt.Close()
	session, err := rt.Open(t.Context(), t.TempDir())
	if err = errors.Join(err, rt.Tools().Register(new(asker).tool(""))); err != nil {
		t.Fatal(err)
	}
	session.Call(t.Context(), "test:ask", []byte(`{"n": 1}`), answering(mitten.Answer{Approve: true, ForSession: true}, nil))
	for args, want := range map[string]string{`{"n": 3}`: "ok", `{"n": 2}`: "approval_required"} {
		if got := outcomeOf(session.Call(t.Context(), "test:ask", []byte(args))); got != want {
			t.Errorf("%s: %s, want %s", args, got, want)
		}
	}
}

func TestANoBeatsAYesForTheSession(t *testing.T) {
	session := new(asker).open(t, t.TempDir(), t.TempDir(), "")
	waiting := session.Call(t.Context(), "test:ask", []byte(`{"n": 1}`))
	session.Call(t.Context(), "test:ask", nil, answering(mitten.Answer{Approve: true, ForSession: true}, nil))
	if err := session.Settle(t.Context(), waiting.Error.ApprovalID, mitten.Answer{}); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"denied", "ok"} {
		if got := outcomeOf(session.Call(t.Context(), "test:ask", []byte(`{"n": 1}`))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestApprovalIsBoundToWhyItAsked(t *testing.T) {
	state := t.TempDir()
	rt, err := mitten.New(mitten.WithState(state))
	if err != nil {
		t.Fatal(err)
	}
	defer rt.Close()
	target := "staging"
	deploy := tool.New("test:deploy", "Deploys.", func(context.Context, struct{}) (string, error) { return target, nil })
	deploy.Inspect = tool.Inspector(func(context.Context, struct{}) (tool.Intent, error) {
		return tool.Intent{Asks: []tool.Ask{{Reason: "it deploys to " + target}}}, nil
	})
	session, err := rt.Open(t.Context(), t.TempDir())
	if err = errors.Join(err, rt.Tools().Register(deploy)); err != nil {
		t.Fatal(err)
	}
	for _, step := range [][2]string{{"staging", "ok"}, {"production", "denied"}} {
		r := session.Call(t.Context(), "test:deploy", nil, mitten.AskWith(func(context.Context, mitten.ApprovalRequest) (mitten.Answer, error) {
			target = step[0]
			return mitten.Answer{Approve: true}, nil
		}))
		if outcomeOf(r) != step[1] {
			t.Errorf("a yes for staging, on %s: %s", target, r.Text())
		}
	}

	db, err := sqlite.Open(state)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	var last string
	err = db.ReadChains(t.Context(), func(c store.Chain) error {
		return c.Walk(func(e store.Entry) bool { last = e.Body; return true })
	})
	if err != nil || !strings.Contains(last, `"decision":"deny","decided_by":"mitten"`) {
		t.Errorf("the refusal is recorded as %s, %v", last, err)
	}
}
