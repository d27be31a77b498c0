package fs

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/display/diff"
	"github.com/mitten/mitten/internal/fileops"
	"github.com/mitten/mitten/tool"
)

func TestRepliesAreNotTrusted(t *testing.T) {
	const limit = 100
	if _, err := parseReply([]byte(`{"paths":["a"]}`), make([]byte, limit), limit); err != nil {
		t.Fatalf("an honest reply: %v", err)
	}
	for name, c := range map[string]struct{ reply, data string }{
		"broken JSON":    {`{"paths":`, ""},
		"too much data":  {`{}`, strings.Repeat("x", 2*limit)},
		"too many paths": {`{"paths":[` + strings.Repeat(`"",`, 4*limit) + `""]}`, ""},
		"a huge message": {`{"error":{"message":"` + strings.Repeat("x", 1<<20) + `"}}`, ""},
	} {
		if _, err := parseReply([]byte(c.reply), []byte(c.data), limit); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
	allowed := func(string, bool) (box.Denial, bool) { return box.Denial{}, false }
	if err := refusal(allowed, fileops.Request{}, &fileops.Error{Code: "approval_required"}); err.Code != tool.Failed {
		t.Errorf("PID 1 chose the code %s", err.Code)
	}
}

func TestToolsRegisterAndNeedASession(t *testing.T) {
	for _, fileTool := range Tools() {
		if err := new(tool.Registry).Register(fileTool); err != nil {
			t.Errorf("%s: %v", fileTool.Name, err)
		}
		if _, err := fileTool.Run(t.Context(), json.RawMessage(`{}`)); err == nil || !strings.Contains(err.Error(), "session") {
			t.Errorf("%s without a session: %v", fileTool.Name, err)
		}
	}
}

// A reply that is accepted is no larger than was asked for, and its names cannot pass for more lines of a listing.
func FuzzReply(f *testing.F) {
	f.Add([]byte(`{"name":"a","entries":[{"name":"a\nb","is_dir":true},{"name":"c","link":"d\n"}],"paths":["e"],"matches":[{"path":"f","text":"g"}]}`), "a\nb\n")
	f.Add([]byte(`{"error":{"code":"approval_required","message":"m","hint":"h","path":"/x"}}`), "")
	f.Add([]byte(`{"effect":{"split":2,"skipped":-5}}`), "a\nb")
	const limit = 32
	hidden := func(string, bool) (box.Denial, bool) { return box.Denial{Kind: "hidden"}, true }
	f.Fuzz(func(t *testing.T, encoded []byte, data string) {
		reply, err := parseReply(encoded, []byte(data), limit)
		if err != nil {
			return
		}
		if n := len(reply.Entries) + len(reply.Paths) + len(reply.Matches); n > 3*limit || len(data) > 2*limit {
			t.Errorf("%d results and %d bytes were accepted", n, len(data))
		}
		if text := listing(reply.Entries).String(); strings.Count(strings.TrimSuffix(text, "\n"), "\n") >= max(len(reply.Entries), 1) {
			t.Errorf("%d entries are listed as %q", len(reply.Entries), text)
		}
		split := min(max(reply.Effect.Split, 0), len(data))
		if diff := diff.Unified("a", "a", data[:split], data[split:], reply.Effect.Skipped); (diff == "") != (data[:split] == data[split:]) {
			t.Errorf("%q and %q differ by %q", data[:split], data[split:], diff)
		}
		if reply.Error != nil {
			e := refusal(hidden, fileops.Request{}, reply.Error)
			if !slices.Contains([]tool.Code{tool.Failed, tool.InvalidArguments, tool.NotFound, tool.Denied, tool.LimitExceeded}, e.Code) || len(e.Message+e.Hint) > 3*maxProse {
				t.Errorf("the error is %.200q, with the code %s", e.Message, e.Code)
			}
		}
	})
}
