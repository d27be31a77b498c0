package mcp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/tool"
)

// spawn starts a server's program in its sandbox. ctx bounds the start, and life the program.
func (k *serverRunner) spawn(life, ctx context.Context, l *link) (sdk.Transport, error) {
	if k.program.image == "" && k.program.cwd != "" && !exists(k.program.cwd) {
		return nil, fmt.Errorf("the folder %s does not exist: correct %s", k.program.cwd, k.key("cwd"))
	}
	confinement := k.confinement
	confinement.ImageID = k.launch.image.ID
	sb, err := k.scope.BoxFor(ctx, confinement)
	if err != nil {
		return nil, withHint(err)
	}
	secrets, _ := k.scope.Resolve(ctx) // BoxFor has fetched them
	stdin, toServer := io.Pipe()
	fromServer, stdout := io.Pipe()
	l.diagnostics.box = sb
	// Closing the sandbox ends the server's children too.
	l.stop = sync.OnceFunc(func() {
		stdin.Close()
		fromServer.Close()
		_ = sb.Close()
	})
	process, err := sb.Spawn(life, box.Command{
		Args: k.launch.args, Dir: k.startDir(sb), Env: k.environment(withPlaceholders(k.entry.Env, secrets)),
		Stdin: stdin, Stdout: stdout, Stderr: &l.diagnostics, Denied: l.diagnostics.denied, LongRunning: true,
	})
	if err != nil {
		l.stop()
		return nil, k.startError(err)
	}
	l.diagnostics.process = process
	go func() {
		exit, err := process.Wait()
		for _, d := range exit.Denials {
			l.diagnostics.denied(d)
		}
		if exit.Limit != nil {
			err = fmt.Errorf("%s (%s)", exit.Limit.Message, grant.OwnHint(k.key(""), exit.Limit.Hint))
		} else if err == nil {
			err = fmt.Errorf("its program exited with code %d", exit.Code)
		}
		l.finish(err)
		stdout.Close()
		stdin.Close()
	}()
	return newPipes(l, fromServer, toServer, k.logStray()), nil
}

// startDir is cwd, or the workspace if the server can see it, or its home folder,
// where what it stores is kept.
func (k *serverRunner) startDir(sb *box.Box) string {
	granted := k.entry.Workspace == "read" || k.entry.Workspace == "write"
	if _, blocked := sb.Explain(k.confinement.Policy.Workspace, false); k.launch.dir == "" && blocked && !granted {
		return sb.HomeDir()
	}
	return k.launch.dir
}

// environment lays the entry's variables over Mitten's.
func (k *serverRunner) environment(own map[string]string) []string {
	var env []string
	if packages, python := k.entry.packages(); len(packages) > 0 && !python {
		// Left alone, npm retries a blocked registry for over a minute, and asks it about its own version.
		env = append(env, "npm_config_fetch_retry_mintimeout=500", "npm_config_fetch_retry_maxtimeout=2000", "npm_config_update_notifier=false")
	}
	if k.launch.dir == "" && slices.Contains(k.entry.Args, "-m") {
		env = append(env, "PYTHONSAFEPATH=1") // or a file in the workspace could stand in for the module
	}
	for _, name := range slices.Sorted(maps.Keys(own)) {
		env = append(env, name+"="+own[name])
	}
	return env
}

func (k *serverRunner) startError(err error) error {
	failure, ok := errors.AsType[*box.StartError](err)
	switch {
	case !ok:
		return err
	case k.program.image != "" && failure.Denial == nil:
		return fmt.Errorf("%w; %s and %s must lie in the image", err, k.key("command"), k.key("cwd"))
	case failure.Denial != nil && exists(failure.Denial.Target):
		return fmt.Errorf("%w; %s", err, k.explain(*failure.Denial))
	case failure.Code == 127 && strings.Contains(k.entry.Command, " "):
		return fmt.Errorf("%w; put the program alone in %s, and the rest under args", err, k.key("command"))
	}
	return fmt.Errorf("%w; install it, or give its whole path in %s", err, k.key("command"))
}

// logStray logs the first lines on stdout that are no messages as warnings, and the rest for debugging.
func (k *serverRunner) logStray() func(line []byte) {
	count := 0
	return func(line []byte) {
		log := k.scope.Logger.Debug
		if count++; count <= 3 {
			log = k.scope.Logger.Warn
		}
		log(fmt.Sprintf("MCP server %s printed a line that is no message: %s", k.name, display.Line(k.scope.Redactor().String(string(line)), 300)))
	}
}

// withHint keeps a coded error's hint in its text.
func withHint(err error) error {
	if coded, ok := errors.AsType[*tool.Error](err); ok && coded.Hint != "" {
		return fmt.Errorf("%w; %s", err, coded.Hint)
	}
	return err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
