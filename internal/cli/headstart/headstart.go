// Package headstart lets the PID 1 of "mitten run" boot on another core while
// the program's own packages initialise. It imports little, so Go runs its
// initialiser before most of those.
package headstart

import (
	"os"

	"github.com/mitten/mitten/internal/box/launch"
)

func init() {
	if len(os.Args) > 2 && os.Args[1] == "run" {
		launch.Ahead()
	}
}

// End leaves no process behind when the command started no sandbox after all.
func End() { launch.Forget() }
