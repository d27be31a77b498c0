package plan

import "sync"

// withheld holds the names of variables.
var withheld sync.Map

// Withhold keeps variables of this process out of all its sandboxes, whatever their policies pass through.
func Withhold(names ...string) {
	for _, name := range names {
		withheld.Store(name, true)
	}
}
