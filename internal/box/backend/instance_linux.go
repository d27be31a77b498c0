//go:build amd64 || arm64

package backend

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/launch"
	"github.com/mitten/mitten/internal/box/limits"
	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/internal/gateway/intercept"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/pid1/procs"
	"github.com/mitten/mitten/policy"
)

// A Backend is one kind of isolation.
type Backend interface {
	// Check says what it refuses in a policy, or narrows. It starts nothing.
	Check(policy.Policy) []Check
	// Probe lists where it is weaker than the default kind on this host, whatever the policy.
	Probe() []Check
	// Start builds a sandbox for a policy that Check does not refuse. ctx bounds the start alone.
	Start(context.Context, Spec) (Instance, error)
}

// Spec is what a sandbox is started from.
type Spec struct {
	Policy policy.Policy
	Plan   plan.Options
	// Gateway is its only way out, and Observer hears of each connection. The caller closes the gateway.
	Gateway  *gateway.Gateway
	Observer intercept.Observer
	// Writes is the broker's end of its socket to the supervisor. The caller closes it.
	Writes int
	// Spare, unless nil, is for a kind that can use one.
	Spare *launch.Spare
}

// An Instance is a running sandbox, with its guards up.
type Instance interface {
	// PID1 carries what is the same for every kind: file operations, signals and the end.
	PID1() *wire.Client
	Plan() *plan.Plan
	Guard() Guard
	Watchdog() *limits.Watchdog
	Processes() procs.View
	// Spawn sends a request to start a command, whose streams are the descriptors in m.
	// Call flush once the command has ended. It returns when the output so far is in them.
	Spawn(r *wire.Request, m *wire.Message) (reply *wire.Message, flush func(), err error)
	// Dial connects to a port on the sandbox's own loopback.
	Dial(ctx context.Context, port int) (net.Conn, error)
	// Report says how each promise is kept. run starts a command inside, and returns its stderr.
	Report(ctx context.Context, run func(args ...string) (stderr string, err error)) []Check
	// Wait returns when no process is left. Call it after [wire.Client.End], and then Close.
	Wait()
	Close()
}

// A Guard keeps a sandbox's hidden paths so. Restore, Watch and Close take turns.
type Guard interface {
	// Restore puts back what is missing. ran says that commands have run since the last time, and thorough that a call is about to start.
	Restore(ran, thorough bool) error
	// Watch has changed called when Restore may have work to do.
	Watch(changed func())
	// Close follows the end of all processes.
	Close()

	// Explain says whether the policy blocks reading, or writing, an absolute path. It opens nothing.
	Explain(file string, write bool) (Denial, bool)
	// Blame says whether the policy can be why an attempt on a file failed so.
	Blame(file string, errno unix.Errno) (Denial, bool)
	// Blanks lists the hidden files that read as empty.
	Blanks() []Denial
}

// ErrStart is wrapped by the error of a host that could not build a sandbox.
var ErrStart = errors.New("cannot start a sandbox")

// Sysctl returns a setting of the kernel, or "".
func Sysctl(name string) string {
	text, _ := os.ReadFile("/proc/sys/" + name)
	return strings.TrimSpace(string(text))
}

// CanReadCalls refuses a host on which the broker cannot read a caller's memory. most is the highest ptrace_scope that lets it.
func CanReadCalls(most int) error {
	if scope, _ := strconv.Atoi(Sysctl("kernel/yama/ptrace_scope")); scope > most {
		err := fmt.Errorf("%w: with kernel.yama.ptrace_scope at %d, Mitten may not read the system calls that it must check", ErrStart, scope)
		if hostfs.InPod() {
			return hint.With(err, "with the pod's nodeSelector, choose a node where it is at most %d", most)
		}
		return hint.With(err, "sudo sysctl kernel.yama.ptrace_scope=%d; from 3, only a restart lowers it", most)
	}
	return nil
}

// Intercepted is the fix for a host on which the broker can have no listener.
const Intercepted = "another sandbox or a container runtime already intercepts this process's system calls; run Mitten outside it"
