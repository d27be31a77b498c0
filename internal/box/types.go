// Package box is a running sandbox, of whatever kind. It asks PID 1 for commands and file
// operations, keeps guards and limits in force, and trusts nothing that comes back.
//
// All that differs between kinds of isolation lies behind the interfaces in package backend.
package box

import (
	"io"
	"os"
	"syscall"
	"time"

	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/box/backlog"
	"github.com/mitten/mitten/internal/box/gvisor"
	"github.com/mitten/mitten/internal/box/launch"
	"github.com/mitten/mitten/internal/box/microvm"
	"github.com/mitten/mitten/internal/box/microvm/boot"
	"github.com/mitten/mitten/internal/box/namespaces"
	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/image/volume"
)

// Options are the parts of a sandbox that are not policy.
type Options struct {
	// Isolation names one of [Kinds]. Empty means the first.
	Isolation string
	// GVisor is the runtime for that kind.
	GVisor GVisor
	// MicroVM names the parts for that kind.
	MicroVM MicroVM
	// Pool, unless nil, may spare a sandbox of that kind its boot.
	Pool *Pool
	// MaxABI has the Landlock kind use no more than an older kernel offers. Tests set it.
	MaxABI int
	// State is Mitten's state folder. It keeps the home folder and the record
	// of hidden files between sandboxes, and is itself hidden. Without one,
	// both last as long as the sandbox.
	State string
	// Protected lists host paths that stay read-only inside any grant.
	Protected []string
	// Refused lists further changes that are refused, by pattern.
	Refused []protect.Glob
	// History keeps what its changes replace, unless it is nil. Author is behind those that no call is.
	History *history.Store
	// Place is the workspace under which history files them. Empty means the policy's.
	Place  history.Workspace
	Author history.Author
	// Config is the config file, if there is one. The Landlock kind hides it.
	Config string
	// Output is a host folder shown read-only at OutputDir.
	Output string
	// Secrets appear inside as placeholders, which the gateway makes real.
	Secrets []gateway.Secret
	// Withheld are secrets that it may not use. No variable that holds one is passed on.
	Withheld []gateway.Secret
	// Opened adds to the policy's network while it runs. A sandbox with a Name ignores it.
	Opened *gateway.Opened
	// Name gives it a home folder apart from other sandboxes with the same policy.
	Name string
	// Program identifies the one program, chosen by the user, that it runs. Its
	// home folder then outlasts the user's changes to its policy.
	Program string
	// Volume, unless nil, is its root if that has an image, and else holds its home folder.
	Volume *volume.Volume
	// Workspace, unless nil, holds its workspace, for which the policy names the stand-in.
	Workspace *volume.Volume
	// Workdir, if set, is where it sees its workspace.
	Workdir string
	// Env holds NAME=value entries that add to the policy's environment.
	Env []string
	// Spare, unless nil, shortens the start of a sandbox on a Volume. Those come in hundreds.
	Spare *Spare
	// WorkspaceID keys its home folder and its record of hidden files. Empty means the workspace's own path.
	WorkspaceID string
	// Owner keeps its home folder, in [Homes], and its published ports from the sandboxes of other owners.
	Owner string
}

// Spare keeps a first process booted. Its owner closes it.
type Spare = launch.Spare

// GVisor is where that kind's runtime lies, and its flags.
type GVisor = gvisor.Runtime

// MicroVM is where that kind's parts lie, and its accelerator.
type MicroVM = boot.Settings

// Pool keeps microVMs booted.
type Pool = microvm.Pool

// PruneBootFiles removes the kernels and initramfs files that no microVM is using, and returns their size.
func PruneBootFiles(state string, dryRun bool) (int64, error) { return boot.Prune(state, dryRun) }

// AppArmorProfile returns one that lets a program make user namespaces.
func AppArmorProfile(program string) string { return namespaces.AppArmorProfile(program) }

// OutputDir is where Options.Output appears in a sandbox.
const OutputDir = "/.mitten/output"

// OutputAt is where this sandbox sees Output. Without mounts, that is its own place.
func (o Options) OutputAt() string {
	if !KindOf(o.Isolation).Mounts {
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
	// User is one of an image's, as USER or USER:GROUP, by name or number. Empty means the sandbox's own.
	User string
	// A nil stream is /dev/null. Nothing is written to Stdout or Stderr once
	// Wait has returned, and Wait does not wait for Stdin to end.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Terminal, when set, puts the streams that it names on a private terminal.
	Terminal *Terminal
	// Timeout is the wall time allowed. Zero means no limit, whatever the policy says.
	Timeout time.Duration
	// LongRunning is for a server or an interpreter. The limit on CPU time binds each
	// [Process.Call] and not its life, and the end of its context kills it at once.
	LongRunning bool
	// Background is LongRunning with its output in [Process.Backlog]. What it starts stays its own, and never counts as stray.
	Background bool
	// Trace, when set, gets the exit code and the connections.
	Trace *trace.Call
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

// Denial and Check come from a backend.
type (
	Denial = backend.Denial
	Check  = backend.Check
)

// ErrGone is wrapped by errors from a sandbox that was closed or whose PID 1 died.
var ErrGone = wire.ErrGone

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
	// in a shell. It is 0 when the fault lies with Command.Dir or Command.User.
	Code    int
	Message string
	// Errno is why the program itself could not be executed.
	Errno syscall.Errno
	// Denial is set when the policy is the cause.
	Denial *Denial
}

func (e *StartError) Error() string { return e.Message }
