package cli

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/store/audit"
)

func TestAuditOutputCannotDriveATerminal(t *testing.T) {
	const active = "\x1b\n\r\x7f\u009b\u202e"
	args, _ := json.Marshal(active)
	r := audit.Record{User: active, Tool: active, Arguments: args, DecidedBy: active, Error: active, Refused: []string{active}}
	for _, line := range []string{auditLine(r), auditJSON(r)} {
		if strings.ContainsAny(line, active) {
			t.Errorf("got %q", line)
		}
	}
	var back struct{ Arguments, Error string }
	if err := json.Unmarshal([]byte(auditJSON(r)), &back); err != nil || back.Arguments != active || back.Error != active {
		t.Errorf("the JSON reads back as %q, %v", back, err)
	}
}

func TestAuditShowsACommandAsItWasTyped(t *testing.T) {
	args, _ := json.Marshal([]string{"a <b >c && d", `\u003e`, `\>`})
	if line, want := auditLine(audit.Record{Arguments: args}), `["a <b >c && d","\\u003e","\\>"]`; !strings.HasSuffix(line, want) {
		t.Errorf("got %s, want it to end in %s", line, want)
	}
}

func TestAuditKeepsItsColumns(t *testing.T) {
	want := strings.Index(auditLine(audit.Record{Tool: "fs:glob", Outcome: "ok", Arguments: []byte("{}")}), "{}")
	for outcome, code := range map[string]*int{"approval_required": nil, "invalid_arguments": nil, "timeout": new(130)} {
		line := auditLine(audit.Record{Tool: "network:request", Decision: "approved", Outcome: outcome, ExitCode: code, Arguments: []byte("{}")})
		if strings.Index(line, "{}") != want {
			t.Errorf("the arguments should start at %d: %s", want, line)
		}
	}
}

func TestParseMoment(t *testing.T) {
	now := time.Date(2030, 1, 31, 12, 0, 0, 0, time.FixedZone("", 3600))
	for value, want := range map[string]string{
		"90m": "01-31 09:30", "7d": "01-24 11:00", "2030-01-02": "01-01 23:00", "2030-01-02 09:15:00": "01-02 08:15",
		"2030-01-02T09:15": "01-02 08:15", "2030-01-02T09:15:00.123456Z": "01-02 09:15",
	} {
		if got, err := parseMoment("--since", value, now); err != nil || got.UTC().Format("01-02 15:04") != want {
			t.Errorf("%s is %v, %v; want %s UTC", value, got, err, want)
		}
	}
}
