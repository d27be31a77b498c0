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

// refreshEvery spaces the queries, since a stranger can cause one by a handshake or a made-up link.
const refreshEvery = 20 * time.Millisecond

var errStranger = errors.New("the key is not that of a replica in the database")

// A peer is one start of a replica, with the connections to it.
type peer struct {
	Replica
	// streams speaks HTTP/2. upgrades speaks HTTP/1, which alone can switch to a WebSocket.
	streams, upgrades *http.Transport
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
		peers[i] = peer{row, old[same].streams, old[same].upgrades}
		old = slices.Delete(old, same, same+1)
	}
	d.peers.Store(&peers)
	for _, gone := range old {
		gone.streams.CloseIdleConnections()
	}
}

func (d *directory) close() {
	for _, p := range d.list() {
		p.streams.CloseIdleConnections()
	}
}
