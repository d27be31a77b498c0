// Package box is the host's side of a sandbox. It starts PID 1, asks it
// for commands and file operations, and trusts nothing that it sends back.
package box

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/mitten/mitten/internal/box/backlog"
	"github.com/mitten/mitten/internal/box/gvisor"
	"github.com/mitten/mitten/internal/gateway"
)

// Options are the parts of a sandbox that are not policy.
type Options struct {
	// Isolation is one of [Kinds]. Empty means Namespaces.
	Isolation string
	// GVisor is the runtime for that kind.
	GVisor gvisor.Runtime
	// MaxABI has the Landlock kind use no more than an older kernel offers. Tests set it.
	MaxABI int
	// State is Mitten's state folder. It keeps the home folder and the record
	// of hidden files between sandboxes, and is itself hidden. Without one,
	// both last as long as the sandbox.
	State string
	// Protected lists host paths that stay read-only inside any grant.
	Protected []string
	// Config is the config file, if there is one. The Landlock kind hides it.
	Config string
	// Output is a host folder shown read-only at OutputDir.
	Output string
	// Secrets appear inside as placeholders, which the gateway makes real.
	Secrets []gateway.Secret
	// Withheld are secrets that it may not use. No variable that holds one is passed on.
	Withheld []gateway.Secret
	// Name gives it a home folder apart from other sandboxes with the same policy.
	Name string
	// Program identifies the one program, chosen by the user, that it runs. Its
	// home folder then outlasts the user's changes to its policy.
	Program string
	// Owner keeps its home folder, in [Homes], and its published ports from the sandboxes of other owners.
	Owner string
}

// Homes returns the folder that holds the home folders of an owner.
func Homes(state, owner string) string { return filepath.Join(state, "homes", owner) }

// The kinds of isolation.
const (
	Namespaces = "namespaces"
	GVisor     = "gvisor"
	Landlock   = "landlock"
)

// Kinds lists every kind of isolation.
var Kinds = []string{Namespaces, GVisor, Landlock}

// OutputDir is where Options.Output appears in a sandbox.
const OutputDir = "/.mitten/output"

// OutputAt is where this sandbox sees Output. Without mounts, that is its own place.
func (o Options) OutputAt() string {
	if o.Isolation == Landlock {
		return o.Output
	}
	return OutputDir
}

// Command is one program to start.
type Command struct {
	// Args[0] is looked up on the command's own PATH, inside the sandbox.
	Args []string
	// Dir starts at the workspace when it is relative.
	Dir string
	// Env holds NAME=value entries that add to the policy's environment.
	Env []string
	// A nil stream is /dev/null. Nothing is written to Stdout or Stderr once
	// Wait has returned, and Wait does not wait for Stdin to end.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Terminal, when set, puts the streams that it names on a private terminal.
	Terminal *Terminal
	// Timeout is the wall time allowed. Zero means no limit, whatever the policy says.
	Timeout time.Duration
	// Lasting is for a server or an interpreter. The limit on CPU time binds each
	// [Process.Call] and not its life, and the end of its context kills it at once.
	Lasting bool
	// Background is Lasting with its output in [Process.Backlog]. What it starts stays its own, and never counts as stray.
	Background bool
	// Denied, when set, hears of refused connections as they happen, except
	// those to localhost, which may yet be taken back. It must not block.
	Denied func(Denial)
}

// Terminal asks for a terminal of the sandbox's own.
type Terminal struct {
	Rows, Cols            uint16
	Stdin, Stdout, Stderr bool
	// Attach is given the terminal's master side before Spawn returns, and must close it.
	Attach func(master *os.File)
}

// Exit is how a command ended.
type Exit struct {
	// Code is the exit status, or 128+N after signal N.
	Code int
	// Limit is set when a limit ended the command, or made it fail.
	Limit *Limit
	// Denials are what the policy refused while it ran.
	Denials []Denial
	// Notes say how it ran otherwise than it would have outside.
	Notes []string
	// Left lists the processes that it started and that still run.
	Left []Stray
}

// Limit is a limit that a command reached.
type Limit struct {
	// Name is the policy's key: timeout, memory, processes, cpu_time,
	// open_files, file_size or tmp.
	Name    string
	Message string
	Hint    string
}

// Denial is one thing that the policy refused.
type Denial struct {
	// Kind is read, write, exec, hidden, protected, spawn or network.
	Kind   string `json:"kind"`
	Target string `json:"target"`
	// Hint says why, and names the setting that would allow it.
	Hint string `json:"hint"`
	// Shared says that another command may have been the one refused.
	Shared bool `json:"shared,omitempty"`
}

// Stray is a process that outlived the command that started it.
type Stray struct {
	// PID is its number inside the sandbox.
	PID     int
	Command string
	// Output holds what has come through its command's streams since that ended. It may be nil.
	Output *backlog.Log

	started, mark uint64
}

// Is reports whether two strays of one sandbox are the same process.
func (s Stray) Is(other Stray) bool { return s.PID == other.PID && s.started == other.started }

// StartError says that a command's program could not be started.
type StartError struct {
	// Code is 127 for a missing program and 126 for one that cannot run, as
	// in a shell. It is 0 when the fault lies with Command.Dir.
	Code    int
	Message string
	// Denial is set when the policy is the cause.
	Denial *Denial
}

func (e *StartError) Error() string { return e.Message }

// ErrGone is wrapped by errors from a sandbox that was closed or whose PID 1 died.
var ErrGone = errors.New("the sandbox has ended")

// Check is one line of a report on what this host enforces.
type Check struct {
	Name string `json:"name"`
	// Status is ok, weaker (enforced by a lesser means) or failed.
	Status string `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}
