//go:build amd64 || arm64

package box

import (
	"os"
	"testing"

	"github.com/mitten/mitten/policy"
)

func TestAWorkspaceInSharedMemoryIsTheUsersOwn(t *testing.T) {
	dir, err := os.MkdirTemp("/dev/shm", "mitten-test-")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	b, err := Start(t.Context(), policy.ForTools(dir), Options{State: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	command, err := b.Spawn(t.Context(), Command{Args: []string{"touch", "made"}})
	if err != nil {
		t.Fatal(err)
	}
	exit, err := command.Wait()
	if _, missing := os.Stat(dir + "/made"); err != nil || missing != nil {
		t.Error(exit, err, missing)
	}
}
