package mitten

import (
	"context"
	"encoding/json"
	"io"
	"syscall"
	"time"

	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/tool"
)

// Command is a program for [Session.Exec] to run.
type Command struct {
	// Args is the program and its arguments. No shell reads them.
	Args []string
	// Dir starts at the workspace when it is relative.
	Dir string
	// Env adds to the session's variables.
	Env map[string]string
	// User is a user of the session's image.
	User string
	// Timeout is by default the policy's, whose MaxTimeout bounds it.
	Timeout time.Duration
	// Input is up to 4 MiB of standard input, which rules, guardrails and approvers see.
	Input []byte
	// Stdin follows Input, and has any size. Nothing can judge it, so a call asks for approval where that matters.
	Stdin io.Reader
	// The program waits for a slow writer. A secret's value is redacted in both.
	Stdout, Stderr io.Writer
	// Started, when set, is given a function that signals the program's process group. It must not block.
	Started func(signal func(syscall.Signal) error)
}

// Exit is the result of [Session.Exec]. A program that exits with another code than 0 is OK.
type Exit struct {
	tool.Result
	// Code is the exit status, 128+N after signal N, or -1 if there is none.
	Code int
	// Limit is the policy's key for a limit that the program reached, such as timeout or memory.
	Limit string
}

// Exec runs a program, as one call that is recorded as system:exec and judged as system:shell would be.
// Its error is [tool.NotFound] for a missing program, [tool.Timeout], or [tool.LimitExceeded] for another limit.
func (s *Session) Exec(ctx context.Context, c Command, options ...CallOption) Exit {
	result := s.inner.Exec(ctx, session.Command(c), session.CallOptions(apply(options)))
	out, _ := decode[session.Exited](result)
	if out.ExitCode == nil {
		out.ExitCode = new(-1)
	}
	return Exit{result, *out.ExitCode, out.Limit}
}

// FileInfo describes a file: its Name, its Kind (file, folder, link or other), its Size,
// the permission bits of its Mode, when it was Modified, and the target of a Link.
type FileInfo = session.FileInfo

// Stat describes a file, or a link itself, under the rules of fs:list_dir. The error of this and the other
// file methods is a [*tool.Error] that wraps a [syscall.Errno], so errors.Is finds fs.ErrNotExist in it.
func (s *Session) Stat(ctx context.Context, path string, options ...CallOption) (FileInfo, error) {
	return decode[FileInfo](s.inner.Stat(ctx, path, session.CallOptions(apply(options))))
}

// List describes all that lies directly in a folder, by name, under the rules of fs:list_dir.
func (s *Session) List(ctx context.Context, path string, options ...CallOption) ([]FileInfo, error) {
	out, err := decode[session.Listing](s.inner.List(ctx, path, session.CallOptions(apply(options))))
	return out.Entries, err
}

// Mkdir makes a folder and those above it, under the rules of fs:write_file. It may exist already.
func (s *Session) Mkdir(ctx context.Context, path string, options ...CallOption) error {
	return s.inner.Mkdir(ctx, path, session.CallOptions(apply(options))).Err()
}

// Move renames a file, a link or a folder, under the rules of fs:write_file and fs:delete.
func (s *Session) Move(ctx context.Context, from, to string, options ...CallOption) error {
	return s.inner.Move(ctx, from, to, session.CallOptions(apply(options))).Err()
}

// Remove is a call of fs:delete, and needs approval as that does.
func (s *Session) Remove(ctx context.Context, path string, recursive bool, options ...CallOption) error {
	args, _ := json.Marshal(map[string]any{"path": path, "recursive": recursive}) // plain data always encodes
	return s.Call(ctx, "fs:delete", args, options...).Err()
}

func decode[T any](r tool.Result) (out T, err error) {
	if r.Output != nil {
		err = json.Unmarshal(r.Output, &out)
	}
	if !r.OK {
		err = r.Error
	}
	return out, err
}
