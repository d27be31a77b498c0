package fs

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/confine/files"
	"github.com/mitten/mitten/internal/supervise"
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
	allowed := func(string, bool) (supervise.Denial, bool) { return supervise.Denial{}, false }
	if err := refusal(allowed, files.Request{}, &files.Error{Code: "approval_required"}); err.Code != tool.Failed {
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
