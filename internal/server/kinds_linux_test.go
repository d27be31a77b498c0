package server

import (
	"fmt"
	"os"
	"testing"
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

// underEachKind runs only the default in a short run, which is the race detector's.
func underEachKind(t *testing.T, test func(*testing.T, kind)) {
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
