package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/server/api"
)

// A scale is one large input. It is tried at a tenth of its size and then in full, each on a new server.
type scale struct {
	unit string
	size func(settings) int
	run  func(*trial, context.Context) error
}

var scales = map[string]scale{
	"file":   {"bytes in a file", func(o settings) int { return o.bytes }, (*trial).largeFile},
	"output": {"bytes of output", func(o settings) int { return o.bytes }, (*trial).largeOutput},
	"files":  {"files", func(o settings) int { return o.files }, (*trial).manyFiles},
	"tools":  {"tools", func(o settings) int { return o.tools }, (*trial).manyTools},
	"audit":  {"calls in the trail", func(o settings) int { return o.records }, (*trial).longTrail},
}

// trial is one scale at one size.
type trial struct {
	*client
	server  *server
	session *api.Session
	size    int
	err     error
}

const trialUser = "user-0"

func runScale(ctx context.Context, o settings, name string) error {
	s := scales[name]
	for _, size := range []int{s.size(o) / 10, s.size(o)} {
		fmt.Printf("%d %s\n", size, s.unit)
		tools := 1
		if name == "tools" {
			tools = size
		}
		if err := try(ctx, o, tools, size, s); err != nil {
			return fmt.Errorf("%d %s: %w", size, s.unit, err)
		}
	}
	return nil
}

func try(ctx context.Context, o settings, tools, size int, s scale) (err error) {
	t := &trial{size: size, server: new(server)}
	if err := t.server.start(ctx, o, configFor(o, tools)); err != nil {
		return err
	}
	defer os.RemoveAll(t.server.dir)
	defer func() { err = errors.Join(err, t.err, t.server.stop()) }()
	token, err := t.server.token(ctx, trialUser, "agent")
	if err != nil {
		return err
	}
	t.client = newClient(t.server, token)
	defer t.transport.CloseIdleConnections()
	created, err := t.CreateSession(ctx, new(api.CreateSessionRequest))
	if err != nil {
		return err
	}
	t.session = created.Session
	return s.run(t, ctx)
}

func (t *trial) do(ctx context.Context, tool string, args object) (output, error) {
	return t.call(ctx, request(t.session.Id, tool, args))
}

// measure times a step. The peaks are those since the server, or the sandbox, started.
func (t *trial) measure(name string, step func() error) {
	used, read := cpuTime(t.server.family()...), procSum(t.server.family(), "io", "read_bytes")
	start := time.Now()
	if err := step(); err != nil {
		t.err = errors.Join(t.err, fmt.Errorf("%s: %w", name, err))
	}
	took, sandbox := time.Since(start), 0
	for _, pid := range children(t.server.pid) {
		sandbox = max(sandbox, procNumber(pid, "status", "VmHWM")<<10)
	}
	fmt.Printf("  %-34s %11s, CPU %11s, %10s from disk; peak: server %9s, PID 1 %9s\n",
		name, ms(took), ms(max(0, cpuTime(t.server.family()...)-used)), mib(max(0, procSum(t.server.family(), "io", "read_bytes")-read)),
		mib(procNumber(t.server.pid, "status", "VmHWM")<<10), mib(sandbox))
}

// firstCall starts the sandbox.
func (t *trial) firstCall(ctx context.Context, name string) {
	t.measure(name, func() error {
		out, err := t.do(ctx, "system:shell", object{"command": "echo here"})
		return expect(err, out.Stdout, "here\n")
	})
}

const lineSize = 100

func numberedLine(n int) string { return fmt.Sprintf("%0*d\n", lineSize-1, n) }

func (t *trial) largeFile(ctx context.Context) error {
	file, err := os.Create(filepath.Join(t.session.Workspace, "large"))
	if err != nil {
		return err
	}
	lines, w := t.size/lineSize, bufio.NewWriterSize(file, 1<<20)
	for n := 1; n <= lines; n++ {
		_, _ = w.WriteString(numberedLine(n)) // Flush reports it
	}
	if err := errors.Join(w.Flush(), file.Close()); err != nil {
		return err
	}
	t.firstCall(ctx, "first call")
	read := func(name string, args object, n int) {
		args["path"] = "large"
		t.measure(name, func() error {
			out, err := t.do(ctx, "fs:read_file", args)
			return expect(err, out.Content, numberedLine(n))
		})
	}
	read("read the first line", object{"end_line": 1}, 1)
	read("read the last line by offset", object{"offset": (lines - 1) * lineSize}, lines)
	read("read the last line by number", object{"start_line": lines}, lines)
	return nil
}

func (t *trial) largeOutput(ctx context.Context) error {
	t.firstCall(ctx, "first call")
	const end = "the end\n"
	r := request(t.session.Id, "system:shell", object{"command": fmt.Sprintf("yes %s | head -c %d; echo the end", strings.Repeat("x", lineSize-1), t.size)})
	t.measure("keep its head and tail", func() error {
		out, err := t.call(ctx, r)
		return expect(err, []bool{out.Truncated, strings.HasSuffix(out.Stdout, end)}, []bool{true, true})
	})
	t.measure("stream it all", func() error {
		heard := 0
		_, err := t.stream(ctx, r, func(news *api.StreamCallResponse) { heard += len(news.GetStdout()) })
		return expect(err, heard, t.size+len(end))
	})
	return nil
}

func (t *trial) manyFiles(ctx context.Context) error {
	const perFolder = 100
	var last string
	for n := 0; n < t.size && ctx.Err() == nil; n++ {
		last = fmt.Sprintf("d%03d/d%02d/f%d.txt", n/perFolder/100, n/perFolder%100, n)
		if n < t.size/10 { // a tenth lie in one folder, the top one
			last = filepath.Base(last)
		}
		path := filepath.Join(t.session.Workspace, last)
		if n%perFolder == 0 || n == t.size/10 {
			if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
				return err
			}
		}
		if err := os.WriteFile(path, fmt.Appendf(nil, "file %d.\n", n), 0o644); err != nil {
			return err
		}
	}
	t.firstCall(ctx, "first call")
	t.firstCall(ctx, "second call")
	t.measure("list the top folder, cut short", func() error {
		out, err := t.do(ctx, "fs:list_dir", object{})
		return expect(err, out.Truncated || len(out.Entries) > t.size/10, true)
	})
	t.measure("glob for one", func() error {
		out, err := t.do(ctx, "fs:glob", object{"pattern": "**/" + filepath.Base(last)})
		return expect(err, out.Paths, []string{last})
	})
	t.measure("glob for all, cut at 200", func() error {
		out, err := t.do(ctx, "fs:glob", object{"pattern": "**/*.txt"})
		return expect(err, []any{len(out.Paths), out.Truncated}, []any{200, true})
	})
	t.measure("grep for one", func() error {
		text := fmt.Sprintf("file %d.", t.size-1)
		out, err := t.do(ctx, "fs:grep", object{"pattern": text, "literal": true})
		return expect(err, out.Matches, "[{"+last+" "+text+"}]")
	})
	t.measure("close the session, deleting them", func() error {
		_, err := t.CloseSession(ctx, &api.CloseSessionRequest{Session: t.session.Id})
		_, missing := os.Stat(t.session.Workspace)
		return expect(err, os.IsNotExist(missing), true)
	})
	return nil
}

func (t *trial) manyTools(ctx context.Context) error {
	list := func() error {
		reply, err := t.ListTools(ctx, &api.ListToolsRequest{Session: t.session.Id})
		usable := 0
		for _, tool := range reply.GetTools() {
			if strings.HasPrefix(tool.Name, "soak:") && tool.Unavailable == "" {
				usable++
			}
		}
		return expect(err, usable, t.size)
	}
	t.measure("start the server and list them", list)
	t.measure("list them again", list)
	t.measure("export them for a model", func() error {
		reply, err := t.ListTools(ctx, &api.ListToolsRequest{Session: t.session.Id, Format: "anthropic", Patterns: []string{"soak:*"}, Max: int32(t.size)})
		return expect(err, strings.Count(reply.GetDefinitionsJson(), `"soak_echo_`), t.size)
	})
	t.measure("1,000 calls", func() (err error) {
		for n := 0; n < 1000 && err == nil; n++ {
			name := fmt.Sprint("echo_", n%t.size)
			out, failed := t.do(ctx, "soak:"+name, object{"text": "hello"})
			err = expect(failed, out.Content, name+" "+t.session.Workspace+" hello")
		}
		return err
	})
	return nil
}
