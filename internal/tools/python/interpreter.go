package python

import (
	"bytes"
	"context"
	"crypto/rand"
	"embed"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/box"
)

//go:embed host/*.py
var host embed.FS

// hostModules lists each module after those that it imports.
var hostModules = []string{"mitten_values", "mitten_docs", "mitten_hints", "mitten_shapes", "mitten_target", "mitten_host"}

// bootstrap takes the host's modules from stdin, so that they need no file in the sandbox.
const bootstrap = `import sys
if sys.version_info < (3, 9):
    sys.exit("this is Python %d.%d; set the tool's python key to 3.9 or later" % sys.version_info[:2])
import json, types
setup = json.loads(sys.stdin.buffer.readline())
for name, source in setup.pop("modules"):
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, "<%s>" % name, "exec"), vars(module))
module.main(setup)
`

// Bounds on what an interpreter sends.
const (
	maxReply      = 16 << 20
	maxDefinition = 256 << 10
	maxPrinted    = 4 << 10
)

var (
	errEnded    = errors.New("the interpreter ended")
	errProtocol = errors.New("it wrote over its interpreter's replies")
)

// A reply is the host's answer to a request. The tool can forge all of it.
type reply struct {
	Result json.RawMessage `json:"result"`
	// Fault is arguments, unusable, size, module or exception.
	Fault     string `json:"fault"`
	Message   string `json:"message"`
	Traceback string `json:"traceback"`
}

// An interpreter is one Python process, which answers one request at a time.
type interpreter struct {
	box     *box.Box
	process *box.Process
	mark    string
	input   *io.PipeWriter
	kill    context.CancelFunc
	replies chan []byte
	line    []byte // the part of a reply that has come so far

	done chan struct{} // exit is final
	exit box.Exit

	mu      sync.Mutex
	printed []byte
	flushed chan struct{} // the mark has come through stderr
}

// spawn starts the host, which waits for [interpreter.setup]. It ends with life.
func spawn(life context.Context, sb *box.Box, program, dir string) (*interpreter, error) {
	ctx, kill := context.WithCancel(life)
	stdin, input := io.Pipe()
	in := &interpreter{
		box: sb, mark: rand.Text(), input: input, kill: kill,
		replies: make(chan []byte, 1), done: make(chan struct{}), flushed: make(chan struct{}, 1),
	}
	process, err := sb.Spawn(ctx, box.Command{
		// -I keeps the working folder and the home folder, which may be writable, off sys.path.
		Args: []string{program, "-I", "-B", "-u", "-X", "utf8", "-c", bootstrap}, Dir: dir,
		Stdin: stdin, Stdout: writerFunc(in.readReplies), Stderr: writerFunc(in.readPrinted), LongRunning: true,
	})
	if err != nil {
		kill()
		return nil, err
	}
	in.process = process
	go func() {
		in.exit, _ = process.Wait() // its error is our own kill, or the end of the sandbox
		_ = stdin.Close()
		kill()
		close(in.done)
	}()
	return in, nil
}

// setup returns the first request, whose reply describes the tool.
func (in *interpreter) setup(use, path string) []byte {
	var modules [][2]string
	for _, name := range hostModules {
		code, _ := host.ReadFile("host/" + name + ".py") // it is embedded
		modules = append(modules, [2]string{name, string(code)})
	}
	request, _ := json.Marshal(map[string]any{"modules": modules, "mark": in.mark, "use": use, "path": path, "limit": maxReply})
	return request
}

// ask sends one line of JSON. After an error the interpreter has ended.
func (in *interpreter) ask(ctx context.Context, request []byte) (r reply, err error) {
	in.mu.Lock()
	in.printed = nil
	in.mu.Unlock()
	// The write blocks if the tool has stopped reading, and ends with the process.
	go func() { _, _ = in.input.Write(append(request, '\n')) }()

	var line []byte
	select {
	case line = <-in.replies:
	case <-in.done:
		select {
		case line = <-in.replies:
		default:
			return r, errEnded
		}
	case <-ctx.Done():
		_ = in.input.Close() // so that the host exits once the tool has cleaned up
		in.process.StopCall()
		in.stop()
		return r, context.Cause(ctx)
	}
	if json.Unmarshal(line, &r) != nil || r.Fault == "" && r.Result == nil {
		in.stop()
		return r, errProtocol
	}
	if r.Fault != "" && r.Fault != "size" {
		select {
		case <-in.flushed:
		case <-time.After(time.Second):
		}
	}
	return r, nil
}

// ready reports whether it runs, and has said nothing out of turn.
func (in *interpreter) ready() bool {
	select {
	case <-in.done:
		return false
	case <-in.box.Done():
		return false
	default:
		return len(in.replies) == 0
	}
}

// stop ends the interpreter and all that it started.
func (in *interpreter) stop() {
	in.kill()
	<-in.done
}

// output returns what the tool has printed since the last request.
func (in *interpreter) output() string {
	in.mu.Lock()
	defer in.mu.Unlock()
	return strings.TrimSpace(strings.ReplaceAll(string(in.printed), in.mark, ""))
}

type writerFunc func([]byte)

func (f writerFunc) Write(data []byte) (int, error) {
	f(data)
	return len(data), nil
}

func (in *interpreter) readReplies(data []byte) {
	for part := range bytes.Lines(data) {
		// A line that is cut short here fails as JSON.
		room := len(in.mark) + maxReply + 1 - len(in.line)
		in.line = append(in.line, part[:min(len(part), room)]...)
		if part[len(part)-1] != '\n' {
			return
		}
		if line, marked := bytes.CutPrefix(in.line, []byte(in.mark)); marked {
			select {
			case in.replies <- line:
			default:
				in.kill()
			}
		}
		in.line = nil
	}
}

func (in *interpreter) readPrinted(data []byte) {
	in.mu.Lock()
	defer in.mu.Unlock()
	fresh := max(0, len(in.printed)-len(in.mark)+1)
	in.printed = append(in.printed, data...)
	marked := bytes.Contains(in.printed[fresh:], []byte(in.mark))
	if over := len(in.printed) - maxPrinted; over > 0 {
		in.printed = slices.Delete(in.printed, 0, over)
	}
	if marked && len(in.flushed) == 0 {
		in.flushed <- struct{}{}
	}
}
