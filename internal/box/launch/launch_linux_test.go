//go:build amd64 || arm64

package launch_test

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/launch"
	"github.com/mitten/mitten/internal/pid1"
	"github.com/mitten/mitten/internal/pid1/vfork"
)

// children lists this process's own, zombies included.
func children(t *testing.T) (pids []int) {
	t.Helper()
	files, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, file := range files {
		if status, _ := os.ReadFile(file); strings.Contains(string(status), "\nPPid:\t"+strconv.Itoa(os.Getpid())+"\n") {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			pids = append(pids, pid)
		}
	}
	return pids
}

func descriptors(t *testing.T) int {
	t.Helper()
	open, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	return len(open)
}

func onHost() (launch.Child, error) {
	return launch.OnHost(pid1.LandlockName, func(script *vfork.Script) {
		script.Call("give up new privileges", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1) // or it would run these tests
	})
}

func TestAHeadStartIsUsedOrLeavesNothing(t *testing.T) {
	for name, then := range map[string]func() (launch.Child, error){
		"taken":       launch.InNamespaces,
		"passed over": onHost,
	} {
		t.Run(name, func(t *testing.T) {
			launch.Ahead()
			child, err := then()
			if err != nil {
				t.Fatal(err)
			}
			defer child.Discard()
			if got := children(t); !slices.Equal(got, []int{child.PID}) {
				t.Errorf("the children are %v, want only %d", got, child.PID)
			}
		})
	}
	t.Run("forgotten", func(t *testing.T) {
		before := descriptors(t)
		launch.Ahead()
		launch.Forget()
		if left, open := children(t), descriptors(t); len(left) > 0 || open != before {
			t.Errorf("the children are %v, and %d descriptors became %d", left, before, open)
		}
	})
}
