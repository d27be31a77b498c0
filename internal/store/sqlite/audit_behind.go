package sqlite

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/stack"
	"github.com/mitten/mitten/internal/store"
)

// behindTimeout bounds a reader's wait for a writer that is stopped, or itself waits for another program.
const behindTimeout = 5 * time.Second

// WriteBehind keeps the turn until it has written, so this process's later writes and its
// Close come after. A shared lock on the folder does the same for readers in any process.
func (db *DB) WriteBehind(f func(store.Chain) error, failed func(error)) bool {
	if !db.tryTurn() {
		return false
	}
	if db.folder == nil {
		db.folder, _ = os.Open(filepath.Dir(db.path)) // the lock then fails
	}
	fd := int(db.folder.Fd())
	if syscall.Flock(fd, syscall.LOCK_SH|syscall.LOCK_NB) != nil {
		<-db.turn
		return false
	}
	go func() {
		stack.Reserve()
		defer func() { <-db.turn }()
		defer syscall.Flock(fd, syscall.LOCK_UN) //nolint:errcheck // The lock is ours.
		if err := db.checked(func() error { return db.writeChain(context.Background(), f) }); err != nil {
			failed(err)
		}
	}()
	return true
}

// awaitBehind returns once the writes that WriteBehind has taken on so far are done, in every process.
func (db *DB) awaitBehind(ctx context.Context) {
	began := time.Now()
	for pause := 100 * time.Microsecond; ctx.Err() == nil && time.Since(began) < behindTimeout; pause = min(2*pause, 5*time.Millisecond) {
		folder, err := hostfs.TryFolder(filepath.Dir(db.path) + "/.") // the state folder may be a link
		if err == nil {
			hostfs.Unlock(folder)
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return
		}
		time.Sleep(pause)
	}
}
