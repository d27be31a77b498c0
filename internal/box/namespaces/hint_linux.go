//go:build amd64 || arm64

package namespaces

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/pid1"
)

// StartError words a step that failed on this host, with the fix.
func StartError(cause error) error {
	err := hostfs.Explain(fmt.Errorf("%w: %w", backend.ErrStart, cause))
	if _, known := hint.Split(err); known != "" {
		return err
	}
	if strings.Contains(cause.Error(), "Landlock") {
		return hint.With(err, "%s", pid1.LandlockFix)
	}
	if strings.Contains(cause.Error(), pid1.StepListen) && errors.Is(cause, unix.EBUSY) {
		return hint.With(err, backend.Intercepted)
	}
	fix := namespaceFix(cause, os.Geteuid() == 0, backend.Sysctl)
	if hostfs.InPod() {
		fix = podFix(cause)
	}
	if _, err := pid1.LandlockABI(); err == nil {
		fix += "; or do without namespaces, and some of their promises: --isolation landlock"
	}
	return hint.With(err, "%s", fix)
}

func wasRefused(err error) bool { return errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) }

// podFix is namespaceFix for a pod, whose owner cannot change its node.
func podFix(cause error) string {
	const unmask = "hostUsers: false in the pod, and procMount: Unmasked in the container's securityContext"
	switch {
	case strings.Contains(cause.Error(), "make namespaces: fork") && (errors.Is(cause, unix.ENOSPC) || errors.Is(cause, unix.EINVAL)):
		return "this node allows no more user namespaces, or none: choose another with the pod's nodeSelector"
	case wasRefused(cause) && strings.Contains(cause.Error(), "mount /proc"):
		return "a container that masks parts of /proc allows no fresh one: set " + unmask
	case wasRefused(cause) || errors.Is(cause, unix.ENOSYS):
		return "this pod may make no namespaces or mounts: set " + unmask +
			", with a seccompProfile that allows them and appArmorProfile Unconfined, as the chart's default profile does"
	default:
		return "`mitten doctor` shows what this pod lacks"
	}
}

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
