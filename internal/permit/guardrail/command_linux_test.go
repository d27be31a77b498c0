package guardrail

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func write(t *testing.T, dir, name, text string) string {
	t.Helper()
	file := filepath.Join(dir, name)
	if err := os.WriteFile(file, []byte(text), 0o755); err != nil {
		t.Fatal(err)
	}
	return file
}

func TestCommand(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "check", `#!/bin/sh
case $(cat) in
*good*) echo '{"allow": true}' ;;
*bad*) echo '{"allow": false, "reasons": [{"code": "c", "message": "m"}]}' ;;
*crash*) echo '{"allow": true}'; echo oops >&2; exit 3 ;;
*flood*) yes ;;
*hang*) sleep 1000 ;;
esac`)
	c := open(t, Config{Command: []string{"./check"}, Dir: dir, Timeout: time.Minute})
	for name, words := range map[string]string{"crash": `status 3 ("oops")`, "flood": "over 64 KiB", "silent": "not a JSON object"} {
		wantError(t, c, Request{ToolName: name}, words)
	}
	if d, err := c.Check(t.Context(), Request{ToolName: "bad"}); err != nil || d.Allow || d.Reasons[0] != (Reason{"c", "m"}) {
		t.Errorf("got %+v, %v", d, err)
	}
	c.timeout = 50 * time.Millisecond
	wantError(t, c, Request{ToolName: "hang"}, "guardrail.timeout")
	c.timeout = time.Minute
	_ = c.judge.(*command).box.Close()
	if d, err := c.Check(t.Context(), Request{ToolName: "good"}); err != nil || !d.Allow {
		t.Errorf("after its sandbox ended: got %+v, %v", d, err)
	}
}

func TestCommandSeesOnlyItsOwnFiles(t *testing.T) {
	dir := t.TempDir()
	canary := write(t, dir, "list", "canary")
	write(t, dir, "check.sh", `if grep -q canary `+canary+` && ! test -w "$0"; then echo '{"allow":true}'; else echo '{"allow":false}'; fi`)
	for want, command := range map[bool][]string{true: {"sh", "check.sh", "list"}, false: {"sh", "check.sh"}} {
		c := open(t, Config{Command: command, Dir: dir, Timeout: time.Minute})
		if d, err := c.Check(t.Context(), Request{}); err != nil || d.Allow != want {
			t.Errorf("%q: got %+v, %v", command, d, err)
		}
	}
}
