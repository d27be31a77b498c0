package wire

import (
	"slices"

	"github.com/mitten/mitten/internal/hostfs"
)

// Writes says where commands change files only through the broker. Its socket is a Setup's last descriptor.
type Writes struct {
	Roots []Root
	// Pinned are further paths of the sandbox above which no folder may move.
	Pinned []string `json:",omitempty"`
	// Seen is what the paths of the callers' descriptors start with, and Local where the broker finds the sandbox's root.
	Seen, Local string
}

// RootKind says who changes the files in a Root.
type RootKind int

// The kinds of Root.
const (
	// Direct is for the commands themselves, as far as the mounts and Landlock let them.
	Direct RootKind = iota
	// Served is a private folder with a Kept one beneath it, which would inherit its rights. The broker acts, and keeps nothing.
	Served
	// Kept is a folder or file of the host's.
	Kept
)

// Root is a writable tree, at a path of the sandbox.
type Root struct {
	Kind     RootKind
	At, Host string
	// Flat says that no folder may be made, moved or removed in it.
	Flat bool
	// Own says that a Kept one lies in a volume, and not among the user's files.
	Own bool
}

// CommandRules returns the Rules less the right to change what only the broker may.
func (s *Setup) CommandRules() []Rule {
	rules := slices.Clone(s.Rules)
	for i, rule := range rules {
		if rule.Access&Overwrite != 0 && slices.ContainsFunc(s.Writes.Roots, func(r Root) bool {
			return r.Kind != Direct && (r.At == rule.Path || r.Kind == Kept && (hostfs.Within(r.At, rule.Path) || hostfs.Within(rule.Path, r.At)))
		}) {
			rules[i].Access = rule.Access&^Write | Sockets
		}
	}
	return rules
}

// The broker's requests on its socket. Each has the mark as its Target, and is a method of keep.Host.
const (
	OpOpen    Op = "open"
	OpRoom    Op = "room"
	OpLink    Op = "link"
	OpCopy    Op = "copy"
	OpRefuse  Op = "refuse"
	OpClaim   Op = "claim"
	OpClaimed Op = "claimed"
)

// OpCut is the supervisor's request on that socket: end the entry of the mark Target.
const OpCut Op = "cut"
