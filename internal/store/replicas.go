package store

import (
	"errors"
	"time"
)

// Replica is one server of a cluster, as its lease describes it.
type Replica struct {
	Name string `json:"name"`
	// Volume is the id of its state folder.
	Volume string `json:"volume"`
	// Address is the HOST:PORT at which its peers reach it, and Key is its Ed25519 public key.
	Address string `json:"address"`
	Key     []byte `json:"key"`
	// Fence grows whenever any replica takes a lease.
	Fence int64 `json:"fence"`
	// Expires is by the database's clock, and Live says that it had not passed when the row was read.
	Expires time.Time `json:"expires"`
	Live    bool      `json:"live"`
	// Leaving says that it is shutting down, and takes no more sessions.
	Leaving bool `json:"leaving"`
	Room
}

// Room is how full a replica is.
type Room struct {
	Sessions    int `json:"sessions"`
	MaxSessions int `json:"max_sessions"`
	// Memory, Descriptors and Disk are the parts in use of what sessions may have. At 1 there is no room.
	Memory      float64 `json:"memory"`
	Descriptors float64 `json:"descriptors"`
	Disk        float64 `json:"disk"`
}

// Load is the part in use of whatever would run out first.
func (r Room) Load() float64 {
	return max(float64(r.Sessions)/float64(max(r.MaxSessions, 1)), r.Memory, r.Descriptors, r.Disk)
}

// Why a session's files are in the object store, and not on its owner's volume.
const (
	// AwayMoved says that its last owner stored them all.
	AwayMoved = "moved"
	// AwayLost says that its owner's volume is gone, so that only an earlier copy is left, or none.
	AwayLost = "lost"
)

// ErrFenced refuses a write that only a session's owner may make, while its lease holds.
var ErrFenced = errors.New("this replica does not hold the session's lease")
