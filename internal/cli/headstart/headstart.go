// Package headstart has the PID 1 of "mitten run" boot on another core while the rest of the
// program initialises. It imports little, so Go runs its initialiser before most others.
package headstart

import (
	"os"
	"runtime/debug"

	"github.com/mitten/mitten/internal/box/launch"
)

// name is pid1.Name. Importing that package would put this one after all that it needs.
const name = "mitten-init"

func init() {
	if len(os.Args) < 3 || os.Args[1] != "run" {
		return
	}
	// The initialisers alone would set off a collection. With twice the room, a short run needs none.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(200)
	}
	launch.Ahead(name)
}

// End ends that process, unless a sandbox has taken it.
func End() { launch.DiscardAhead() }
