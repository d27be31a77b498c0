package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// A batch is statements that take one round trip. Outside [DB.write] it is a
// transaction of its own. Each statement sees all that was committed before it began.
type batch struct{ queued []func(*pgx.Batch) }

// exec adds a statement. Its string and []string arguments may hold any bytes.
func (b *batch) exec(statement string, args ...any) {
	b.queued = append(b.queued, func(to *pgx.Batch) { to.Queue(statement, escapeAll(args)...) })
}

// lock makes the rest of the transaction wait for any other that has locked the same name.
func (b *batch) lock(name ...string) {
	b.exec(`SELECT pg_advisory_xact_lock(hashtextextended($1, 0))`, "mitten "+strings.Join(name, " "))
}

// collect adds a statement whose rows are in *into once the batch has been sent.
func collect[T any](b *batch, into *[]T, scan func(row) (T, error), statement string, args ...any) {
	b.queued = append(b.queued, func(to *pgx.Batch) {
		to.Queue(statement, escapeAll(args)...).Query(func(rows pgx.Rows) (err error) {
			*into, err = pgx.CollectRows(rows, func(r pgx.CollectableRow) (T, error) { return scan(row{r}) })
			return err
		})
	})
}

// A querier is the database or a transaction.
type querier interface {
	send(context.Context, *batch) error
}

// send fails with [store.ErrUnavailable] also when it cannot tell whether b was committed.
func (db *DB) send(ctx context.Context, b *batch) error {
	return db.connected(ctx, func(tx *tx) error {
		err := tx.send(ctx, b)
		// The loser of a deadlock has been rolled back.
		for tries := 1; errors.Is(err, errDeadlock) && tries < 3; tries++ {
			err = tx.send(ctx, b)
		}
		return err
	})
}

// exec runs one statement.
func exec(ctx context.Context, on querier, statement string, args ...any) error {
	var b batch
	b.exec(statement, args...)
	return on.send(ctx, &b)
}

// query returns every row of one statement.
func query[T any](ctx context.Context, from querier, scan func(row) (T, error), statement string, args ...any) (list []T, err error) {
	var b batch
	collect(&b, &list, scan, statement, args...)
	if err := from.send(ctx, &b); err != nil {
		return nil, err
	}
	return list, nil
}

// A tx is one connection, which within [DB.write] has a transaction open.
type tx struct {
	db      *DB
	conn    *pgx.Conn
	timeout time.Duration
}

// write runs f in a transaction, for work that has to look before it goes on. It
// commits unless f fails. An error of f's own comes back unchanged.
func (db *DB) write(ctx context.Context, f func(*tx) error) error {
	return db.transaction(ctx, "BEGIN", f)
}

func (db *DB) transaction(ctx context.Context, begin string, f func(*tx) error) error {
	return db.connected(ctx, func(tx *tx) error {
		if err := tx.script(ctx, begin); err != nil {
			return err
		}
		if err := f(tx); err != nil {
			_ = tx.script(ctx, "ROLLBACK") // failing that, the pool drops the connection
			return err
		}
		if tx.conn.PgConn().TxStatus() != 'T' { // COMMIT would roll back, and report no error
			return errors.New("a transaction went on after a statement had failed")
		}
		return tx.script(ctx, "COMMIT")
	})
}

func (db *DB) connected(ctx context.Context, f func(*tx) error) error {
	waiting, cancel := context.WithTimeout(ctx, db.timeout)
	defer cancel()
	conn, err := db.pool.Acquire(waiting)
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return db.unavailable(err)
	}
	defer conn.Release()
	return f(&tx{db, conn.Conn(), db.timeout})
}

func (tx *tx) send(ctx context.Context, b *batch) error {
	var out pgx.Batch
	for _, add := range b.queued {
		add(&out)
	}
	return tx.roundTrip(ctx, func(ctx context.Context) error { return tx.conn.SendBatch(ctx, &out).Close() })
}

// script runs statements that have no arguments.
func (tx *tx) script(ctx context.Context, statements string) error {
	return tx.roundTrip(ctx, func(ctx context.Context) error { return tx.conn.PgConn().Exec(ctx, statements).Close() })
}

// roundTrip does not end with ctx: that would cost the connection, and leave the outcome unknown.
func (tx *tx) roundTrip(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tx.timeout)
	defer cancel()
	return tx.failure(f(ctx))
}

// allow gives each further statement of the transaction more time.
func (tx *tx) allow(ctx context.Context, timeout time.Duration) error {
	err := tx.script(ctx, fmt.Sprintf("SET LOCAL statement_timeout = %d", timeout.Milliseconds()))
	tx.timeout = timeout
	return err
}

// column scans a row that has only one.
func column[T any](r row) (value T, err error) {
	err = r.Scan(&value)
	return value, err
}
