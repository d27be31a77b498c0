package guardrail

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/hostfs"
)

func open(t *testing.T, c Config) *Checker {
	t.Helper()
	checker, err := New(c, box.Options{State: t.TempDir(), Protected: Files(new(hostfs.Reader), c)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = checker.Close() })
	return checker
}

func wantError(t *testing.T, c *Checker, r Request, words string) {
	t.Helper()
	if d, err := c.Check(t.Context(), r); d.Allow || err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("%s: got %+v, %v; want an error with %q", r.ToolName, d, err, words)
	}
}

func TestOnlyARealBooleanDecides(t *testing.T) {
	if d, err := parse([]byte("\ufeff{\"allow\" : true , \"policy_id\": 1, \"reasons\": null}\r\n")); err != nil || !d.Allow {
		t.Errorf("got %+v, %v", d, err)
	}
	for _, answer := range []string{
		``, `true`, `null`, `{}`, `[{"allow":true}]`, `{"allow":"true"}`, `{"allow":1}`, `{"allow":null}`, `{"Allow":true}`,
		`{"allow":false,"allow":true}`, `{"allow":true} {"allow":false}`, `{"allow":true`, `{"allow":true,"reasons":7}`,
	} {
		if _, err := parse([]byte(answer)); err == nil {
			t.Errorf("%s passes for an answer", answer)
		}
	}
}

func TestService(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var call Request
		switch _ = json.Unmarshal(body, &call); {
		case r.URL.Path == "/moved", call.ToolName == "good":
			_ = json.NewEncoder(w).Encode(Decision{Allow: true, Reasons: []Reason{{r.Method, string(body)}}})
		case call.ToolName == "redirect":
			http.Redirect(w, r, "/moved", http.StatusTemporaryRedirect)
		case call.ToolName == "long":
			_, _ = io.WriteString(w, `{"allow":true}`+strings.Repeat(" ", maxAnswer))
		case call.ToolName == "hang":
			<-r.Context().Done()
		default:
			http.Error(w, `{"allow":true}`, http.StatusInternalServerError)
		}
	}))
	defer server.Close()
	c := open(t, Config{URL: server.URL + "?key=canary"})
	d, err := c.Check(t.Context(), Request{"good", json.RawMessage(`{"a":"&&"}`), "u", "s", "c", time.Unix(0, 0).UTC()})
	want := Reason{"POST", `{"tool_name":"good","tool_input":{"a":"&&"},"user_id":"u","thread_id":"s","tool_call_id":"c","timestamp":"1970-01-01T00:00:00Z"}` + "\n"}
	if err != nil || !d.Allow || d.Reasons[0] != want {
		t.Errorf("got %+v, %v", d, err)
	}
	for name, words := range map[string]string{"redirect": "307", "long": "over 64 KiB", "fail": "500"} {
		wantError(t, c, Request{ToolName: name}, words)
	}
	wantError(t, open(t, Config{URL: server.URL, Timeout: time.Millisecond}), Request{ToolName: "hang"}, "guardrail.timeout")
	server.Close()
	if _, err := c.Check(t.Context(), Request{}); err == nil || strings.Contains(err.Error(), "canary") {
		t.Errorf("got %v", err)
	}
}

func TestNew(t *testing.T) {
	if c, err := New(Config{}, box.Options{}); c != nil || err != nil || c.Close() != nil {
		t.Errorf("got %v, %v", c, err)
	}
	for words, command := range map[string][]string{"is not in /usr": {"sh check"}, "starts at the config file": {"sh", "absent.sh"}} {
		if _, err := New(Config{Command: command, Dir: t.TempDir()}, box.Options{}); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%q: got %v", command, err)
		}
	}
}
