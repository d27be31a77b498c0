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

// hiddenFromAll holds paths.
var hiddenFromAll sync.Map

// HiddenFromAll notes files that every policy of this process hides. They tell no two policies apart, so they do not
// choose a home folder, which a session must find again on a machine that has those files elsewhere.
func HiddenFromAll(files ...string) {
	for _, file := range files {
		hiddenFromAll.Store(file, true)
	}
}
