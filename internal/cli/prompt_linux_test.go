package cli

import (
	"bufio"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"testing"
)

const question = "[y/N]: "

func deleteDraft(t *testing.T) *exec.Cmd {
	cmd := program(t, "call", "fs:delete", "path=draft")
	check(t, os.WriteFile(cmd.Dir+"/draft", nil, 0o644))
	return cmd
}

// throughShell runs cmd as the "$@" of a script.
func throughShell(cmd *exec.Cmd, script string) {
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", script, "sh", cmd.Path}, cmd.Args[1:]...)
}

func TestCallAsksOnATerminal(t *testing.T) {
	// A test runner may ignore SIGINT, and children inherit that unless it is handled.
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	defer signal.Stop(interrupts)
	for typed, refusal := range map[string]string{
		"y\r":                "",
		"\r":                 "no reason was given",
		"no, I need it\r":    "this call: I need it",
		"yes but not that\r": "this call: yes but not that",
		"y\x04\x04":          "got no answer",
		"\x03":               "cancelled",
	} {
		cmd := deleteDraft(t)
		user, _ := startOnTerminal(t, cmd)
		screen := bufio.NewReader(user)
		expect(t, screen, "path: draft")
		expect(t, screen, question)
		must(user.WriteString(typed))
		expect(t, screen, refusal)
		wantExit(t, cmd, min(1, len(refusal)))
		if _, err := os.Stat(cmd.Dir + "/draft"); (err == nil) != (refusal != "") {
			t.Errorf("after %q, looking for the file gives %v", typed, err)
		}
	}
}

func TestCallIgnoresWhatWasTypedAhead(t *testing.T) {
	cmd := deleteDraft(t)
	throughShell(cmd, `read start; exec "$@"`)
	user, _ := startOnTerminal(t, cmd)
	screen := bufio.NewReader(user)
	must(user.WriteString("start\ry\r"))
	expect(t, screen, question)
	must(user.WriteString("n later\r"))
	expect(t, screen, "this call: later")
	wantExit(t, cmd, 1)
}

func TestCallDoesNotAskWhenStderrIsCaptured(t *testing.T) {
	cmd := deleteDraft(t)
	throughShell(cmd, `exec "$@" 2>&1`)
	var captured strings.Builder
	cmd.Stdout = &captured
	startOnTerminal(t, cmd)
	wantExit(t, cmd, 1)
	if !strings.Contains(captured.String(), "approval_required") {
		t.Errorf("it printed %q", captured.String())
	}
}
