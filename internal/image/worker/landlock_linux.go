//go:build amd64 || arm64

package worker

import (
	"errors"

	landlock "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/pid1"
)

func hasLandlock() bool {
	_, err := pid1.LandlockABI()
	return err == nil
}

// restrict keeps this thread, on which the job runs, to some folders.
func restrict(folders []Folder) error {
	const all = landlock.AccessFSRefer<<1 - 1 // of ABI 2
	ruleset, err := landlock.LandlockCreateRuleset(&landlock.RulesetAttr{HandledAccessFS: all}, 0)
	if err != nil {
		return err
	}
	defer unix.Close(ruleset)
	for _, folder := range folders {
		rule := landlock.PathBeneathAttr{AllowedAccess: landlock.AccessFSReadFile | landlock.AccessFSReadDir}
		if folder.Writable {
			rule.AllowedAccess = all &^ landlock.AccessFSExecute
		}
		if rule.ParentFd, err = unix.Open(folder.Path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err != nil {
			return err
		}
		if err := errors.Join(landlock.LandlockAddPathBeneathRule(ruleset, &rule, 0), unix.Close(rule.ParentFd)); err != nil {
			return err
		}
	}
	if err := errors.Join(unix.Chdir("/"), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(ruleset), 0, 0); errno != 0 {
		return errno
	}
	return nil
}
