package python

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/tool"
)

func TestSchemasComeFromSignaturesAndDocstrings(t *testing.T) {
	s := newSession(t).load("name: google, use: 'typed:google'", "name: numpy, use: 'typed:numpy'", "name: sphinx, use: 'typed:sphinx'")
	for name, want := range map[string][2]string{
		"google": {"Does it.\n\nReturns:\n    Nothing.", `{"type":"object","properties":{"a":{"type":"integer","description":"The first, continued."},` +
			`"b":{"type":"string","enum":["x","y"],"description":"The second.","default":"x"},` +
			`"c":{"anyOf":[{"type":"number"},{"type":"null"}],"default":null}},"additionalProperties":false,"required":["a"]}`},
		"numpy": {"Does it.\n\nReturns\n-------\nc : int", `{"type":"object","properties":{"a":{"type":"integer","description":"Own words."},` +
			`"b":{"anyOf":[{"type":"array","items":{"type":"string"}},{"type":"null"}],"description":"Shared."},"c":{}},` +
			`"additionalProperties":false,"required":["a","b","c"]}`},
		"sphinx": {"Does it.", `{"type":"object","properties":{"a":{"type":"object","additionalProperties":{"type":"boolean"},` +
			`"description":"The first, continued."}},"additionalProperties":{"type":"integer"},"required":["a"]}`},
	} {
		if e := s.entry(name); e.Description != want[0] || string(e.Parameters) != want[1] || s.scope.Confinement(name) == nil {
			t.Errorf("%s: %s\n got %q %s\nwant %q %s", name, e.Unavailable, e.Description, e.Parameters, want[0], want[1])
		}
	}
	s.want("google", `{"a": 2.0, "c": 1}`, `[2,"x",1.0]`)
}

func TestValuesAreConvertedBothWays(t *testing.T) {
	s := newSession(t).load("name: convert, use: 'typed:convert'", "name: next, use: 'typed:successor'", "name: results, use: 'typed:results'")
	const args = `{"node": {"colour": "red", "children": [{"colour": "blue"}]}, "page": {"day": "2026-01-02"}, "pair": [1, "red"], "keyed": {"7": [1]}}`
	s.want("convert", args, `"(Node(colour=<Colour.RED: 'red'>, children=[Node(colour=<Colour.BLUE: 'blue'>, children=[])]), `+
		`{'day': datetime.date(2026, 1, 2)}, (1, <Colour.RED: 'red'>), {7: {1}})"`)
	s.fails("convert", strings.Replace(args, "2026-01-02", "soon", 1), tool.InvalidArguments, "day")
	s.want("next", `{"n": 9007199254740992}`, "9007199254740993")
	s.want("next", `{"n": 1e30}`, "1"+strings.Repeat("0", 29)+"1")
	s.want("results", `{}`, `[{"colour":"red","children":[]},{"blue":"2026-01-02","[1, 2]":[1,2]},"NaN",{"base64":"/w=="},"\ud800é",null]`)
}

func TestTheInterpreterOutlastsNoiseAndExceptions(t *testing.T) {
	s := newSession(t).load("name: act, use: 'unruly:act'")
	s.want("act", `{"how": "noise"}`, "1")
	s.fails("act", `{"how": "input"}`, tool.Failed, "EOFError")
	if message := s.fails("act", `{"how": "raise"}`, tool.Failed, "KeyError: 'lost'", `unruly.py", line 13, in fail`, "before the fall"); strings.Contains(message, "<mitten_") {
		t.Errorf("the traceback shows the host:\n%s", message)
	}
	s.fails("act", `{"how": "exit"}`, tool.Failed, "SystemExit: 3")
	s.fails("act", `{"how": "huge"}`, tool.LimitExceeded, "16 MiB")
	s.want("act", `{}`, "6")
}

func TestADeathFailsOneCall(t *testing.T) {
	s := newSession(t).load("name: act, use: 'unruly:act', policy: {limits: {memory: 128MiB}}", "name: brief, use: 'unruly:act', policy: {timeout: 1s}")
	for _, c := range []struct {
		name, how string
		code      tool.Code
		word      string
	}{
		{"act", "vanish", tool.Failed, "without a result"},
		{"act", "crash", tool.Failed, "Segmentation fault"},
		{"act", "scribble", tool.Failed, "Bad file descriptor"},
		{"act", "memory", tool.LimitExceeded, "act's own policy.limits.memory"},
		{"brief", "hang", tool.Timeout, "brief's own policy.timeout"},
	} {
		s.fails(c.name, `{"how": "`+c.how+`"}`, c.code, c.word)
		s.want(c.name, `{}`, "1")
	}
}

func TestCallsTakeTurnsAndCancelAlone(t *testing.T) {
	s := newSession(t).load("name: act, use: 'unruly:act', workspace: write")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var calls sync.WaitGroup
	calls.Go(func() {
		defer cancel()
		if _, err := s.call(ctx, "act", `{"how": "hang"}`); !errors.Is(err, context.Canceled) {
			t.Errorf("the cancelled call gave %v", err)
		}
	})
	for !exists(s.dir+"/hanging") && ctx.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
	var seen sync.Map
	for range 20 {
		calls.Go(func() {
			got, err := s.call(t.Context(), "act", `{}`)
			if _, twice := seen.LoadOrStore(got, true); twice || err != nil {
				t.Errorf("got %s, %v", got, err)
			}
		})
	}
	cancel()
	calls.Wait()
	s.want("act", `{}`, "21")
}

func TestEachRefusedConnectionIsExplained(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	port := listener.Addr().(*net.TCPAddr).Port
	args := fmt.Sprintf(`{"how": "connect", "port": %d}`, port)
	s := newSession(t).load("name: shut, use: 'unruly:act'", fmt.Sprintf("name: open, use: 'unruly:act', policy: {network: ['localhost:%d']}", port))
	s.want("open", args, "1")
	s.fails("shut", args, tool.Denied, "shut's own policy.network")
	s.want("shut", `{}`, "2")
	var call trace.Call
	s.trace = &call
	_, _ = s.call(t.Context(), "shut", args)
	if _, refused, _ := call.Summary(); len(refused) != 1 {
		t.Errorf("a repeat was refused %q", refused)
	}
}

func TestBrokenToolsSayWhy(t *testing.T) {
	s := newSession(t)
	s.write("src/bad.py", "def f(:\n")
	s.write("src/quits.py", "import sys\nsys.exit('no key')\n")
	s.load("name: good, use: 'unruly:act'", "name: syntax, use: 'bad:f'", "name: quits, use: 'quits:f'", "name: module, use: 'absent:f'",
		"name: typo, use: 'unruly:acts'", "name: number, use: 'unruly:calls'", "name: folder, use: 'm:f', path: gone",
		"name: venv, use: 'm:f', python: .venv/bin/python", "name: secret, use: 'unruly:act', secrets: [KEY]")
	for name, want := range map[string]string{
		"syntax": "SyntaxError", "quits": "no key", "module": "set the tool's path", "typo": "did you mean act?", "number": "of type int",
		"folder": "no folder at", "venv": "no interpreter at", "secret": "no secret named KEY",
	} {
		s.holds(s.entry(name).Unavailable, want)
	}
	s.want("good", `{}`, "1")
}

func TestAnImportIsBounded(t *testing.T) {
	defer func(old time.Duration) { importTime = old }(importTime)
	importTime = 500 * time.Millisecond
	s := newSession(t)
	s.write("src/slow.py", "import time\ntime.sleep(3600)\n")
	s.holds(s.load("name: slow, use: 'slow:f'").entry("slow").Unavailable, "import took over")
}

func TestAToolThatIsOffIsNotImported(t *testing.T) {
	s := newSession(t)
	for _, name := range []string{"on", "off"} {
		s.write("src/"+name+".py", "open('"+name+"', 'w').close()\ndef f(): pass\n")
	}
	s.check(s.tools.Restrict("on"))
	s.load("name: on, use: 'on:f', workspace: write", "name: off, use: 'off:f', workspace: write")
	if on, off := exists(s.dir+"/on"), exists(s.dir+"/off"); !on || off {
		t.Errorf("imported on: %v, off: %v", on, off)
	}
}

func TestTheVersionFollowsTheCode(t *testing.T) {
	first := newSession(t)
	version := func() string {
		return (&session{T: t, dir: first.dir}).load("name: act, use: 'unruly:act'").entry("act").Version
	}
	before := version()
	if before == "" || version() != before {
		t.Error("the version is not stable")
	}
	if first.check(os.Remove(first.dir + "/src/typed.py")); version() == before {
		t.Error("the version ignores a change to another module")
	}
}
