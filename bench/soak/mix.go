package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/api"
)

// A job makes a call or a few in one session. What it expects back holds the
// session's id, a word that no other job has, or both.
type job struct {
	name   string
	weight int
	// equipped says that it needs a session with an MCP server and a REPL.
	equipped bool
	run      func(*worker, context.Context, *session, string) error
}

var mix = []job{
	{"read", 30, false, (*worker).read},
	{"shell", 20, false, (*worker).shell},
	{"edit", 6, false, (*worker).edit},
	{"search", 5, false, (*worker).search},
	{"stream", 4, false, (*worker).streamed},
	{"repeat", 2, false, (*worker).repeat},
	{"refusal", 2, false, (*worker).refusal},
	{"network", 2, false, (*worker).network},
	{"process", 1, false, (*worker).process},
	{"mcp", 10, true, (*worker).mcp},
	{"repl", 4, true, (*worker).repl},
}

// worker is one client at work.
type worker struct {
	*client
	load   *load
	number int
	user   *user
	random *rand.Rand
	jobs   int
	took   map[string][]time.Duration

	// The rest is for the part with kills.
	odds odds
	// kept are its open sessions, and strays is how many more there may be.
	kept   []*tracked
	strays int
	// cutOff and restarted say whether that has happened since a request last worked.
	cutOff, restarted func() bool
}

func (w *worker) word() string {
	w.jobs++
	return fmt.Sprintf("word-%d-%d", w.number, w.jobs)
}

// timed counts a call, and notes how long it took.
func (w *worker) timed(tool string) (done func()) {
	start := time.Now()
	return func() {
		w.took[tool] = append(w.took[tool], time.Since(start))
		w.load.made.Add(1)
	}
}

func (w *worker) send(ctx context.Context, r *api.CallToolRequest) (output, error) {
	defer w.timed(r.Tool)()
	return w.call(ctx, r)
}

func (w *worker) do(ctx context.Context, s *session, tool string, args object) (output, error) {
	return w.send(ctx, request(s.id, tool, args))
}

const ownLines = 100

// ownLine is a line of the file "lines", which each session is given.
func ownLine(s *session, n int) string { return fmt.Sprintf("line %03d of %s\n", n, s.id) }

func (w *worker) read(ctx context.Context, s *session, _ string) error {
	n := 1 + w.random.IntN(ownLines)
	out, err := w.do(ctx, s, "fs:read_file", object{"path": "lines", "start_line": n, "end_line": n})
	return expect(err, out.Content, ownLine(s, n))
}

func (w *worker) shell(ctx context.Context, s *session, word string) error {
	code := w.random.IntN(100)
	out, err := w.do(ctx, s, "system:shell", object{"command": fmt.Sprintf(`read -r line <lines; echo "$line"; echo %s >&2; exit %d`, word, code)})
	return expect(err, []any{out.Stdout, out.Stderr, out.ExitCode}, []any{ownLine(s, 1), word + "\n", code})
}

func (w *worker) edit(ctx context.Context, s *session, word string) error {
	path := fmt.Sprint("notes/", w.number)
	if _, err := w.do(ctx, s, "fs:write_file", object{"path": path, "content": word + " draft"}); err != nil {
		return err
	}
	if _, err := w.do(ctx, s, "fs:str_replace", object{"path": path, "old_str": "draft", "new_str": s.id}); err != nil {
		return err
	}
	out, err := w.do(ctx, s, "fs:read_file", object{"path": path})
	return expect(err, out.Content, word+" "+s.id)
}

func (w *worker) search(ctx context.Context, s *session, _ string) error {
	n := 1 + w.random.IntN(ownLines)
	out, err := w.do(ctx, s, "fs:grep", object{"pattern": fmt.Sprintf("^line %03d ", n)})
	return expect(err, out.Matches, "[{lines "+strings.TrimSpace(ownLine(s, n))+"}]")
}

// streamed prints more than a result holds, so the output is saved too.
func (w *worker) streamed(ctx context.Context, s *session, word string) error {
	defer w.timed("system:shell")()
	const spaces = 70_000
	var heard strings.Builder
	r := request(s.id, "system:shell", object{"command": fmt.Sprintf("printf '%%%ds%s\\n'", spaces, word)})
	out, err := w.stream(ctx, r, func(news *api.StreamCallResponse) { heard.Write(news.GetStdout()) })
	return expect(err, []any{strings.HasSuffix(out.Stdout, word+"\n"), heard.String()}, []any{true, strings.Repeat(" ", spaces) + word + "\n"})
}

// repeat sends a call twice under one id. Running twice would print the word twice.
func (w *worker) repeat(ctx context.Context, s *session, word string) error {
	r := request(s.id, "system:shell", object{"command": fmt.Sprintf("echo %s >>once-%d; grep -x %[1]s once-%[2]d", word, w.number)})
	r.Id = word
	first, err := w.send(ctx, r)
	if err != nil {
		return err
	}
	second, err := w.send(ctx, r)
	return expect(err, []any{first.Stdout, second.Stdout, second.record}, []any{word + "\n", word + "\n", first.record})
}

// refusal asks for a file that is missing, and then for another user's.
func (w *worker) refusal(ctx context.Context, s *session, word string) error {
	_, err := w.do(ctx, s, "fs:read_file", object{"path": word})
	if e, ok := errors.AsType[*toolError](err); !ok || e.code != "not_found" || !strings.Contains(e.message, word) {
		return errors.Join(errors.New("a missing file was not reported"), err)
	}
	other := w.load.users[(w.user.number+1)%len(w.load.users)].sessions
	if _, err = w.do(ctx, pick(w.random, other), "fs:read_file", object{"path": "lines"}); connect.CodeOf(err) != connect.CodeNotFound {
		return errors.Join(errors.New("another user's session was not refused"), err)
	}
	return nil
}

func (w *worker) network(ctx context.Context, s *session, word string) error {
	out, err := w.do(ctx, s, "system:shell", object{"command": fmt.Sprintf("{ echo %s >&3; head -n 1 <&3; } 3<>/dev/tcp/127.0.0.1/%d", word, w.load.echoPort)})
	return expect(err, out.Stdout+out.Stderr, word+"\n")
}

func (w *worker) process(ctx context.Context, s *session, word string) error {
	started, err := w.do(ctx, s, "process:start", object{"command": "echo " + word + "; exec sleep 600"})
	if err != nil {
		return err
	}
	out, err := w.do(ctx, s, "process:output", object{"id": started.ID, "wait_seconds": 60})
	if err == nil && !out.Running {
		err = &toolError{"process:output", "unavailable", "the process has ended"}
	}
	if err := expect(err, out.Stdout, word+"\n"); err != nil {
		return err
	}
	out, err = w.do(ctx, s, "process:stop", object{"id": started.ID})
	return expect(err, out.Running, false)
}

func (w *worker) mcp(ctx context.Context, s *session, word string) error {
	out, err := w.do(ctx, s, "soak:echo_0", object{"text": word})
	return expect(err, out.Content, "echo_0 "+s.workspace+" "+word)
}

func (w *worker) repl(ctx context.Context, s *session, word string) error {
	out, err := w.do(ctx, s, "repl:run", object{"language": "python", "code": fmt.Sprintf("with open('lines') as f: print(f.readline(), end='')\n%q", word)})
	return expect(err, out.Stdout+out.Value, ownLine(s, 1)+"'"+word+"'")
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// choose picks a job by weight, and a session of the worker's user for it.
func (w *worker) choose() (job, *session) {
	total := 0
	for _, j := range mix {
		total += j.weight
	}
	i := 0
	for n := w.random.IntN(total); n >= mix[i].weight; i++ {
		n -= mix[i].weight
	}
	if mix[i].equipped {
		return mix[i], pick(w.random, w.user.equipped)
	}
	return mix[i], pick(w.random, w.user.sessions)
}
