package secrets

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/hostfs"
)

// timeLimit leaves a person time to unlock a password manager.
const timeLimit = time.Minute

// command is a secret's command, worked out so that a sandbox has no say in it.
type command struct {
	args []string
	dir  string
	path []string
	// files are the program, its interpreter and the files that its arguments name.
	files []string
	// err says why it must not run.
	err error
	// unseen says that files may be incomplete.
	unseen error
}

func (s Source) command(w writable) command {
	c := command{args: slices.Clone(s.Command), dir: s.Dir}
	// Interpreters and git load code from the folder that they start in.
	if w.holds(c.dir) {
		c.dir = "/"
	}
	c.path = slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		return !filepath.IsAbs(dir) || w.holds(dir) || w.checkLinks(dir) != nil
	})
	if len(c.path) == 0 {
		c.path = []string{"/usr/bin", "/bin"} // an empty PATH would mean the current folder
	}
	for i, arg := range c.args {
		if strings.HasPrefix(arg, "./") || strings.HasPrefix(arg, "../") || i == 0 && strings.Contains(arg, "/") && !filepath.IsAbs(arg) {
			c.args[i] = filepath.Join(s.Dir, arg)
		}
	}
	if c.args[0], c.err = c.find(c.args[0]); c.err != nil {
		return c
	}
	c.unseen = hostfs.Search(func(host *hostfs.Reader) error {
		c.files = c.named(host)
		return nil
	})
	c.err = c.unseen
	for _, file := range c.files {
		if c.err == nil {
			c.err = w.checkLinks(file)
		}
	}
	return c
}

func (c command) find(program string) (string, error) {
	if filepath.IsAbs(program) {
		return program, nil
	}
	for _, dir := range c.path {
		if found, err := exec.LookPath(filepath.Join(dir, program)); err == nil {
			return found, nil
		}
	}
	return "", fmt.Errorf("%s is not on PATH, leaving out relative entries and those that a sandbox may write; "+
		"give the program's path, and each argument as an entry of its own", strings.Fields(program + " ?")[0])
}

// named lists the files that the command may run. Any argument could be a
// script, and so could a word of one, as after sh -c.
func (c command) named(host *hostfs.Reader) []string {
	var files []string
	words := slices.Concat(c.args, host.Interpreter(c.args[0]))
	for _, arg := range c.args[1:] {
		words = append(words, strings.FieldsFunc(arg, func(r rune) bool { return strings.ContainsRune(" \t\n=;|&<>()'\"`", r) })...)
	}
	for i, word := range words {
		file := word
		if !filepath.IsAbs(file) {
			file = filepath.Join(c.dir, file)
		}
		// A script that is missing now is one that a sandbox must not supply.
		info, err := os.Stat(file)
		if host.OK(err) && info.Mode().IsRegular() || errors.Is(err, os.ErrNotExist) && i < len(c.args) && filepath.IsAbs(word) {
			files = append(files, file)
		}
	}
	slices.Sort(files)
	return slices.Compact(files)
}

var errOvertime = errors.New("time is up")

func (c command) run(ctx context.Context) ([]byte, error) {
	if c.err != nil {
		return nil, c.err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeLimit, errOvertime)
	defer cancel()
	out := &bounded{overflow: cancel}
	cmd := exec.CommandContext(ctx, c.args[0], c.args[1:]...)
	cmd.Dir, cmd.Stdout = c.dir, out
	cmd.Env = append(cmd.Environ(), "PATH="+strings.Join(c.path, string(filepath.ListSeparator)))
	ownSession(cmd)
	// An agent that the command leaves running may hold its output open.
	cmd.WaitDelay = time.Second

	switch err := cmd.Run(); {
	case err == nil, errors.Is(err, exec.ErrWaitDelay), out.held.Len() > longest:
		return out.held.Bytes(), nil
	case errors.Is(context.Cause(ctx), errOvertime):
		return nil, fmt.Errorf("%s gave no value in %v; it has no terminal, so sign in or unlock it before starting Mitten", c.args[0], timeLimit)
	case ctx.Err() != nil:
		return nil, ctx.Err()
	default:
		return nil, fmt.Errorf("%s failed: %w; run it yourself in %s to see why, since its messages could hold the value", c.args[0], err, c.dir)
	}
}

// bounded collects output until there is too much for a value.
type bounded struct {
	held     bytes.Buffer
	overflow func()
}

func (b *bounded) Write(p []byte) (int, error) {
	b.held.Write(p)
	if b.held.Len() > longest {
		b.overflow()
		return 0, io.ErrShortWrite
	}
	return len(p), nil
}
