package shell

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/capture"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// session calls the tool in a real sandbox.
type session struct {
	*scope.Scope
	t *testing.T
}

func start(t *testing.T, changes ...func(*policy.Policy)) session {
	t.Helper()
	return startIn(t, t.TempDir(), t.TempDir(), changes...)
}

func startIn(t *testing.T, workspace, state string, changes ...func(*policy.Policy)) session {
	t.Helper()
	p := policy.ForTools(workspace)
	for _, change := range changes {
		change(&p)
	}
	s := session{scope.New(p, box.Options{State: state}), t}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func (s session) callContext(ctx context.Context, a args) (*output, error) {
	result, err := Tool(Options{}).Run((&scope.Call{Scope: s.Scope}).Context(ctx), encode(s.t, a))
	out, _ := result.(*output)
	return out, err
}

func (s session) call(a args) (*output, error) { return s.callContext(s.t.Context(), a) }

// want makes a call that must give this output and exit code.
func (s session) want(a args, stdout string, code int) *output {
	s.t.Helper()
	out, err := s.call(a)
	if err != nil {
		s.t.Fatalf("%.200v: %v", a, err)
	}
	if out.Stdout != stdout || *out.ExitCode != code {
		s.t.Fatalf("%.200v: got %.200q and code %d (stderr %q), want %.200q and %d", a, out.Stdout, *out.ExitCode, out.Stderr, stdout, code)
	}
	return out
}

// promptly leaves room for a busy machine. What a call must not wait for takes longer.
const promptly = 30 * time.Second

// wantPromptly is want for a call that must wait for nothing.
func (s session) wantPromptly(a args, stdout string, code int) *output {
	s.t.Helper()
	s.want(line("true"), "", 0) // so that the sandbox's start is not timed
	began := time.Now()
	out := s.want(a, stdout, code)
	if took := time.Since(began); took > promptly {
		s.t.Errorf("%.200v took %s", a, took)
	}
	return out
}

func line(command string) args { return args{"command": command} }

func TestOutputAndExitCodes(t *testing.T) {
	s := start(t)
	s.want(line(`printf abc`), "abc", 0)
	s.want(line(`printf 'a\0b'`), "a\x00b", 0)
	s.want(line(`echo 'x != y'`), "x != y\n", 0)
	s.wantPromptly(line(`cat; echo end`), "end\n", 0)
	s.want(line(`kill -TERM $$`), "", 143)
	s.want(line(`--version`), "", 127)

	got, _ := json.Marshal(s.want(line(`echo e >&2; exit 9`), "", 9))
	if want := `{"stdout":"","stderr":"e\n","exit_code":9,"truncated":false,"denials":[],"left_running":[]}`; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if out := s.want(line(`printf 'caf\xe9'`), `caf\xe9`, 0); !strings.Contains(out.Render(), "stdout is not valid UTF-8") {
		t.Errorf("got %q", out.Render())
	}
}

func TestParameters(t *testing.T) {
	s := start(t)
	s.want(line("mkdir sub; touch sub/a"), "", 0)
	s.want(args{"command": "ls", "cwd": "sub"}, "a\n", 0)
	s.want(args{"command": "echo", "args": []string{"$HOME;", "*"}}, "$HOME; *\n", 0)
	s.want(args{"command": `echo "$A"`, "env": args{"A": "b=c"}}, "b=c\n", 0)
	s.want(line(`echo "$A"`), "\n", 0)
	s.want(args{"command": "wc -c", "stdin": strings.Repeat("a", maxStdin)}, fmt.Sprintln(maxStdin), 0)
	s.want(args{"command": "echo unread", "stdin": strings.Repeat("a", maxStdin)}, "unread\n", 0)
	s.want(line("echo long #"+strings.Repeat("a", maxString-len("echo long #"))), "long\n", 0)
}

func TestTheShellIsTheSystemsOwn(t *testing.T) {
	s := start(t)
	s.want(line(`printf '#!/bin/sh\necho impostor\n' >bash; chmod +x bash; echo 'echo rc' | tee ~/.bashrc >~/.bash_profile`), "", 0)
	env := args{"PATH": s.Policy.Workspace, "SSH_CLIENT": "1"}
	s.want(args{"command": "bash", "args": []string{}, "env": env}, "impostor\n", 0)
	s.want(args{"command": "/bin/bash", "args": []string{"-lc", "true"}}, "rc\n", 0)
	s.want(args{"command": "echo real", "env": env}, "real\n", 0)
}

func TestFailuresToStart(t *testing.T) {
	s := start(t, func(p *policy.Policy) { p.HiddenPaths = []policy.Path{{Path: "secret"}} })
	if err := os.Mkdir(filepath.Join(s.Policy.Workspace, "secret"), 0o755); err != nil {
		t.Fatal(err)
	}
	s.want(line("touch plain"), "", 0)
	for program, code := range map[string]int{"no-such-program": 127, "echo hello": 127, "./plain": 126} {
		if out := s.want(args{"command": program, "args": []string{}}, "", code); !strings.Contains(out.Stderr, program) {
			t.Errorf("%s: stderr is %q", program, out.Stderr)
		}
	}
	for cwd, code := range map[string]tool.Code{"missing": tool.NotFound, "plain": tool.NotFound, "secret": tool.Denied} {
		out, err := s.call(args{"command": "true", "cwd": cwd})
		wantError(t, err, code, cwd)
		if out != nil {
			t.Errorf("%s: got %+v", cwd, out)
		}
	}
}

func TestDenialsAreReported(t *testing.T) {
	canary := filepath.Join(t.TempDir(), "canary")
	if err := os.WriteFile(canary, []byte("text"), 0o644); err != nil {
		t.Fatal(err)
	}
	read := func(p *policy.Policy) { *p = p.AllowRead(canary) }
	start(t, read).want(line("cat "+canary), "text", 0)
	out := start(t, read).want(line("echo x >"+canary), "", 1)
	if len(out.Denials) != 1 || out.Denials[0].Target != canary || !strings.Contains(out.Render(), "write_paths") {
		t.Errorf("got %q", out.Render())
	}
}

func TestAnUnlistedNameFailsAtOnceAndNamesTheSetting(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "reply") }))
	defer server.Close()
	port := server.Listener.Addr().(*net.TCPAddr).Port
	s := start(t, func(p *policy.Policy) {
		p.Network.Allow = []policy.Destination{{Host: "svc.test", Port: port}}
		p.Hosts = map[string]string{"svc.test": "127.0.0.1", "other.test": "127.0.0.1"}
	})
	s.want(line(fmt.Sprint("curl -s svc.test:", port)), "reply", 0)
	const unresolved = 6 // curl's exit code
	out := s.wantPromptly(line(fmt.Sprint("RES_OPTIONS='timeout:30 attempts:2' curl -s other.test:", port)), "", unresolved)
	if len(out.Denials) != 1 || out.Denials[0].Target != "other.test" || !strings.Contains(out.Render(), "policy.network") {
		t.Errorf("got %q", out.Render())
	}
}

func TestLongOutput(t *testing.T) {
	s := start(t)
	for _, lead := range []string{"", "a", "ab"} {
		whole := lead + strings.Repeat("€", 200_000) + "FAILED\n"
		out, err := s.call(args{"command": "cat; exit 1", "stdin": whole})
		if err != nil {
			t.Fatal(err)
		}
		head, rest, _ := strings.Cut(out.Stdout, "\n[... ")
		marker, tail, _ := strings.Cut(rest, " ...]\n")
		if !out.Truncated || *out.ExitCode != 1 || len(out.Stdout) > capture.DefaultLimit || !utf8.ValidString(out.Stdout) || len(out.Notes) > 0 {
			t.Errorf("truncated %v, code %d, %d bytes, notes %q", out.Truncated, *out.ExitCode, len(out.Stdout), out.Notes)
		}
		if len(head) < 30_000 || len(tail) < 30_000 || !strings.HasPrefix(whole, head) || !strings.HasSuffix(whole, tail) {
			t.Errorf("wrong head (%d bytes) or tail (%d bytes)", len(head), len(tail))
		}
		if !strings.HasPrefix(marker, fmt.Sprint(len(whole)-len(head)-len(tail), " bytes omitted")) || path.Dir(out.StdoutFile) != box.OutputDir {
			t.Errorf("marker %q, file %q", marker, out.StdoutFile)
		}
		s.want(args{"command": "cmp - " + out.StdoutFile + " && ! rm -f " + out.StdoutFile, "stdin": whole}, "", 0)
	}
}

func TestTimeoutKeepsOutput(t *testing.T) {
	s := start(t, func(p *policy.Policy) { p.Timeout = time.Second })
	s.want(args{"command": "true", "timeout_seconds": 60}, "", 0) // so that the sandbox's start is not timed
	began := time.Now()
	out, err := s.call(line("echo a; : >printed; sleep 60; echo b"))
	wantError(t, err, tool.Timeout, "")
	if took := time.Since(began); took < time.Second || took > time.Second+promptly {
		t.Errorf("a limit of 1s took %s", took)
	}
	// On a busy machine, the time may be up before the command has got that far.
	if _, slow := os.Stat(s.Policy.Workspace + "/printed"); out == nil || out.Stdout != "a\n" && (slow == nil || out.Stdout != "") {
		t.Errorf("got %+v", out)
	}
	s.want(args{"command": "sleep 1.2; echo c", "timeout_seconds": 60}, "c\n", 0)
}

func TestMemoryLimit(t *testing.T) {
	limit := func(size policy.Size) func(*policy.Policy) {
		return func(p *policy.Policy) { p.Limits.Memory = size }
	}
	// The hog holds its memory for a while, since a watchdog only samples.
	hog := func(seconds int) args {
		return args{"command": "python3", "args": []string{"-c", fmt.Sprintf("import time; b = b'x' * (256 << 20); time.sleep(%d)", seconds)}}
	}
	start(t, limit(policy.GiB)).want(hog(0), "", 0)
	s := start(t, limit(128*policy.MiB))
	_, err := s.call(hog(20))
	wantError(t, err, tool.LimitExceeded, "memory")
	s.want(line("echo ok"), "ok\n", 0)
}

func TestBackgroundChildIsReported(t *testing.T) {
	s := start(t)
	out := s.wantPromptly(line("sleep 300 & echo started"), "started\n", 0)
	if len(out.LeftRunning) != 1 || out.LeftRunning[0].ID == "" || !strings.Contains(out.Render(), "sleep") {
		t.Fatalf("got %+v", out)
	}
	s.want(line(fmt.Sprint("kill ", out.LeftRunning[0].PID)), "", 0)
}

func TestSandboxDeathIsNoExitCode(t *testing.T) {
	s := start(t)
	sb, err := s.Box(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	out, err := s.callUntilReady(t.Context(), "touch ready; sleep 60", func() { _ = sb.Close() })
	wantError(t, err, tool.Unavailable, "did not finish")
	if out != nil && out.ExitCode != nil {
		t.Errorf("got exit code %d", *out.ExitCode)
	}
	s.want(line("echo ok"), "ok\n", 0)
}

func TestCancellingStopsTheCommand(t *testing.T) {
	s := start(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := s.callUntilReady(ctx, "touch ready; sleep 60", cancel); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

// callUntilReady runs then while the call is under way, once its command has made the file ready.
func (s session) callUntilReady(ctx context.Context, command string, then func()) (out *output, err error) {
	s.t.Helper()
	done := make(chan struct{})
	go func() {
		defer close(done)
		out, err = s.callContext(ctx, line(command))
	}()
	eventually(s.t, "the command has started", func() bool {
		_, err := os.Stat(filepath.Join(s.Policy.Workspace, "ready"))
		return err == nil
	})
	then()
	<-done
	return out, err
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
