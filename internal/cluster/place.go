package cluster

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/mitten/mitten/internal/server"
	"github.com/mitten/mitten/internal/store"
)

// clearlyFuller is by how much a replica's load must exceed a peer's before it sends sessions there, at the cost of forwarding.
const clearlyFuller = 0.1

// Place chooses the owner of a session: a peer, or for nil this replica, which keeps room for it until done.
// With stay, it chooses this replica if that has any room. It chooses among missed only if no other has.
func (r *Replica) Place(ctx context.Context, id string, stay bool, missed []string) (peer *store.Replica, done func(), err error) {
	self, coming, done := r.reserve(id)
	// Those that are coming are counted once, whether or not their rows have been written yet.
	stored, err := r.db.CountSessions(ctx, self.Name, coming)
	self.Sessions, self.Live = stored+len(coming)-1, true
	if err == nil && (!stay || !hasRoom(self)) {
		peer, err = r.choose(ctx, self, missed)
	}
	if err != nil || peer != nil {
		done()
		return peer, nil, err
	}
	return nil, done, nil
}

func (r *Replica) reserve(id string) (self store.Replica, coming []string, done func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reserved[id]++
	return r.self, slices.Collect(maps.Keys(r.reserved)), func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.reserved[id]--; r.reserved[id] == 0 {
			delete(r.reserved, id)
		}
	}
}

func (r *Replica) choose(ctx context.Context, self store.Replica, missed []string) (*store.Replica, error) {
	list := r.db.Replicas
	if !hasRoom(self) { // a refusal must not rest on an old count
		list = r.db.ReplicasCounted
	}
	all, err := list(ctx)
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(slices.Clone(all), func(peer store.Replica) bool { return slices.Contains(missed, peer.Name) })
	if peer, err := pick(self, others); err == nil {
		return peer, nil
	}
	return pick(self, all)
}

// pick returns nil for self.
func pick(self store.Replica, all []store.Replica) (*store.Replica, error) {
	better := slices.DeleteFunc(all, func(peer store.Replica) bool {
		return peer.Name == self.Name || !hasRoom(peer) || hasRoom(self) && self.Load() <= peer.Load()+clearlyFuller
	})
	if len(better) == 0 && hasRoom(self) {
		return nil, nil
	} else if len(better) == 0 && self.Leaving {
		return nil, server.ErrLeaving
	} else if len(better) == 0 {
		return nil, fmt.Errorf("%w: %s %s, and all others are full, leaving or down. Close a session; the operator can add a replica", server.ErrNoRoom, self.Name, lack(self))
	}
	// The emptier of two by chance, or every replica would send all its sessions to the same one until that reports again.
	rand.Shuffle(len(better), func(i, j int) { better[i], better[j] = better[j], better[i] })
	if len(better) > 1 && better[1].Load() < better[0].Load() {
		return &better[1], nil
	}
	return &better[0], nil
}

func hasRoom(r store.Replica) bool { return r.Live && !r.Leaving && r.Load() < 1 }

func lack(r store.Replica) string {
	switch {
	case r.Sessions >= r.MaxSessions:
		return fmt.Sprintf("has its %d (cluster.sessions)", r.MaxSessions)
	case r.Memory >= 1:
		return "is short of memory"
	case r.Descriptors >= 1:
		return "is near its limit of open files"
	}
	return "is short of disk"
}
