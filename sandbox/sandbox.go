// Package sandbox runs commands under a policy, confined by the Linux kernel.
// It needs no root and no daemon, and is shaped like os/exec:
//
//	box, err := sandbox.Start(ctx, policy.ForTools(dir))
//	if err != nil { … }
//	defer box.Close()
//	out, err := box.Command(ctx, "python3", "report.py").Output()
//
// A sandbox is long-lived, so a command in it costs about one fork and exec.
// Its commands share /tmp, the home folder and the loopback network. All of
// them end when it is closed, or when this program ends in any way.
//
// The import is all the set-up there is. A sandbox's first process is this
// program, started again with an empty environment and taken over before main.
// Initialisers of other packages may run in it before that, so they should have
// no effects and need no variables.
//
// Off Linux the package compiles, and [Start] returns an error.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/volume"
	"github.com/mitten/mitten/internal/secrets"
	"github.com/mitten/mitten/internal/secrets/redact"
	"github.com/mitten/mitten/policy"
)

// Sandbox is a running sandbox. It is safe for concurrent use.
type Sandbox struct {
	box       *box.Box
	dropImage func() error
	timeout   time.Duration
	notices   []string
	redactor  *redact.Redactor
}

// Option changes how a sandbox is started.
type Option func(*options)

type options struct {
	box.Options
	secrets []secrets.Source
	image   *Image
	err     error
}

// WithState names a folder in which the private home folder, and so the
// caches of toolchains, last from one sandbox to the next. It also remembers
// which .env files were hidden. The folder itself is hidden from the sandbox.
func WithState(dir string) Option {
	return func(o *options) { o.State = dir }
}

// WithIsolation chooses the kind of sandbox: "namespaces", which is the
// default, "gvisor", "microvm" or "landlock". No kind ever stands in for another.
func WithIsolation(kind string) Option {
	return func(o *options) { o.Isolation = kind }
}

// WithGVisor chooses gVisor, with the runsc at an absolute path and any flags
// for it. An empty path means /usr/local/bin/runsc, or else /usr/bin/runsc.
func WithGVisor(path string, flags ...string) Option {
	return func(o *options) { o.Isolation, o.GVisor.Path, o.GVisor.Flags = "gvisor", path, flags }
}

// MicroVM names the parts of a microVM by absolute paths. An empty one means the distribution's usual place.
type MicroVM struct {
	// Kernel is a vmlinuz, whose modules lie as its package has them. The default is the newest that is installed.
	Kernel    string
	QEMU      string
	Virtiofsd string
	// Accel is "kvm", which is the default, or "tcg", which emulates and is no security boundary.
	Accel string
}

// WithMicroVM chooses a virtual machine, with a kernel of its own. The program must be built with CGO_ENABLED=0.
// The files that it boots from are kept in the folder of [WithState], or else made at each start.
func WithMicroVM(m MicroVM) Option {
	return func(o *options) {
		o.Isolation, o.MicroVM = "microvm", box.MicroVM{Kernel: m.Kernel, QEMU: m.QEMU, Virtiofsd: m.Virtiofsd, Accel: m.Accel}
	}
}

// Image is an image in a state folder, as package mitten's PullImage returns it. Its fields are Mitten's own.
// A program that is to link no puller can read one from JSON.
type Image = layer.Base

// WithImage gives the sandbox a writable copy of an image in place of the host's system, in which commands are root.
// The copy goes when the sandbox is closed. The image must lie in the folder of [WithState].
func WithImage(image Image) Option {
	return func(o *options) { o.image = &image }
}

// WithProtected keeps paths read-only, even inside a writable grant.
func WithProtected(paths ...string) Option {
	return func(o *options) { o.Protected = append(o.Protected, paths...) }
}

// WithRefusedWrites refuses every change to the paths that match an absolute glob, which may have ** and {a,b}, but for those in except.
func WithRefusedWrites(glob, reason string, except ...string) Option {
	return func(o *options) {
		if !filepath.IsAbs(glob) || !doublestar.ValidatePattern(glob) {
			o.err = errors.Join(o.err, fmt.Errorf("sandbox: %q is not an absolute glob", glob))
		}
		o.Refused = append(o.Refused, protect.Glob{Pattern: glob, Except: except, Refusal: protect.Refusal{Kind: protect.Ruled, Why: reason}})
	}
}

// WithHistory keeps what each command replaces in the folder of [WithState], for mitten diff and mitten undo.
// The oldest entries go beyond maxSize bytes or maxAge. Zero means 10 GiB, or 14 days.
func WithHistory(maxSize int64, maxAge time.Duration) Option {
	return func(o *options) {
		o.History = &history.Store{MaxSize: cmp.Or(maxSize, history.DefaultMaxSize), MaxAge: cmp.Or(maxAge, history.DefaultMaxAge)}
	}
}

// WithConfigFile names the file that your program reads its settings from. The kind
// "landlock" hides it, since its commands could otherwise read what lies outside the workspace.
func WithConfigFile(path string) Option {
	return func(o *options) { o.Config = path }
}

// WithSecret lets commands use a token that they cannot read. They see a
// placeholder in the variable name, and the value takes its place in the
// headers of requests to hosts, which the policy must allow too. Replies are
// redacted on their way in. A command's output is passed on as it is.
func WithSecret(name, value string, hosts ...string) Option {
	source, err := secrets.Given(name, value, hosts)
	return func(o *options) { o.secrets, o.err = secrets.Add(o.secrets, source), errors.Join(o.err, err) }
}

// Start builds a sandbox. It fails if this host cannot enforce the policy.
// ctx bounds the start alone.
func Start(ctx context.Context, p policy.Policy, opts ...Option) (*Sandbox, error) {
	var o options
	for _, apply := range opts {
		apply(&o)
	}
	if o.err != nil {
		return nil, o.err
	}
	if o.History != nil {
		state, err := filepath.Abs(o.State)
		if err != nil || o.State == "" {
			return nil, errors.Join(err, errors.New("sandbox: WithHistory needs WithState"))
		}
		o.History.State = hostfs.Real(state)
	}
	set := secrets.New(o.secrets, p, nil)
	p, warnings := set.Confine(p)
	var err error
	if o.Secrets, err = set.Resolve(ctx); err != nil {
		return nil, err
	}
	if o.image != nil {
		if o.State == "" || o.image.ImageID == "" {
			return nil, errors.New("sandbox: WithImage needs WithState, and an image that was pulled into that folder")
		}
		volume.Sweep(o.State)
		if o.Volume, err = volume.Open(volume.Options{State: o.State, Base: o.image}); err != nil {
			return nil, hint.SpellOut(err)
		}
	}
	s := &Sandbox{timeout: p.Timeout, redactor: set.Redactor()}
	s.dropImage = sync.OnceValue(func() error {
		if o.Volume == nil {
			return nil
		}
		return o.Volume.Close()
	})
	if s.box, err = box.Start(ctx, p, o.Options); err != nil {
		return nil, cmp.Or(hint.SpellOut(err), s.dropImage())
	}
	for _, warning := range warnings {
		s.notices = append(s.notices, warning.String())
	}
	return s, nil
}

// Notices lists what was left out of the sandbox and why, such as a grant that
// leads through a link in the workspace.
func (s *Sandbox) Notices() []string { return slices.Concat(s.notices, s.box.Notices()) }

// Dial connects to a TCP port on the sandbox's loopback.
func (s *Sandbox) Dial(ctx context.Context, port int) (net.Conn, error) {
	if err := s.box.CheckPorts(); err != nil {
		return nil, err
	}
	return s.box.DialInside(ctx, port)
}

// Publish opens such a port on the host's loopback, where every local user can reach it, and
// returns its address. hostPort 0 takes any free one. It closes with stop, or with the sandbox.
func (s *Sandbox) Publish(port, hostPort int) (address string, stop func(), err error) {
	return s.box.Publish(port, hostPort)
}

// DenialsIn finds refused files by their names in output that [Cmd.Denials] cannot see, such as a terminal's.
func (s *Sandbox) DenialsIn(output string) []Denial { return denials(s.box.DenialsIn(output)) }

// Close ends every process in the sandbox, and returns when they are gone.
func (s *Sandbox) Close() error { return errors.Join(s.box.Close(), s.dropImage()) }

// ErrClosed is wrapped by errors from a sandbox that was closed, or that died.
var ErrClosed = box.ErrGone
