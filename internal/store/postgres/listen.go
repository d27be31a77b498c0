package postgres

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// WatchApprovals keeps a connection of its own, and makes another whenever that fails.
func (db *DB) WatchApprovals(ctx context.Context, changed func()) {
	for ctx.Err() == nil {
		_ = db.listen(ctx, changed) // every request reports a broken database
		select {
		case <-ctx.Done():
		case <-time.After(retryEvery):
		}
	}
}

func (db *DB) listen(ctx context.Context, changed func()) error {
	within := func(f func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, db.timeout)
		defer cancel()
		return f(ctx)
	}
	config := db.pool.Config().ConnConfig
	config.OnNotification = func(*pgconn.PgConn, *pgconn.Notification) { changed() }
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer within(conn.Close) //nolint:errcheck // Nothing was written.
	if err := within(func(ctx context.Context) error { return conn.PgConn().Exec(ctx, "LISTEN "+approvalsChannel).Close() }); err != nil {
		return err
	}
	changed() // for what happened while nobody listened
	for err == nil {
		// Silence may mean that the server has vanished.
		if err = within(conn.PgConn().WaitForNotification); errors.Is(err, context.DeadlineExceeded) {
			err = within(conn.Ping)
		}
	}
	return err
}
