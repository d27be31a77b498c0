// Package owners says which of the host's ids stand for the users of an image.
package owners

import "fmt"

// Unprivileged is the host's user and group for the root of a sandbox that root starts. Root
// without capabilities still reads what root owns, and this ID owns nothing. It
// lies above the ranges that useradd and systemd hand out.
const Unprivileged = 1_900_000_000

// Count is how many users and groups an image has, where they are real.
const Count = 65536

// A Map gives an image's users their ids on the host.
type Map struct {
	// UID and GID stand for its root.
	UID, GID int
	// FirstUID and FirstGID stand for id 1, and the others follow. They are 0 where there is only root.
	FirstUID, FirstGID int
	// Lack says why there is only root, with a hint.
	Lack error
}

// Real reports whether there are users beside root. If not, a change of owner is faked.
func (m Map) Real() bool { return m.FirstUID != 0 }

// Key differs between maps under which the same files would have other owners.
func (m Map) Key() string { return fmt.Sprintf("%d:%d+%d:%d", m.UID, m.GID, m.FirstUID, m.FirstGID) }
