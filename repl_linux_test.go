package mitten_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/mitten/mitten/tool"
)

// cell is the result of a repl:run.
type cell struct {
	tool.Result                      `json:"-"`
	Stdout, Stderr, Value, Exception string
	Images                           []struct{ Data []byte }
	Kept                             bool   `json:"state_kept"`
	Between                          string `json:"between_calls"`
	Truncated                        bool
	Notes                            []string
	Denials                          []struct{ Kind, Target string }
}

func cellOf(r tool.Result) cell {
	c := cell{Result: r}
	_ = json.Unmarshal(r.Output, &c) // a refusal has no output
	return c
}

func (c cell) failed(code tool.Code) bool { return c.Error != nil && c.Error.Code == code }

func (a agent) eval(language, code string) cell {
	return cellOf(a.try("repl:run", object{"language": language, "code": code}))
}

func (a agent) value(language, code, want string) cell {
	a.Helper()
	c := a.eval(language, code)
	if !c.OK || !c.Kept || c.Value != want || c.Exception != "" {
		a.Fatalf("%s: want the value %q and the state kept, got %.2000s", code, want, c.Text())
	}
	return c
}

// cancelWhen runs code, and cancels the call once a condition holds.
func (a agent) cancelWhen(language, code string, holds func() bool) cell {
	a.Helper()
	ctx, cancel := context.WithCancel(a.Context())
	defer cancel()
	args, _ := json.Marshal(object{"language": language, "code": code})
	result := make(chan tool.Result, 1)
	go func() { result <- a.session.Call(ctx, "repl:run", args) }()
	eventually(a.T, "the code has got there", func() bool { return len(result) > 0 || holds() })
	cancel()
	return cellOf(<-result)
}

func TestREPLValues(t *testing.T) {
	a := newAgent(t, "")
	a.do("fs:write_file", object{"path": "json.py", "content": "raise SystemExit('shadowed')"})
	a.do("fs:write_file", object{"path": "mine.py", "content": "n = 7"})
	a.do("fs:write_file", object{"path": "mine.mjs", "content": "export const n = 8"})
	a.do("fs:write_file", object{"path": "node_modules/dep/index.js", "content": "exports.n = 9"})
	for _, c := range [][3]string{
		{"python", "", ""},
		{"python", "\ufeffx = 19\r\nx += 1\r\n", ""},
		{"python", "x += 1\nx * 2", "42"},
		{"python", "_, 'é'", "(42, 'é')"},
		{"python", "import asyncio\ny = await asyncio.sleep(0, 5)\nawait asyncio.sleep(0, y + 1)", "6"},
		{"python", "asyncio.run(asyncio.sleep(0, y))", "5"},
		{"python", "import mine, pickle\nclass P: n: int = mine.n\npickle.loads(pickle.dumps(P())).n, P.__annotations__", "(7, {'n': <class 'int'>})"},
		{"python", "import os\nif os.fork(): os.wait()", ""},
		{"python", "len('" + strings.Repeat("a", 300_000) + "')", "300000"},
		{"node", "", ""},
		{"node", "let x = 20; const JSON = 1, fs = 2", ""},
		{"node", "const y = await Promise.resolve(22); x + y", "42"},
		{"node", "const y = 1; [x, y, 2n, NaN, null, 'é']", "[ 20, 1, 2n, NaN, null, 'é' ]"},
		{"node", "null", "null"},
		{"node", "{a: await 1}", "{ a: 1 }"},
		{"node", "[(await import('./mine.mjs')).n, require('dep').n, (await import('dep')).n]", "[ 8, 9, 9 ]"},
		{"node", "const o = {import(s) { return s }}; o.import('import(1)')", "'import(1)'"},
		{"node", "require('fs').readFileSync(0, 'utf8')", "''"},
		{"node", "Promise.reject(new Error('nobody waits')); 1", "1"},
		{"node", "'" + strings.Repeat("a", 300_000) + "'.length", "300000"},
	} {
		a.value(c[0], c[1], c[2])
	}
}

func TestREPLImportsAnEditedModuleAgain(t *testing.T) {
	for name, c := range map[string]struct{ language, inner, text, outer, imports, code string }{
		"Python":            {"python", "inner.py", "n = %d", "outer.py", "from inner import n", "import outer; outer.n"},
		"namespace package": {"python", "space/inner.py", "n = %d", "outer.py", "", "from space import inner; inner.n"},
		"CommonJS":          {"node", "inner.js", "exports.n = %d", "outer.js", "exports.n = require('./inner').n", "require('./outer').n"},
		"ES module":         {"node", "inner.mjs", "export const n = %d", "outer.mjs", "export * from './inner.mjs'", "(await import('./outer.mjs')).n"},
		"imported CommonJS": {"node", "inner.cjs", "exports.n = %d", "outer.mjs", "export {n} from './inner.cjs'", "(await import('./outer.mjs')).n"},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAgent(t, "")
			a.value(c.language, "kept = 7; kept", "7")
			a.do("fs:write_file", object{"path": c.outer, "content": c.imports})
			for n := range 3 {
				a.do("fs:write_file", object{"path": c.inner, "content": fmt.Sprintf(c.text, n)})
				if got := a.value(c.language, c.code, strconv.Itoa(n)); strings.Contains(got.Text(), c.inner) != (n > 0) {
					t.Errorf("version %d: %s", n, got.Text())
				}
				if got := a.value(c.language, c.code, strconv.Itoa(n)); got.Notes != nil || got.Stderr != "" {
					t.Errorf("with no edit: %s", got.Text())
				}
			}
			a.value(c.language, "kept", "7")
		})
	}
}

func TestREPLRunsCodeAsAScriptWould(t *testing.T) {
	a := newAgent(t, "")
	const main = "async function main() { await new Promise(r => setTimeout(r, 50)); console.log('done'); return 5 }\n"
	for _, code := range []string{"main()", "main().catch(console.error);", "if (require.main === module) { main() }"} {
		if got := a.value("node", main+code, "5"); got.Stdout != "done\n" || got.Notes != nil {
			t.Errorf("%s: %s", code, got.Text())
		}
	}
	for _, code := range []string{"(async () => { throw new Error('boom') })()", "main().then(() => { throw new Error('boom') })"} {
		if got := a.eval("node", code); !strings.Contains(got.Exception, "boom") || strings.Contains(got.Exception, "<mitten>") || got.Stderr != "" {
			t.Errorf("%s: %s", code, got.Text())
		}
	}
	if got := a.value("node", "void setTimeout(() => {}, 600_000)", ""); !strings.Contains(got.Text(), "have not finished") {
		t.Errorf("a timer: %s", got.Text())
	}
	a.value("python", "import sys; f = open('out', 'w'); f.write('text'); sys.exit(0)", "")
	a.value("python", "open('out').read()", "'text'")
}

func TestREPLInterruptsAChildOnce(t *testing.T) {
	a, name := newAgent(t, ""), uniqueName()
	a.value("python", "import os", "")
	// os.system ignores the signal, and so waits for the whole clean-up.
	code := `os.system("""exec bash -c 'trap "sleep .3 && echo clean; exit" INT; (exec -a ` + name + ` sleep 600)'""")`
	if got := a.cancelWhen("python", code, func() bool { return hostRuns(name) }); !got.failed(tool.Failed) || got.Stdout != "clean\n" {
		t.Errorf("got %s", got.Text())
	}
}

func TestREPLExceptions(t *testing.T) {
	a := newAgent(t, "")
	for _, c := range [][]string{
		{"python", "def f():\n    return 1 / 0\nf()", `"<call-1>", line 3`, "return 1 / 0", "ZeroDivisionError"},
		{"python", "import asyncio\nawait asyncio.sleep(0)\nf()", `"<call-2>", line 3`, `"<call-1>", line 2`},
		{"python", "1\nx = (", "line 2", "SyntaxError"},
		{"python", "exit(3)", "SystemExit: 3"},
		{"python", "input()", "EOFError"},
		{"node", "function f() {\n  null.x\n}\nf()", "<call-1>:2", "<call-1>:4", "null.x", "TypeError"},
		{"node", "await 1\nf()", "<call-2>:2", "<call-1>:2"},
		{"node", "1\nlet = = 2", "<call-3>:2", "SyntaxError"},
		{"node", "throw 5", "Uncaught 5"},
		{"node", "require('fs').readFileSync('none')", "code: 'ENOENT'", "<call-5>:1"},
		{"node", "await import('absent')", "ERR_MODULE_NOT_FOUND"},
		{"node", "import fs from 'fs'", "await import"},
	} {
		got := a.eval(c[0], c[1])
		missing := slices.ContainsFunc(c[2:], func(want string) bool { return !strings.Contains(got.Exception, want) })
		ours := slices.ContainsFunc([]string{"<mitten>", "inspector", "asyncio/", "worker"}, func(s string) bool { return strings.Contains(got.Exception, s) })
		if !got.OK || !got.Kept || missing || ours {
			t.Errorf("%s: %s", c[1], got.Text())
		}
	}
}

func TestREPLOutput(t *testing.T) {
	a := newAgent(t, "")
	for language, c := range map[string]struct{ mixed, flood, long, later string }{
		"python": {
			"import ctypes, os, sys\nprint('a')\nctypes.CDLL(None).printf(b'b')\nos.system('echo c; printf e >&2')\nsys.stdout.write('\\x1e');None",
			"print('x' * 3_000_000 + 'end')", "'v' * 3_000_000",
			"os.system('(read _ <go; echo late; echo >done) &')",
		},
		"node": {
			"const sh = c => require('child_process').spawnSync('sh', ['-c', c], {stdio: 'inherit'}).status\n" +
				"console.log('a'); require('fs').writeSync(1, 'b'); sh('echo c; printf e >&2'); void process.stdout.write('\\x1e')",
			"console.log('x'.repeat(3e6) + 'end')", "'v'.repeat(3e6)",
			"sh('(read _ <go; echo late; echo >done) &')",
		},
	} {
		if got := a.value(language, c.mixed, ""); got.Stdout != "a\nbc\n\x1e" || got.Stderr != "e" {
			t.Errorf("%s: %s", language, got.Output)
		}
		if got := a.value(language, c.flood, ""); !got.Truncated || len(got.Stdout) > 64<<10 || !strings.HasSuffix(got.Stdout, "end\n") {
			t.Errorf("%s: a flood gave %d bytes", language, len(got.Stdout))
		}
		if got := a.eval(language, c.long); !got.Truncated || len(got.Value) > 64<<10 || got.Stdout+got.Between != "" {
			t.Errorf("%s: a long value gave %.200s", language, got.Output)
		}
		a.do("system:shell", object{"command": "rm -f go done; mkfifo go done"})
		a.value(language, c.later, "0")
		a.do("system:shell", object{"command": "echo >go; cat done"})
		if got := a.value(language, "1", "1"); got.Stdout != "" || got.Between != "late\n" {
			t.Errorf("%s: late output gave %s", language, got.Output)
		}
	}
}

func TestREPLTimeoutKeepsTheState(t *testing.T) {
	t.Parallel()
	for language, endless := range map[string][]string{
		"python": {
			"while True: pass", "import time; time.sleep(600)", "import asyncio; await asyncio.sleep(600)",
			"await asyncio.sleep(0)\nwhile True: pass", "import subprocess; subprocess.run(['sleep', '600'])",
		},
		"node": {
			"while (true) {}", "await new Promise(() => {})", "new Promise(() => {})", "while (true) await 1",
			"require('child_process').execFileSync('sleep', ['600'])", "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)",
		},
	} {
		t.Run(language, func(t *testing.T) {
			a := newAgent(t, "")
			if a.eval(language, "earlier = 42"); language == "python" {
				a.eval(language, "import asyncio, subprocess") // Python itself cannot resume an import that was interrupted
			}
			for _, code := range endless {
				got := cellOf(a.try("repl:run", object{"language": language, "code": code, "timeout_seconds": 0.2}))
				if !got.failed(tool.Timeout) || !got.Kept {
					t.Fatalf("%s: %s", code, got.Text())
				}
				a.value(language, "earlier", "42")
			}
		})
	}
}

func TestREPLCancellation(t *testing.T) {
	a := newAgent(t, "")
	// A timeout could come before these timers, whose loops would then hold up the next call.
	const loop = "require('fs').mkdirSync('begun'); while (true) {}"
	for i, c := range [][2]string{
		{"python", "import os; os.mkdir('begun')\nwhile True: pass"},
		{"node", "await new Promise(r => setTimeout(r, 1)); " + loop},
		{"node", "await new Promise(() => setTimeout(() => { " + loop + " }))"},
	} {
		got := a.cancelWhen(c[0], fmt.Sprintf("x = %d\n%s", i, c[1]), func() bool { return os.Remove(a.session.Workspace()+"/begun") == nil })
		if !got.failed(tool.Failed) || !got.Kept {
			t.Errorf("%s: %s", c[1], got.Text())
		}
		a.value(c[0], "x", strconv.Itoa(i))
	}
}

func TestREPLLosesItsState(t *testing.T) {
	t.Parallel()
	a := newAgent(t, "policy: {limits: {memory: 256MiB}}")
	for _, c := range []struct {
		language, code string
		seconds        float64
		want           tool.Code
	}{
		{"python", "import os; os._exit(0)", 0, tool.Failed},
		{"python", "import ctypes; ctypes.string_at(0)", 0, tool.Failed},
		{"python", "all = [b'x' * (1 << 20) for _ in range(600)]\nwhile True: pass", 0, tool.LimitExceeded},
		{"python", "while True: pass", 0.5, tool.Timeout},
		{"node", "process.exit(3)", 0, tool.Failed},
	} {
		a.value(c.language, "x = 1; x", "1")
		if c.want == tool.Timeout { // beforehand, since the time could be up before the code has begun
			a.value("python", "import signal; mask = signal.pthread_sigmask(signal.SIG_BLOCK, [2])", "")
		}
		last := map[string]string{"python": "print('last')\n", "node": "console.log('last')\n"}[c.language]
		got := cellOf(a.try("repl:run", object{"language": c.language, "code": last + c.code, "timeout_seconds": c.seconds}))
		if !got.failed(c.want) || got.Kept || got.Stdout != "last\n" {
			t.Errorf("%s: %s", c.code, got.Text())
		}
		if got := a.eval(c.language, "x"); !strings.Contains(got.Exception, "not defined") || got.Kept {
			t.Errorf("after %s: %s", c.code, got.Text())
		}
	}

	pid := a.eval("python", "import os; os.getpid()").Value
	a.do("system:shell", object{"command": fmt.Sprintf("kill -9 %s; while kill -0 %[1]s; do sleep 0.01; done", pid)})
	if got := a.eval("python", "1"); got.Kept {
		t.Errorf("after a death between calls: %s", got.Output)
	}
	a.value("python", "1", "1")
}

func TestREPLAfterItsSandboxDied(t *testing.T) {
	a, name := newAgent(t, ""), uniqueName()
	a.value("node", "process.title = '"+name+"'; 1", "1")
	pids, err := exec.Command("sh", "-c", `ps -o pid=,ppid= -p "$(pgrep -f "^$0")"`, name).Output()
	var node, parent int
	if _, malformed := fmt.Sscan(string(pids), &node, &parent); err != nil || malformed != nil || parent <= 1 {
		t.Fatalf("node and the sandbox's PID 1 are %q (%v)", pids, err)
	}
	if err := syscall.Kill(parent, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	eventually(t, "node is gone", func() bool {
		_, err := os.Stat(fmt.Sprint("/proc/", node))
		return err != nil
	})
	if got := a.eval("node", "1"); got.Kept {
		t.Errorf("got %s", got.Output)
	}
	a.value("node", "1", "1")
}

func TestREPLEndsWithAResetAndWithTheSession(t *testing.T) {
	a, name := newAgent(t, ""), uniqueName()
	child := fmt.Sprintf("import subprocess; p = subprocess.Popen([%q, '600'], executable='sleep')", name)
	a.value("node", "x = 1", "1")
	a.value("python", child, "")
	eventually(t, "the child runs", func() bool { return hostRuns(name) })
	a.do("repl:reset", object{"language": "python"})
	if a.value("python", "'p' in dir()", "False"); hostRuns(name) {
		t.Error("the child outlived the reset")
	}
	a.value("node", "x", "1")
	a.value("python", child, "")
	if err := a.session.Close(); err != nil || hostRuns(name) {
		t.Errorf("the child outlived the session (%v)", err)
	}
}

func TestREPLCallsQueue(t *testing.T) {
	a := newAgent(t, "")
	a.value("python", "import asyncio; n = 0", "")
	var calls sync.WaitGroup
	for i := range 16 {
		calls.Go(func() {
			if got := a.eval("python", fmt.Sprintf("n = await asyncio.sleep(0.001, n + 1); print(%d)", i)); got.Stdout != fmt.Sprintln(i) {
				t.Errorf("call %d: %s", i, got.Text())
			}
		})
	}
	calls.Wait()
	a.value("python", "n", "16")
}

func TestREPLIsJudgedAsTheShell(t *testing.T) {
	for action, want := range map[string]tool.Code{"ask": tool.ApprovalRequired, "deny": tool.Denied} {
		a := newAgent(t, `rules: [{tool: "system:shell", args: {command: "python3*"}, action: `+action+`}]`)
		if got := a.eval("python", "1"); !got.failed(want) {
			t.Errorf("%s: %s", action, got.Text())
		}
		a.value("node", "1", "1")
		if got := a.eval("ruby", "1"); !got.failed(tool.InvalidArguments) {
			t.Errorf("ruby: %s", got.Text())
		}
	}
}

func TestREPLDenials(t *testing.T) {
	shelf := t.TempDir()
	a := newAgent(t, fmt.Sprintf("policy: {read_paths: [%q]}", shelf))
	const fetch = "import urllib.request; urllib.request.urlopen('http://blocked.test')"
	for _, c := range [][3]string{
		{"python", fetch, "network"},
		{"python", fetch, "network"},
		{"python", fmt.Sprintf("open('%s/new', 'w')", shelf), "write"},
		{"node", fmt.Sprintf("require('fs').writeFileSync('%s/new', '')", shelf), "write"},
	} {
		if got := a.eval(c[0], c[1]); len(got.Denials) != 1 || got.Denials[0].Kind != c[2] {
			t.Errorf("%s: %s", c[1], got.Text())
		}
	}
	if got := a.value("python", "open('new', 'w').close()", ""); len(got.Denials) != 0 {
		t.Errorf("an allowed write: %s", got.Text())
	}
}

func TestREPLCannotReadADotenvSavedBetweenCalls(t *testing.T) {
	a := newAgent(t, "")
	a.value("python", "1", "1")
	for name, hidden := range map[string]bool{"plain": false, ".env": true} {
		if err := os.WriteFile(filepath.Join(a.session.Workspace(), name), []byte("canary"), 0o644); err != nil {
			t.Fatal(err)
		}
		got := a.eval("python", fmt.Sprintf("open(%q).read()", name))
		if (got.Value != "'canary'") != hidden || (got.Value == "''") != hidden {
			t.Errorf("%s: %s", name, got.Text())
		}
	}
}

func TestREPLAnalysis(t *testing.T) {
	python := os.Getenv("MITTEN_TEST_PYTHON")
	if python == "" {
		t.Skip("MITTEN_TEST_PYTHON is not set: run scripts/test")
	}
	venv := filepath.Dir(filepath.Dir(python))
	a := newAgent(t, fmt.Sprintf("policy: {read_paths: [%q]}", venv))
	a.do("system:shell", object{"command": "ln", "args": []string{"-s", venv, ".venv"}})
	a.do("fs:write_file", object{"path": "sales.csv", "content": "city,n\nOslo,1\nLima,5\nOslo,2\n"})
	a.value("python", "import os, pandas as pd\nsales = pd.read_csv('sales.csv')\nos.system('python -c \"import pandas\"')", "0")
	a.value("python", "totals = sales.groupby('city').n.sum()\ntotals.to_dict()", "{'Lima': 5, 'Oslo': 3}")

	plot := a.eval("python", "totals.plot.bar()")
	var blocks []struct {
		Type, MimeType string
		Data           []byte
	}
	if err := json.Unmarshal(plot.Content, &blocks); err != nil || len(plot.Images) != 1 || len(blocks) != 2 {
		t.Fatalf("%s (%v)", plot.Text(), err)
	}
	if _, err := png.Decode(bytes.NewReader(plot.Images[0].Data)); err != nil || blocks[1].Type != "image" || !bytes.Equal(blocks[1].Data, plot.Images[0].Data) {
		t.Errorf("the image is not a PNG in both places (%v)", err)
	}
	if got := a.value("python", "import matplotlib.pyplot as plt", ""); len(got.Images) != 0 {
		t.Error("the figure came twice")
	}
	if got := a.value("python", "for _ in range(9): plt.figure(figsize=(1, 1)).text(0, 0, 'a'); plt.show(); plt.close()", ""); len(got.Images) != 8 || !got.Truncated {
		t.Errorf("nine figures: %s", got.Text())
	}
}

// BenchmarkREPL sets a trivial call beside starting the interpreter, outside any sandbox, for the same code.
func BenchmarkREPL(b *testing.B) {
	median := func(b *testing.B, once func() bool) {
		var times []time.Duration
		for once(); b.Loop(); {
			begun := time.Now()
			if !once() {
				b.Fatal("the call failed")
			}
			times = append(times, time.Since(begun))
		}
		slices.Sort(times)
		b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
	}
	for language, peer := range map[string][]string{"python": {"python3", "-c", "1 + 1"}, "node": {"node", "-e", "1 + 1"}} {
		b.Run(language+"/call", func(b *testing.B) {
			_, session := open(b)
			args, _ := json.Marshal(object{"language": language, "code": "1 + 1"})
			median(b, func() bool { return session.Call(b.Context(), "repl:run", args).OK })
		})
		b.Run(language+"/start", func(b *testing.B) {
			median(b, func() bool { return exec.Command(peer[0], peer[1:]...).Run() == nil })
		})
	}
}
