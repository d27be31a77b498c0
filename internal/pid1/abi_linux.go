//go:build amd64 || arm64

package pid1

import (
	"errors"
	"fmt"

	landlock "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
)

// landlockRights is what each Landlock ABI added that Mitten uses. ABI 1 is of
// no use: it refuses every rename between folders. Namespaces need only the
// file rights. Without them, seccomp and the broker stand in for what a kernel lacks.
var landlockRights = []struct {
	abi                     int
	rights, network, scopes uint64
}{
	{abi: 2, rights: landlock.AccessFSRefer<<1 - 1},                             // Linux 5.19
	{abi: 3, rights: landlock.AccessFSTruncate},                                 // 6.2
	{abi: 4, network: landlock.AccessNetBindTCP | landlock.AccessNetConnectTCP}, // 6.7
	{abi: 5, rights: landlock.AccessFSIoctlDev},                                 // 6.10
	{abi: 6, scopes: landlock.ScopeAbstractUnixSocket | landlock.ScopeSignal},   // 6.12
	{abi: 9, rights: landlock.AccessFSResolveUnix},
}

// handledBy returns all that an ABI can refuse.
func handledBy(abi int) (all landlock.RulesetAttr) {
	for _, added := range landlockRights {
		if abi >= added.abi {
			all.HandledAccessFS |= added.rights
			all.HandledAccessNet |= added.network
			all.Scoped |= added.scopes
		}
	}
	return all
}

// LandlockABI returns this kernel's ABI, if that is of use.
func LandlockABI() (int, error) {
	abi, err := landlock.LandlockGetABIVersion()
	if err == nil && handledBy(abi).HandledAccessFS == 0 {
		err = fmt.Errorf("this kernel has ABI %d, and 2 is needed: %w", abi, unix.ENOSYS)
	}
	return abi, err
}

// ConfinesSockets reports whether an ABI can keep a process from the host's Unix sockets.
func ConfinesSockets(abi int) bool {
	return handledBy(abi).HandledAccessFS&landlock.AccessFSResolveUnix != 0
}

// ConfinesSignals reports whether an ABI can keep a process from signalling the host's.
func ConfinesSignals(abi int) bool { return handledBy(abi).Scoped&landlock.ScopeSignal != 0 }

// Ruleset returns a Landlock ruleset that refuses all that abi can, except what rules grant.
func Ruleset(abi int, rules []wire.Rule) (int, error) {
	handled := handledBy(abi)
	ruleset, err := landlock.LandlockCreateRuleset(&handled, 0)
	if err != nil {
		return -1, err
	}
	for _, rule := range rules {
		// A file that has gone, or turned into a link, is simply not granted.
		if err := addRule(ruleset, rule, handled.HandledAccessFS); err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ELOOP) {
			_ = unix.Close(ruleset)
			return -1, fmt.Errorf("%s: %w", rule.Path, err)
		}
	}
	return ruleset, nil
}

// GrantOpen adds the file that fd holds to a ruleset.
func GrantOpen(ruleset, abi, fd int, access wire.Access) error {
	return addOpen(ruleset, fd, access, handledBy(abi).HandledAccessFS)
}

// LandlockFix is the hint for a host where Landlock fails.
const LandlockFix = "Mitten needs Linux 5.19 or later, with landlock in its list of security modules (the lsm= boot option), " +
	"and a container's seccomp profile must allow Landlock's calls"
