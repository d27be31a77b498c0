// Package headstart has the PID 1 of "mitten run" boot on another core while the rest of the
// program initialises. It imports little, so Go runs its initialiser before most others.
package headstart

import (
	"os"

	"github.com/mitten/mitten/internal/box/launch"
)

// name is pid1.Name. Importing that package would put this one after all that it needs.
const name = "mitten-init"

func init() {
	if len(os.Args) > 2 && os.Args[1] == "run" {
		launch.Ahead(name)
	}
}

// End ends that process, unless a sandbox has taken it.
func End() { launch.DiscardAhead() }
