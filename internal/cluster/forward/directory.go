package forward

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// refreshEvery spaces the queries, since a stranger can cause one by a handshake or a made-up link.
	refreshEvery = 20 * time.Millisecond
	// recheckEvery is how soon a replica whose row has gone is trusted no longer.
	recheckEvery = 5 * time.Second
)

var errStranger = errors.New("the key is not that of a replica in the database")

// A peer is one start of a replica, with the connections to it.
type peer struct {
	Replica
	// streams speaks HTTP/2. upgrades speaks HTTP/1, which alone can switch to a WebSocket.
	streams, upgrades *http.Transport
	// life ends when its row is seen to have gone, and with it all requests to and from it.
	life context.Context
	end  context.CancelFunc
}

// A directory holds the rows as they were last read.
type directory struct {
	rows    func(context.Context) ([]Replica, error)
	connect func(Replica) peer
	peers   atomic.Pointer[[]peer]

	// turn is held for a query, and guards the rest.
	turn  chan struct{}
	asked time.Time
	err   error
}

func (d *directory) list() []peer {
	if peers := d.peers.Load(); peers != nil {
		return *peers
	}
	return nil
}

func (d *directory) find(name string) (peer, bool) {
	for _, p := range d.list() {
		if p.Name == name {
			return p, true
		}
	}
	return peer{}, false
}

func (d *directory) withKey(key []byte) (peer, bool) {
	for _, p := range d.list() {
		if bytes.Equal(p.Key, key) {
			return p, true
		}
	}
	return peer{}, false
}

// recheck keeps the rows fresh until ctx ends. Without the database, they stay as they last were.
func (d *directory) recheck(ctx context.Context, every time.Duration) {
	for {
		select {
		case <-time.After(every):
			_ = d.refresh(ctx)
		case <-ctx.Done():
			return
		}
	}
}

// refresh returns once the rows have been read after it was called. Callers share a query.
func (d *directory) refresh(ctx context.Context) error {
	wanted := time.Now()
	select {
	case d.turn <- struct{}{}:
		defer func() { <-d.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if d.asked.After(wanted) {
		return d.err
	}
	time.Sleep(refreshEvery - time.Since(d.asked))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience/2)
	defer cancel()
	d.asked = time.Now()
	var rows []Replica
	if rows, d.err = d.rows(ctx); d.err == nil {
		d.replace(rows)
	}
	return d.err
}

// replace keeps the connections to each replica that has not started again.
func (d *directory) replace(rows []Replica) {
	old, peers := slices.Clone(d.list()), make([]peer, len(rows))
	for i, row := range rows {
		same := slices.IndexFunc(old, func(p peer) bool { return p.Address == row.Address && bytes.Equal(p.Key, row.Key) })
		if same < 0 {
			peers[i] = d.connect(row)
			continue
		}
		peers[i] = old[same]
		peers[i].Replica = row
		old = slices.Delete(old, same, same+1)
	}
	d.peers.Store(&peers)
	for _, gone := range old {
		gone.end()
	}
}
