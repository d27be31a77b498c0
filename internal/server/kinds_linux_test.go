package server

import (
	"fmt"
	"os"
	"testing"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

// A kind of isolation promises to keep users wholly apart. Landlock does not, and has a test of its own.
type kind struct {
	name string
	// config chooses it, and needs is the variable without which it cannot.
	config, needs string
	// root is the file system of a sandbox's root, which shows that the kind is in use.
	root string
	// loopback is the widest grant of the host's loopback that it takes.
	loopback string
}

var kinds = []kind{
	{name: "namespaces", root: "tmpfs", loopback: "localhost"},
	{
		name: "gvisor", root: "9p", loopback: "['localhost:" + ownPort + "']", needs: "MITTEN_TEST_RUNSC",
		config: fmt.Sprintf("isolation: gvisor\ngvisor: {path: %q}\n", os.Getenv("MITTEN_TEST_RUNSC")),
	},
}

// microVM is too slow for every run, and takes the others' place in one that asks for it.
var microVM = kind{
	name: "microvm", root: "virtiofs", loopback: "['localhost:" + ownPort + "']", needs: "MITTEN_TEST_KERNEL",
	config: fmt.Sprintf("isolation: microvm\nmicrovm: {kernel: %q, virtiofsd: %q, accel: tcg}\n", os.Getenv("MITTEN_TEST_KERNEL"), os.Getenv("MITTEN_TEST_VIRTIOFSD")),
}

// underEachKind runs only the default in a short run, which is the race detector's.
func underEachKind(t *testing.T, test func(*testing.T, kind)) {
	kinds := kinds
	if os.Getenv("MITTEN_TEST_ISOLATION") == microVM.name {
		kinds = []kind{microVM}
	}
	for i, k := range kinds {
		if i > 0 && testing.Short() {
			return
		}
		t.Run(k.name, func(t *testing.T) {
			if k.needs != "" && os.Getenv(k.needs) == "" {
				t.Skip(k.needs + " is not set: run scripts/test")
			}
			test(t, k)
		})
	}
}

func TestAWriteMayAwaitItsApprovalThroughACheckpoint(t *testing.T) {
	underEachKind(t, func(t *testing.T, k kind) {
		c := start(t, k.config+anyCommand+"rules: [{writes: ruled, action: ask}]").as("ann", token.Approver)
		s := c.open(&api.CreateSessionRequest{})
		write := shell(s.Id, "echo yes >ruled")
		waiting := c.call(write).GetError().GetApprovalId()
		must(c.checkpoint(s.Id, "before"))
		if waiting == "" || exists(s.Workspace, "ruled")() {
			t.Fatal("the write did not wait")
		}
		must(c.SettleApproval(t.Context(), &api.SettleApprovalRequest{Id: waiting, Approve: true}))
		c.output(write)
		c.want(s.Id, "cat ruled", "yes\n")
	})
}
