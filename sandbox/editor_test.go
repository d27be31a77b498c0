//go:build linux

package sandbox_test

import (
	"os"
	"testing"

	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

func TestOnlyACommandWithATerminalGetsAnEditor(t *testing.T) {
	t.Setenv("EDITOR", "mine")
	p := policy.ForTools(t.TempDir())
	box := start(t, p)
	prints(t, box, `echo $EDITOR`, "true")
	prints(t, start(t, p.PassEnv("EDITOR")), `echo $EDITOR`, "mine")
	prints(t, box, `vim notes 2>&1 | cat >/dev/null; echo ${PIPESTATUS[0]}`, "1")

	cmd := box.Command(t.Context(), "sh", "-c", `test -t 0 && test -z "$EDITOR$VIMINIT$GIT_TERMINAL_PROMPT"`)
	cmd.Terminal = &sandbox.Terminal{Rows: 24, Cols: 80, Stdin: true, Attach: func(master *os.File) { t.Cleanup(func() { _ = master.Close() }) }}
	must(t, cmd.Run())
}
