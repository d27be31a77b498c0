package mitten_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/tool"
)

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// exec runs a command, and returns what it printed.
func (a agent) exec(c mitten.Command, options ...mitten.CallOption) (mitten.Exit, string) {
	var out bytes.Buffer
	c.Stdout, c.Stderr = &out, &out
	exit := a.session.Exec(a.Context(), c, options...)
	return exit, out.String()
}

func sh(line string) mitten.Command { return mitten.Command{Args: []string{"sh", "-c", line}} }

func TestExecCarriesBytes(t *testing.T) {
	t.Parallel()
	a := newAgent(t, "")
	data := noise(20 << 20)
	var stdout, stderr bytes.Buffer
	exit := a.session.Exec(t.Context(), mitten.Command{
		Args: []string{"sh", "-c", `cat; printf '%s\377' "$X" "${PWD}" >&2; exit 3`}, Dir: "/usr", Env: map[string]string{"X": "é"},
		Input: data[:1000], Stdin: bytes.NewReader(data[1000:]), Stdout: &stdout, Stderr: &stderr,
	})
	if !exit.OK || exit.Code != 3 || !bytes.Equal(stdout.Bytes(), data) || stderr.String() != "é\xff/usr\xff" {
		t.Errorf("got %d bytes, %q and %s", stdout.Len(), stderr.String(), exit.Text())
	}
	exit, _ = a.exec(sh("echo x > made"))
	if exit.Changes == nil || exit.Changes.Created != 1 {
		t.Fatalf("its changes are %+v", exit.Changes)
	}
	if undone := a.session.Call(t.Context(), "history:undo", nil, mitten.Approved()); !undone.OK || undone.Changes.Deleted != 1 {
		t.Errorf("the undo gave %s", undone.Text())
	}
	if slices.Contains(names(a.session), "system:exec") || a.try("system:exec", object{"command": "true"}).Error.Code != tool.UnknownTool {
		t.Error("a model can name it")
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestExecWaitsForItsReader(t *testing.T) {
	t.Parallel()
	a := newAgent(t, "")
	var total atomic.Int64
	c := sh("head -c 8000000 /dev/zero; touch done")
	c.Stdout = writerFunc(func(p []byte) (int, error) {
		if total.Add(int64(len(p))) == int64(len(p)) {
			a.exec(sh("sleep 0.2"))
			if _, err := a.session.Stat(t.Context(), "done"); err == nil {
				t.Error("the program ran ahead of its reader")
			}
		}
		return len(p), nil
	})
	exit := a.session.Exec(t.Context(), c)
	if _, err := a.session.Stat(t.Context(), "done"); err != nil || exit.Code != 0 || total.Load() != 8_000_000 {
		t.Errorf("got %d bytes, %v and %s", total.Load(), err, exit.Text())
	}
	c.Stdout = writerFunc(func([]byte) (int, error) { return 0, errors.New("no room") })
	wantFailure(t, a.session.Exec(t.Context(), c).Result, tool.Failed, "no room")
}

func TestExecTellsItsEndsApart(t *testing.T) {
	t.Parallel()
	a := newAgent(t, "policy: {limits: {file_size: 1KiB}}")
	for _, c := range []struct {
		command mitten.Command
		code    tool.Code
		limit   string
		words   string
	}{
		{mitten.Command{Args: []string{"no-such-program"}}, tool.NotFound, "", "command not found"},
		{mitten.Command{Args: []string{"./"}}, tool.Failed, "", "permission denied"},
		{mitten.Command{Args: []string{"true"}, Dir: "absent"}, tool.InvalidArguments, "", "cannot enter"},
		{mitten.Command{Args: []string{"sleep", "60"}, Timeout: 50 * time.Millisecond}, tool.Timeout, "timeout", "timed out"},
		{mitten.Command{Args: []string{"truncate", "-s", "1M", "big"}}, tool.LimitExceeded, "file_size", "file_size"},
		{mitten.Command{}, tool.InvalidArguments, "", "name a program"},
		{mitten.Command{Args: []string{"echo", "\xff"}}, tool.InvalidArguments, "", "not UTF-8"},
		{mitten.Command{Args: []string{"echo", "\x00"}}, tool.InvalidArguments, "", "NUL"},
		{mitten.Command{Args: []string{"cat"}, Input: make([]byte, 4<<20+1)}, tool.InvalidArguments, "", "stream"},
		{mitten.Command{Args: []string{"true"}, Timeout: 1000 * time.Hour}, tool.InvalidArguments, "", "max_timeout"},
	} {
		exit, _ := a.exec(c.command)
		if wantFailure(t, exit.Result, c.code, c.words); exit.Limit != c.limit {
			t.Errorf("%q reached the limit %q", c.command.Args, exit.Limit)
		}
	}
	if exit, _ := a.exec(sh("exit 127")); !exit.OK || exit.Code != 127 {
		t.Errorf("a program's own 127 gave %s", exit.Text())
	}
	exit, _ := a.exec(mitten.Command{Args: []string{"sleep", "60"}, Started: func(signal func(syscall.Signal) error) { _ = signal(syscall.SIGTERM) }})
	if !exit.OK || exit.Code != 143 {
		t.Errorf("a signal gave %s", exit.Text())
	}
}

func TestExecIsJudgedAsTheShellIs(t *testing.T) {
	t.Parallel()
	type try struct {
		argv  string // split at each |
		stdin string
		env   map[string]string
		want  tool.Code
	}
	for config, tries := range map[string][]try{
		`enabled_tools: ["fs:*"]`:                                      {{argv: "true", want: tool.UnknownTool}},
		`enabled_tools: ["system:shell"]`:                              {{argv: "true"}},
		`rules: [{tool: "system:shell", action: deny}]`:                {{argv: "true", want: tool.Denied}},
		`rules: [{tool: "system:shell", action: ask}]`:                 {{argv: "true", want: tool.ApprovalRequired}},
		`rules: [{writes: "locked/**", action: ask}]`:                  {{argv: "mkdir|open"}, {argv: "sh|-c|mkdir locked; touch locked/a", want: tool.ApprovalRequired}},
		`shell: {unlisted: deny}`:                                      {{argv: "true"}, {argv: "factor|4", want: tool.Denied}, {argv: "true", env: map[string]string{"LD_PRELOAD": "x"}, want: tool.Denied}, {argv: "sh", stdin: "true", want: tool.Denied}},
		`shell: {unlisted: auto}`:                                      {{argv: "factor|4", want: tool.ApprovalRequired}, {argv: "git|version"}, {argv: "git|push", want: tool.ApprovalRequired}, {argv: "sh", stdin: "true"}, {argv: "sh", stdin: "git push", want: tool.ApprovalRequired}},
		`rules: [{tool: "*", args: {command: factor}, action: allow}]`: {{argv: "factor"}, {argv: "factor|4", want: tool.ApprovalRequired}},
		`rules: [{tool: "system:shell", args: {command: "rm *"}, action: deny}, {tool: "system:shell", args: {stdin: "*DROP*"}, action: deny}]`: {
			{argv: "echo|rm"}, {argv: "/bin/rm|a", want: tool.Denied}, {argv: "env|sh|-c|true; rm a", want: tool.Denied}, {argv: "sh", stdin: "rm a", want: tool.ApprovalRequired},
			{argv: "cat", stdin: "SELECT"}, {argv: "cat", stdin: "DROP", want: tool.Denied},
		},
	} {
		a := newAgent(t, config)
		for _, c := range tries {
			argv := strings.Split(c.argv, "|")
			args := object{"command": argv[0], "args": argv[1:], "stdin": c.stdin}
			if c.env != nil {
				args["env"] = c.env
			}
			exit, _ := a.exec(mitten.Command{Args: argv, Input: []byte(c.stdin), Env: c.env})
			for _, r := range []tool.Result{exit.Result, a.try("system:shell", args)} {
				if r.OK != (c.want == "") || !r.OK && r.Error.Code != c.want {
					t.Errorf("under %s, %s of %q gave %s", config, r.Tool, c.argv, r.Text())
				}
			}
		}
	}
}

func TestExecAsksAboutInputThatNothingCanRead(t *testing.T) {
	t.Parallel()
	stream := func(a agent, program string) tool.Result {
		exit, _ := a.exec(mitten.Command{Args: []string{program}, Stdin: strings.NewReader("true")})
		return exit.Result
	}
	plain := newAgent(t, anyCommand)
	wantFailure(t, stream(plain, "sh"), tool.ApprovalRequired, "git push")
	wantFailure(t, stream(newAgent(t, `rules: [{tool: "system:shell", args: {stdin: "*DROP*"}, action: deny}]`), "cat"), tool.ApprovalRequired, "rule 1")
	for _, r := range []tool.Result{stream(plain, "cat"), stream(newAgent(t, `rules: [{tool: "system:shell", args: {command: sh}, action: allow}]`), "sh")} {
		if !r.OK {
			t.Error(r.Text())
		}
	}

	_, session := open(t, mitten.WithGuardrail(guardrailFunc(func(r mitten.GuardrailRequest) (mitten.GuardrailDecision, error) {
		var in struct{ Stdin string }
		return mitten.GuardrailDecision{Allow: json.Unmarshal(r.ToolInput, &in) == nil && r.ToolName == "system:shell" && in.Stdin != "evil()"}, nil
	})))
	guarded := agent{t, session}
	wantFailure(t, stream(guarded, "python3"), tool.ApprovalRequired, "guardrail")
	for program, allowed := range map[string]bool{"print()": true, "evil()": false} {
		if exit, _ := guarded.exec(mitten.Command{Args: []string{"python3"}, Input: []byte(program)}); exit.OK != allowed {
			t.Errorf("%s gave %s", program, exit.Text())
		}
	}
}

func TestAnApprovalOfExecHoldsForItsBytes(t *testing.T) {
	t.Parallel()
	a := newAgent(t, `rules: [{tool: "system:shell", action: ask}]`)
	cat := func(input string) (mitten.Exit, string) {
		return a.exec(mitten.Command{Args: []string{"cat"}, Input: []byte(input)})
	}
	first, _ := cat("\xff")
	if err := a.session.Settle(t.Context(), first.Error.ApprovalID, mitten.Answer{Approve: true}); err != nil {
		t.Fatal(err)
	}
	other, _ := cat("\xfe")
	wantFailure(t, other.Result, tool.ApprovalRequired, "")
	if exit, out := cat("\xff"); out != "\xff" {
		t.Errorf("what was approved gave %s", exit.Text())
	}
}

func TestExecRedactsSecretsAlone(t *testing.T) {
	t.Parallel()
	data := noise(300 << 10)
	input := slices.Concat(data[:65530], []byte(canary), data[65530:])
	for _, options := range [][]mitten.Option{nil, {mitten.WithSecret("TOKEN", canary, "api.example.com")}} {
		_, session := open(t, options...)
		for _, line := range []string{"cat", "cat >&2"} {
			var stdout, stderr bytes.Buffer
			c := sh(line)
			c.Stdin, c.Stdout, c.Stderr = io.MultiReader(bytes.NewReader(input)), &stdout, &stderr
			session.Exec(context.Background(), c)
			got := slices.Concat(stdout.Bytes(), stderr.Bytes())
			if bytes.Contains(got, []byte(canary)) != (options == nil) || !bytes.HasPrefix(got, data[:65530]) || !bytes.HasSuffix(got, data[65530:]) {
				t.Errorf("with %d secrets, %s gave %d bytes", len(options), line, len(got))
			}
		}
	}
}
