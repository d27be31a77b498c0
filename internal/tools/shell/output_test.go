package shell

import (
	"testing"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/session/jobs"
	"github.com/mitten/mitten/internal/tools/capture"
)

func TestRender(t *testing.T) {
	for _, c := range []struct {
		stdout, stderr string
		exit           box.Exit
		want           string
	}{
		{want: "[exit code 0]\n"},
		{stdout: "100%d", want: "100%d"},
		{stdout: "a", stderr: "b\n", exit: box.Exit{Code: 2}, want: "a\n[stderr]\nb\n[exit code 2]\n"},
		{
			stdout: "a\n",
			exit: box.Exit{
				Denials: []box.Denial{{Kind: "read", Target: "/srv", Hint: "add it to read_paths"}},
				Left:    []box.Stray{{PID: 7, Command: "sleep 9"}},
			},
			want: "a\n[blocked by the sandbox (read): /srv; add it to read_paths]\n[still running as p1, for process:output and process:stop: sleep 9]\n",
		},
		{
			stdout: "a\n",
			exit:   box.Exit{Denials: []box.Denial{{Kind: "network", Target: "svc.test:443", Hint: "allow it", Shared: true}}},
			want:   "a\n[blocked by the sandbox (network, perhaps for another command that was running): svc.test:443; allow it]\n",
		},
	} {
		out := newOutput(capture.Result{Text: c.stdout}, capture.Result{Text: c.stderr})
		out.ExitCode, out.Denials = &c.exit.Code, c.exit.Denials
		out.LeftRunning, _ = new(jobs.Table).Adopt(nil, c.exit.Left)
		if got := out.Render(); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
