package mitten_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

const canary = "Qv7canaryK2x9Lm4Zp8Rt1Wb"

func TestResultsAndLogsHoldNoSecret(t *testing.T) {
	for _, secret := range []bool{false, true} {
		var log strings.Builder
		options := []mitten.Option{load(t, t.TempDir(), "policy: {limits: {output: 1KiB}}"), mitten.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))}
		if secret {
			options = append(options, mitten.WithSecret("TOKEN", canary, "api.example.com"))
		}
		rt, session := open(t, options...)
		// The first page of this file ends inside a value.
		if err := os.WriteFile(filepath.Join(session.Workspace(), "copy"), []byte(strings.Repeat(canary, 200)), 0o644); err != nil {
			t.Fatal(err)
		}
		check := func(what, text string) {
			if strings.Contains(text, canary[:10]) == secret {
				t.Errorf("with secret=%v, %s gave %s", secret, what, text)
			}
		}
		call := func(name, args string) json.RawMessage {
			r := session.Call(t.Context(), name, json.RawMessage(args), mitten.Approved())
			whole, err := json.Marshal(r)
			if err != nil {
				t.Fatal(err)
			}
			check(name, string(whole))
			check(name+" as text", r.Text())
			return r.Output
		}
		call("fs:read_file", `{"path": "copy"}`)
		call("fs:grep", `{"pattern": "Lm4"}`)
		call("system:shell", `{"command": "cat copy"}`)

		// Printing the saved file in pieces would get past any later redaction.
		saved := session.Call(t.Context(), "system:shell", []byte(`{"command": "head -c 12 /.mitten/output/*; echo ."}`), mitten.Approved())
		check("saved output", saved.Text())

		var file struct{ Content string }
		_ = json.Unmarshal(session.Call(t.Context(), "fs:read_file", []byte(`{"path": "copy", "encoding": "base64"}`)).Output, &file)
		plain, err := base64.StdEncoding.DecodeString(file.Content)
		if check("base64", string(plain)); err != nil || len(plain) == 0 {
			t.Errorf("base64 gave %q, %v", file.Content, err)
		}

		define(t, rt, func(context.Context) (any, error) { return map[string]int{canary: 1}, errors.New(canary) })
		call("t", "")
		define(t, rt, func(context.Context) (any, error) { panic(canary) })
		call("t", "")
		check("the log", log.String())
	}
}

func TestARedactedFileIsNotWrittenBack(t *testing.T) {
	_, session := open(t, mitten.WithSecret("TOKEN", canary, "api.example.com"))
	file, content := filepath.Join(session.Workspace(), "f"), "a=1\ntoken="+canary+"\n"
	if err := os.WriteFile(file, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	call := func(name string, args object) tool.Result {
		encoded, _ := json.Marshal(args)
		return session.Call(t.Context(), name, encoded)
	}
	for _, encoding := range []string{"utf-8", "base64"} {
		var read struct{ Content string }
		_ = json.Unmarshal(call("fs:read_file", object{"path": "f", "encoding": encoding}).Output, &read)
		if r := call("fs:write_file", object{"path": "f", "content": read.Content, "encoding": encoding}); r.OK || !strings.Contains(r.Text(), "stands for a secret") {
			t.Errorf("%s: %s", encoding, r.Text())
		}
	}
	if r := call("fs:str_replace", object{"path": "f", "old_str": "a=1", "new_str": "a=2"}); !r.OK {
		t.Errorf("control: %s", r.Text())
	}
	if got, _ := os.ReadFile(file); string(got) != strings.Replace(content, "a=1", "a=2", 1) {
		t.Errorf("the file holds %q", got)
	}
}

func TestTheSearchKeyIsRedacted(t *testing.T) {
	t.Setenv("BRAVE_API_KEY", canary)
	rt, session := open(t)
	define(t, rt, func(context.Context) (any, error) { return canary, nil })
	if got := session.Call(t.Context(), "t", nil).Text(); got != `"[redacted BRAVE_API_KEY]"` {
		t.Errorf("got %s", got)
	}
}

func TestAvailabilityFollowsTheSessionsPolicy(t *testing.T) {
	rt, offline := open(t)
	wantFailure(t, offline.Call(t.Context(), "http:fetch", nil), tool.Unavailable, "policy.network")
	workspace := t.TempDir()
	online, err := rt.Open(t.Context(), workspace, mitten.WithSessionPolicy(policy.ForTools(workspace).AllowLocalhost()))
	if err != nil {
		t.Fatal(err)
	}
	wantFailure(t, online.Call(t.Context(), "http:fetch", nil), tool.InvalidArguments, "url")
}

func TestABadSecretOptionIsAnError(t *testing.T) {
	if _, err := mitten.New(mitten.WithSecret("TOKEN", canary)); err == nil || !strings.Contains(err.Error(), "no hosts") {
		t.Errorf("got %v", err)
	}
}
