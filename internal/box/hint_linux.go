//go:build amd64 || arm64

package box

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/pid1"
)

// setupError is a host that could not build a sandbox.
type setupError struct{ cause error }

func (e *setupError) Error() string {
	return "cannot start a sandbox: " + e.cause.Error() + "\n  hint: " + e.fix()
}

func (e *setupError) Unwrap() error { return e.cause }

// hinted is a cause that knows its own fix.
type hinted struct {
	error
	fix string
}

func (h hinted) Unwrap() error { return h.error }

func sysctl(name string) string {
	text, _ := os.ReadFile("/proc/sys/" + name)
	return strings.TrimSpace(string(text))
}

func (e *setupError) fix() string {
	if known, ok := errors.AsType[hinted](e.cause); ok {
		return known.fix
	}
	if strings.Contains(e.cause.Error(), "Landlock") {
		return "Mitten needs Linux 5.19 or later, with landlock in its list of security modules (the lsm= boot option), " +
			"and a container's seccomp profile must allow Landlock's calls"
	}
	fix := namespaceFix(e.cause, os.Geteuid() == 0, sysctl)
	if _, err := pid1.LandlockABI(); err == nil {
		fix += "; or do without namespaces, and some of their promises: --isolation landlock"
	}
	return fix
}

func wasRefused(err error) bool { return errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) }

// namespaceFix says why namespaces failed, and gives the command that would let them work.
func namespaceFix(cause error, root bool, sysctl func(string) string) string {
	const (
		unmask   = "docker run --security-opt systempaths=unconfined"
		unfilter = "docker run --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
	)
	step := cause.Error()
	making := strings.Contains(step, "make namespaces: fork")
	switch {
	case making && errors.Is(cause, unix.ENOSPC):
		return "the host allows no more namespaces: sudo sysctl user.max_user_namespaces=15000"
	case making && errors.Is(cause, unix.EINVAL):
		return "this kernel was built without one of the namespaces"
	case making && wasRefused(cause) && sysctl("kernel/unprivileged_userns_clone") == "0" && !root:
		return "user namespaces are turned off: sudo sysctl kernel.unprivileged_userns_clone=1"
	case wasRefused(cause) && strings.Contains(step, "mount /proc"):
		return "a container that masks parts of /proc allows no fresh one, and Mitten never shows the host's: " + unmask
	// Under Ubuntu's rule a namespace can be made, and any later step may be the one that fails.
	case wasRefused(cause) && (!making || errors.Is(cause, unix.EACCES)) && !root && sysctl("kernel/apparmor_restrict_unprivileged_userns") == "1":
		return "AppArmor restricts user namespaces here: mitten doctor --apparmor | sudo tee /etc/apparmor.d/mitten | sudo apparmor_parser -r"
	case wasRefused(cause) || errors.Is(cause, unix.ENOSYS):
		return "namespaces or mounts are forbidden here, as is usual inside a container or another sandbox: " + unfilter
	default:
		return "`mitten doctor` shows what this host lacks"
	}
}
