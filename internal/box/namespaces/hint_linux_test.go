//go:build amd64 || arm64

package namespaces

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/display/hint"
)

func TestEachFailureOfNamespacesHasItsFix(t *testing.T) {
	const ubuntu, debian, making = "kernel/apparmor_restrict_unprivileged_userns=1", "kernel/unprivileged_userns_clone=0", "make namespaces: fork"
	for _, c := range []struct {
		step    string
		errno   unix.Errno
		setting string
		root    bool
		want    string
	}{
		{making, unix.ENOSPC, "", false, "sysctl user.max_user_namespaces="},
		{making, unix.EPERM, debian, false, "sysctl kernel.unprivileged_userns_clone=1"},
		{making, unix.EACCES, ubuntu, false, "doctor --apparmor"},
		{"map the user", unix.EPERM, ubuntu, false, "doctor --apparmor"},
		{"bring up the network", unix.EPERM, ubuntu, false, "doctor --apparmor"},
		{"build the root: make mounts private", unix.EACCES, ubuntu, false, "doctor --apparmor"},
		{making, unix.EPERM, ubuntu, false, "seccomp=unconfined"}, // a container on an Ubuntu host
		{"build the root: make mounts private", unix.EACCES, ubuntu, true, "apparmor=unconfined"},
		{"build the root: mount /proc", unix.EPERM, "", true, "never shows the host's"},
		{"build the root: mount /data", unix.EIO, ubuntu, false, "mitten doctor`"},
	} {
		sysctl := func(name string) string { return strings.TrimPrefix(c.setting, name+"=") }
		if got := namespaceFix(fmt.Errorf("%s: %w", c.step, c.errno), c.root, sysctl); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestInAPodTheFixIsItsFields(t *testing.T) {
	for cause, want := range map[error]string{
		fmt.Errorf("make namespaces: fork: %w", unix.EPERM):       "seccompProfile",
		fmt.Errorf("make namespaces: fork: %w", unix.ENOSPC):      "nodeSelector",
		fmt.Errorf("build the root: mount /proc: %w", unix.EPERM): "hostUsers: false in the pod, and procMount: Unmasked",
	} {
		for service, inPod := range map[string]bool{"": false, "192.0.2.1": true} {
			t.Setenv("KUBERNETES_SERVICE_HOST", service)
			_, fix := hint.Split(StartError(cause))
			if forHost := strings.Contains(fix, "sysctl") || strings.Contains(fix, "docker"); forHost == inPod || strings.Contains(fix, want) != inPod {
				t.Errorf("%v, in a pod %v: got %q", cause, inPod, fix)
			}
		}
	}
}

func TestAppArmorProfileNamesOneProgram(t *testing.T) {
	if got := AppArmorProfile("/opt/my \"tools\"/*/mitten"); !strings.Contains(got, `"/opt/my \x22tools\x22/\x2a/mitten"`) {
		t.Errorf("got %s", got)
	}
}
