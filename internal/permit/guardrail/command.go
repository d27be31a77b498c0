package guardrail

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/policy"
)

// command is a guardrail that runs once a check, in a warm sandbox of its own.
type command struct {
	args    []string
	policy  policy.Policy
	options box.Options

	mu     sync.Mutex
	box    *box.Box
	closed bool
}

func newCommand(c Config, options box.Options) (*command, error) {
	var args, files []string
	err := hostfs.Search(func(host *hostfs.Reader) error {
		args, files = c.locate(host)
		return checkCode(args, files)
	})
	if err != nil {
		return nil, err
	}
	p := policy.ForTools("/")
	p.Workspace, p.WritePaths = "", nil
	// Single files, and not their folder, which may well be the workspace.
	p = p.AllowRead(slices.DeleteFunc(files, inSystem)...).Hide(c.Hidden...)
	return &command{args: args, policy: p, options: options}, nil
}

func inSystem(file string) bool {
	return strings.HasPrefix(file, "/usr/") || strings.HasPrefix(file, "/bin/")
}

// sandbox starts one on first use, and again after one has died.
func (c *command) sandbox(ctx context.Context) (*box.Box, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errors.New("it has been closed")
	}
	if c.box != nil {
		select {
		case <-c.box.Done():
			_ = c.box.Close()
		default:
			return c.box, nil
		}
	}
	var err error
	c.box, err = box.Start(ctx, c.policy, c.options)
	return c.box, err
}

func (c *command) ask(ctx context.Context, request []byte) ([]byte, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	sb, err := c.sandbox(ctx)
	if err != nil {
		return nil, fmt.Errorf("the guardrail cannot start: %w", err)
	}
	stdout, stderr := &answer{overflow: cancel}, &lastWords{}
	process, err := sb.Spawn(ctx, box.Command{
		Args: c.args, Env: []string{"PATH=" + systemPath},
		Stdin: bytes.NewReader(request), Stdout: stdout, Stderr: stderr,
	})
	if err != nil {
		return nil, fmt.Errorf("the guardrail cannot start: %w; check guardrail.command", err)
	}
	switch exit, err := process.Wait(); {
	case len(stdout.data) > maxAnswer:
		return nil, errOversize
	case err != nil:
		return nil, fmt.Errorf("the guardrail did not finish: %w", err)
	case exit.Limit != nil:
		return nil, fmt.Errorf("the guardrail did not finish: %s", exit.Limit.Message)
	case exit.Code != 0:
		return nil, fmt.Errorf("the guardrail exited with status %d%s; it must exit with 0, even to deny", exit.Code, stderr)
	}
	return stdout.data, nil
}

func (c *command) close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	sb := c.box
	c.box, c.closed = nil, true
	if sb == nil {
		return nil
	}
	return sb.Close()
}

// answer collects output until there is too much for a decision.
type answer struct {
	data     []byte
	overflow func()
}

func (a *answer) Write(p []byte) (int, error) {
	if a.data = append(a.data, p[:min(len(p), maxAnswer+1-len(a.data))]...); len(a.data) > maxAnswer {
		a.overflow()
	}
	return len(p), nil
}

// lastWords keeps the end of a stream, where interpreters put the cause of a crash.
type lastWords struct{ data []byte }

func (l *lastWords) Write(p []byte) (int, error) {
	const keep = 300
	l.data = append(l.data, p...)
	l.data = l.data[max(len(l.data)-keep, 0):]
	return len(p), nil
}

func (l *lastWords) String() string {
	text := strings.TrimSpace(string(l.data))
	if text == "" {
		return ""
	}
	return fmt.Sprintf(" (%q)", text[strings.LastIndexByte(text, '\n')+1:])
}
