//go:build amd64 || arm64

package box

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	landlock "github.com/landlock-lsm/go-landlock/landlock/syscall"

	"github.com/mitten/mitten/policy"
)

// Probe builds a real sandbox under p, and reports what this host enforces.
// Nothing less would do: on some hosts the first steps succeed and later ones fail.
func Probe(ctx context.Context, p policy.Policy, o Options) []Check {
	if p.Limits.CPUs == 0 {
		p.Limits.CPUs = 1 // to learn how it would be enforced
	}
	b, err := Start(ctx, p, o)
	if err != nil {
		return []Check{failedCheck(err)}
	}
	defer b.Close()
	if b.guest != nil {
		return b.withRootCheck(b.guest.checks(ctx, p))
	}
	if b.landlocked != nil {
		return b.landlockChecks(ctx, p, o)
	}

	abi, _ := landlock.LandlockGetABIVersion() // the sandbox is under it already
	checks := []Check{
		{Name: "namespaces", Status: "ok", Detail: "user, mount, PID, network, IPC, UTS and cgroup, with a read-only root"},
		{Name: "privileges", Status: "ok", Detail: "no capabilities, and no new privileges"},
		{Name: "landlock", Status: "ok", Detail: fmt.Sprintf("ABI %d", abi)},
		{Name: "seccomp", Status: "ok", Detail: "an allowlist of system calls"},
		b.checkCommand(ctx),
		b.limitCheck("memory", b.group.Memory, p.Limits.Memory > 0, "a watchdog, which a burst can overshoot"),
		b.limitCheck("processes", b.group.Processes, p.Limits.Processes > 0, "an rlimit and a watchdog"),
		b.limitCheck("cpus", b.group.CPUs, true, "a watchdog that pauses processes"),
		{Name: "other limits", Status: "ok", Detail: "wall and CPU time by a watchdog; open files and file size by rlimits; /tmp by its tmpfs"},
	}
	return b.withRootCheck(checks)
}

func (b *Box) withRootCheck(checks []Check) []Check {
	switch {
	case b.whyNoStranger != nil:
		checks = append(checks, Check{
			Name: "root", Status: "weaker", Fix: "run Mitten as an ordinary user",
			Detail: fmt.Sprintf("commands run as root without capabilities, and each start searches the system for root's files to hide (%v)", b.whyNoStranger),
		})
	case os.Geteuid() == 0:
		checks = append(checks, Check{Name: "root", Status: "ok", Detail: "commands run as an unprivileged user of the host, through idmapped mounts"})
	}
	return checks
}

func failedCheck(err error) Check {
	check := Check{Name: "sandbox", Status: "failed"}
	check.Detail, check.Fix, _ = strings.Cut(err.Error(), "\n  hint: ")
	if setup := (*setupError)(nil); errors.As(err, &setup) {
		check.Detail = setup.cause.Error()
	}
	return check
}

func (b *Box) checkCommand(ctx context.Context) Check {
	check := Check{Name: "command", Status: "failed", Fix: "check that the policy lets the system's programs be read and started"}
	var stderr strings.Builder
	process, err := b.Spawn(ctx, Command{Args: []string{"true"}, Stderr: &stderr, Timeout: 10 * time.Second})
	var exit Exit
	if err == nil {
		exit, err = process.Wait()
	}
	switch {
	case err != nil:
		check.Detail = err.Error()
	case exit.Code != 0:
		check.Detail = fmt.Sprintf("`true` exited with %d: %s", exit.Code, printable(stderr.String(), 200))
	default:
		check = Check{Name: "command", Status: "ok", Detail: "`true` ran inside"}
	}
	return check
}

func (b *Box) limitCheck(name, cgroup string, set bool, fallback string) Check {
	switch {
	case !set:
		return Check{Name: name, Status: "ok", Detail: "the policy sets no limit"}
	case cgroup != "":
		return Check{Name: name, Status: "ok", Detail: b.group.Origin(cgroup)}
	default:
		lack := b.group.Lack()
		return Check{Name: name, Status: "weaker", Detail: fallback + "; " + lack.Why, Fix: lack.Fix}
	}
}
