package mitten_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"image"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/internal/tools/repl"
	"github.com/mitten/mitten/tool"
)

// shown is the whole result of a repl:run.
type shown struct {
	repl.Output
	result tool.Result
}

func (a agent) show(args object) shown {
	a.Helper()
	if args["language"] == nil {
		args["language"] = "python"
	}
	s := shown{result: a.try("repl:run", args)}
	if err := json.Unmarshal(s.result.Output, &s.Output); err != nil || !s.result.OK || s.Exception != nil {
		a.Fatalf("%v: %.3000s (%v)", args, s.result.Text(), err)
	}
	return s
}

// has checks that code makes one display, whose form of that type holds want.
func (a agent) has(code, mimeType, want string) shown {
	a.Helper()
	s := a.show(object{"code": code})
	if len(s.Displays) != 1 || !strings.Contains(string(s.Displays[0].Data[mimeType]), want) || s.Stdout+s.Stderr != "" {
		a.Errorf("%s: want %s in %s, got %.3000s", code, want, mimeType, s.result.Output)
	}
	return s
}

func notebookFolder(t *testing.T, name string) string {
	folder := filepath.Join(os.Getenv("MITTEN_TEST_NOTEBOOK"), name)
	if _, err := os.Stat(folder); err != nil || !filepath.IsAbs(folder) {
		t.Skip("MITTEN_TEST_NOTEBOOK has no " + name + ": run scripts/test, with micromamba on PATH")
	}
	return folder
}

// withPython returns an agent whose .venv is that folder.
func withPython(t *testing.T, venv string, more ...string) agent {
	readable, _ := json.Marshal(append(more, venv))
	a := newAgent(t, fmt.Sprintf("policy: {read_paths: %s}", readable))
	a.do("system:shell", object{"command": "ln", "args": []string{"-s", venv, ".venv"}})
	return a
}

// eachPython runs a test on the system's Python, and on the oldest that the REPL takes.
func eachPython(t *testing.T, test func(agent)) {
	t.Parallel()
	t.Run("system", func(t *testing.T) { test(newAgent(t, "")) })
	t.Run("3.6", func(t *testing.T) {
		a := withPython(t, notebookFolder(t, "oldest"))
		a.value("python", "__import__('sys').version_info[:2]", "(3, 6)")
		test(a)
	})
}

func TestREPLDisplayMethods(t *testing.T) {
	eachPython(t, func(a agent) {
		a.value("python", "def having(**methods):\n  return type('T', (), {'__repr__': lambda _: 'é', **{k: lambda _, v=v, **o: v for k, v in methods.items()}})()", "")
		if s := a.has("having(_repr_html_='<b>x</b>')", "text/html", "<b>x</b>"); !s.Displays[0].Main || s.result.Text() != "[value]\né" {
			a.Errorf("a value: %s", s.result.Text())
		}
		if s := a.has("display(having(_repr_markdown_=('# x', {})))", "text/markdown", "# x"); s.result.Text() != "[display, also as text/markdown]\né" {
			a.Errorf("a display: %s", s.result.Text())
		}
		a.has("having(_repr_json_={'a': [1, float('nan')]})", "application/json", `{"a":[1,null]}`)
		a.has("having(_repr_pdf_=b'pdf')", "application/pdf", "cGRm")
		a.has("having(_repr_mimebundle_={'text/html': 'first'}, _repr_html_='second')", "text/html", "first")
		a.has("display({'text/x-mine': '\\ud800 x'}, raw=True)", "text/x-mine", " x")
		a.has("class Own:\n  def _ipython_display_(self): display(having(_repr_latex_='$x$'))\ndisplay(Own())", "text/latex", "$x$")

		for _, code := range []string{"[1]", "type(having(_repr_html_='x'))", "having(_repr_html_=None)", "type('Any', (), {'__getattr__': lambda *_: str})()"} {
			if s := a.show(object{"code": code}); len(s.Displays) != 0 || s.Stderr != "" {
				a.Errorf("%s: %s", code, s.result.Output)
			}
		}
		if s := a.show(object{"code": "class Bad:\n  def _repr_html_(self): 1 / 0\nprint('é'); Bad()"}); s.Value == nil || s.Stdout != "é\n" || !strings.Contains(s.Stderr, "_repr_html_ failed") {
			a.Errorf("a method that fails: %s", s.result.Text())
		}

		const large = "having(_repr_html_='x' * %d, _repr_latex_='y')"
		for _, c := range []struct {
			size       int
			rich, fits bool
		}{{100_000, false, false}, {100_000, true, true}, {5 << 20, true, false}} {
			d := a.show(object{"code": fmt.Sprintf(large, c.size), "rich": c.rich}).Displays[0]
			if (d.Data["text/html"] != nil) != c.fits || slices.Contains(d.Omitted, "text/html") == c.fits || d.Data["text/latex"] == nil {
				a.Errorf("%+v: left out %v", c, d.Omitted)
			}
		}
		if s := a.show(object{"code": "for _ in range(1000): display('\\0' * 100_000)"}); len(s.Displays) != 64 || !s.Truncated || len(s.result.Text()) > 80<<10 || !strings.Contains(s.result.Text(), "left out: 936") {
			a.Errorf("a flood gave %d displays in %d bytes", len(s.Displays), len(s.result.Text()))
		}
		if s := a.show(object{"code": "having(_repr_png_=b'<script>')"}); len(s.Images) != 0 || !s.Truncated {
			a.Errorf("what is no image: %s", s.result.Output)
		}
	})
}

func TestREPLShowsRealPackages(t *testing.T) {
	t.Parallel()
	plotly, ipython := notebookFolder(t, "plotly"), notebookFolder(t, "ipython")
	a := withPython(t, filepath.Dir(filepath.Dir(os.Getenv("MITTEN_TEST_PYTHON"))), plotly, ipython)
	a.value("python", fmt.Sprintf("import os, sys; sys.path.append(%q); import pandas as pd, plotly.graph_objects as go", plotly), "")

	const frame = "pd.DataFrame({'n': [1.5, None], 'at': pd.to_datetime(['2020-01-02', None])})"
	a.has(frame, repl.Table, `{"n":[1.5,null],"at":["2020-01-02T00:00:00",null]}`)
	if s := a.has("display("+frame+")", "text/html", "<table"); strings.Contains(s.result.Text(), "<table") || !strings.Contains(s.result.Text(), "1.5 2020-01-02") {
		t.Errorf("a model reads %s", s.result.Text())
	}
	for _, code := range []string{"go.Figure(go.Bar(y=[4, 2]))", "go.Figure(go.Bar(y=[4, 2])).show()"} {
		s := a.has(code, "application/vnd.plotly.v1+json", `"y":[4,2]`)
		if len(s.result.Text()) > 400 || !bytes.Contains(s.Displays[0].Data["text/html"], []byte("Plotly.newPlot")) {
			t.Errorf("%s: %.500s", code, s.result.Text())
		}
	}

	a.value("python", fmt.Sprintf("sys.path.append(%q); from IPython import display as ip; from PIL import Image; import matplotlib.pyplot as plt", ipython), "")
	a.has("ip.display(ip.HTML('<i>x</i>')); ip.clear_output()", "text/html", "<i>x</i>")
	a.has("ip.JSON({'a': 1})", "application/json", `{"a":1}`)
	a.has("ip.display_markdown('# x', raw=True)", "text/markdown", "# x")
	if s := a.show(object{"code": "closed = Image.new('L', (1, 1)); closed.close(); closed"}); s.Value == nil || !strings.Contains(s.Stderr, "closed image") {
		t.Errorf("a value that cannot be drawn: %s", s.result.Text())
	}
	for code, want := range map[string]string{
		"Image.new('RGB', (30, 20))":                                                "png 30",
		"Image.new('CMYK', (30, 20)).show()":                                        "png 30",
		"Image.frombytes('RGB', (800, 800), os.urandom(1920000))":                   "png 400",
		"Image.new('RGB', (30, 20)).save('a.jpg'); ip.Image('a.jpg')":               "jpeg 30",
		"f = plt.figure(figsize=(1, 1)); f.figimage([[0] * 30] * 20); f":            "png",
		"f = plt.figure(figsize=(1, 1)); f.text(0, 0, 'a'); display(f)":             "png",
		"f = plt.figure(figsize=(1, 1)); f.text(0, 0, 'a'); display(f); plt.show()": "png",
	} {
		s := a.show(object{"code": code})
		if len(s.Images) != 1 || len(s.Displays) != 1 || s.Displays[0].Image == nil || s.result.Content == nil {
			t.Errorf("%s: %s", code, s.result.Text())
			continue
		}
		header, format, err := image.DecodeConfig(bytes.NewReader(s.Images[0].Data))
		if got := fmt.Sprint(format, " ", header.Width); !strings.HasPrefix(got, want) || s.Images[0].MimeType != "image/"+format {
			t.Errorf("%s: %s (%v)", code, got, err)
		}
	}
}

func TestREPLMagics(t *testing.T) {
	eachPython(t, func(a agent) {
		for _, c := range [][3]string{
			{"n = 2\nfor i in range(n):\n    !echo {i + 1} $n ${n} \"it's\" é \\\n  end\nn", "1 2 it's é end\n2 2 it's é end\n", "2"},
			{"s = '''\n!echo no\n'''\nt = (5\n% 3)\ns, t", "", `('\n!echo no\n', 2)`},
			{"lines = !echo a b | awk '{print $2}'\nlines", "", "['b']"},
			{"%matplotlib inline\n%env A=b c\n!echo $A\n%env A", "b c\n", "'b c'"},
			{"%%writefile made\n!text", "", ""},
			{"%%bash\ncat made\necho more", "!text\nmore\n", ""},
			{"%autoreload 2", "", ""},
			{"%cd /usr\n%pwd", "/usr\n", "'/usr'"},
		} {
			if got := a.value("python", c[0], c[2]); got.Stdout != c[1] || got.Stderr != "" {
				a.Errorf("%s: %s", c[0], got.Text())
			}
		}
		if got := a.value("python", "!exit 3\n1", "1"); !strings.Contains(got.Stderr, "exit code is 3") {
			a.Errorf("a command that fails: %s", got.Text())
		}
		if got := a.value("python", "%%time\n6 * 7", "42"); !strings.HasPrefix(got.Stdout, "Wall time") {
			a.Errorf("a timed cell: %s", got.Text())
		}
		for code, want := range map[string]string{"%debug": "%debug is not supported", "%%sh\nfalse": "exit status 1", "!true\n1 / 0": "line 2", "!true\nx = (": "SyntaxError"} {
			if got := a.eval("python", code); !strings.Contains(got.Exception, want) {
				a.Errorf("%s: %s", code, got.Text())
			}
		}
		if got := cellOf(a.try("repl:run", object{"language": "python", "code": "!exec sleep 600", "timeout_seconds": 0.5})); !got.failed(tool.Timeout) || !got.Kept {
			a.Errorf("a timeout: %s", got.Text())
		}
	})
}

func TestREPLNamesExceptionsAndTakesVariables(t *testing.T) {
	t.Parallel()
	a := newAgent(t, "")
	for _, c := range [][4]string{
		{"python", "class Mine(BaseException): pass\nraise Mine('a\\nb')", "Mine", "a\nb"},
		{"node", "await Promise.reject(new RangeError('far'))", "RangeError", "far"},
		{"node", "throw 5", "Uncaught", "5"},
	} {
		var got repl.Output
		if r := a.eval(c[0], c[1]); json.Unmarshal(r.Output, &got) != nil || got.ExceptionName != c[2] || got.ExceptionValue != c[3] {
			t.Errorf("%s: %s", c[1], r.Output)
		}
	}
	for language, code := range map[string]string{
		"python": "import os; os.getenv('A', '') + os.environ['HOME']", "node": "(process.env.A ?? '') + process.env.HOME",
	} {
		before := a.eval(language, code).Value
		if got := a.show(object{"language": language, "code": code, "env": object{"A": "é", "HOME": "/h"}}); *got.Value != "'é/h'" {
			t.Errorf("%s: %s", language, got.result.Text())
		}
		a.value(language, code, before)
	}
}

func TestREPLContexts(t *testing.T) {
	t.Parallel()
	a := newAgent(t, `rules: [{tool: "system:shell", args: {cwd: "closed"}, action: deny}]`)
	a.do("system:shell", object{"command": "mkdir sub closed"})
	const where = "import os; os.path.basename(os.getcwd()), 'x' in dir()"
	in := func(context, want string) {
		t.Helper()
		if got := a.show(object{"context": context, "code": where}); *got.Value != want {
			t.Errorf("%s: %s", context, got.result.Text())
		}
	}
	listed := func() string { return a.try("repl:list", object{}).Text() }
	a.show(object{"context": "a", "cwd": "sub", "code": "x = 1"})
	in("a", "('sub', True)")
	a.value("python", "'x' in dir()", "False")
	for _, c := range []struct {
		args object
		want tool.Code
	}{
		{object{"language": "node", "context": "a"}, tool.InvalidArguments},
		{object{"language": "python", "context": "a", "cwd": "."}, tool.InvalidArguments},
		{object{"language": "python", "context": "a b"}, tool.InvalidArguments},
		{object{"language": "python", "context": "b", "cwd": "none"}, tool.NotFound},
		{object{"language": "python", "context": "b", "cwd": "closed"}, tool.Denied},
		{object{"language": "python", "env": object{"A=B": ""}}, tool.InvalidArguments},
	} {
		c.args["code"] = "1"
		if got := cellOf(a.try("repl:run", c.args)); !got.failed(c.want) {
			t.Errorf("%v: %s", c.args, got.Text())
		}
	}
	if want := fmt.Sprintf("a: python in %s/sub\nnode: node in %[1]s\npython: python in %[1]s", a.session.Workspace()); listed() != want {
		t.Errorf("got %s", listed())
	}
	a.do("repl:reset", object{"context": "a"})
	in("a", "('sub', False)")

	for i := range 15 {
		a.show(object{"context": fmt.Sprint(i), "code": ""})
	}
	more := object{"language": "python", "context": "more", "code": ""}
	if got := cellOf(a.try("repl:run", more)); !got.failed(tool.LimitExceeded) {
		t.Errorf("a context too many: %s", got.Text())
	}
	a.do("repl:reset", object{"context": "a", "remove": true})
	a.show(more)
	if got := cellOf(a.try("repl:reset", object{"context": "a"})); !got.failed(tool.NotFound) || strings.Contains(listed(), "sub") {
		t.Errorf("a removed context: %s", got.Text())
	}
}

func TestREPLStreamsAndRedacts(t *testing.T) {
	t.Setenv("STREAM_TOKEN", "tok-0123456789abcdef")
	a := newAgent(t, "policy: {network: [api.example.com]}\nsecrets: {T: {from_env: STREAM_TOKEN, hosts: [api.example.com]}}")
	a.do("system:shell", object{"command": "mkfifo go"})
	for language, code := range map[string]string{
		"python": "print('first'); open('go').read(); print('tok-01234', end=''); print('56789abcdef last', end='')\n" +
			"secret = 'tok-01234' + '56789abcdef'; display({'text/html': secret}, raw=True); raise Exception(secret)",
		"node": "console.log('first'); require('fs').readFileSync('go'); process.stdout.write('tok-01234'); process.stdout.write('56789abcdef last')",
	} {
		var streamed string
		args, _ := json.Marshal(object{"language": language, "code": code})
		got := cellOf(a.session.Call(t.Context(), "repl:run", args, mitten.WithOutput(func(_ string, data []byte) {
			if streamed += string(data); streamed == "first\n" && len(data) > 0 {
				a.try("system:shell", object{"command": "echo >go"}) // the code waits for this
			}
		})))
		if !got.OK || streamed != got.Stdout || !strings.HasSuffix(streamed, " last") || strings.Contains(streamed+string(got.Output), "0123456789") {
			t.Errorf("%s streamed %q: %s", language, streamed, got.Output)
		}
	}
}

func TestREPLBoundsHoldWhenCodeLiftsTheHostsOwn(t *testing.T) {
	t.Parallel()
	const code = `
host = display.__self__
host.setup.update(displays=100, images=100); host.room = 1 << 30
png = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=='
for _ in range(100): display({'image/png': png, 'text/html': 'x' * 10_000, 'no]\ntype': 1}, raw=True)`
	s := newAgent(t, "").show(object{"code": code})
	if len(s.Displays) != 64 || len(s.Images) != 8 || len(s.Displays[0].Data) != 1 || len(s.result.Output) > 80<<10 || !s.Truncated {
		t.Errorf("%d displays and %d images in %d bytes", len(s.Displays), len(s.Images), len(s.result.Output))
	}
}
