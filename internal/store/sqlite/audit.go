package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/store"
)

// Each index is partial, so that a write touches only those that will find it.
const auditSchema = `
CREATE TABLE audit (
	seq     INTEGER PRIMARY KEY,
	kind    TEXT NOT NULL,
	call    INTEGER NOT NULL,
	time    INTEGER NOT NULL,
	user    TEXT NOT NULL,
	tool    TEXT NOT NULL,
	outcome TEXT NOT NULL,
	body    TEXT NOT NULL,
	hash    TEXT NOT NULL
) STRICT;
CREATE INDEX audit_by_time ON audit (time) WHERE kind = 'call';
CREATE INDEX audit_by_user ON audit (user, time) WHERE kind = 'call';
CREATE INDEX audit_by_tool ON audit (tool, time) WHERE kind = 'call';
CREATE INDEX audit_ends ON audit (call) WHERE kind = 'end';
CREATE INDEX audit_failures ON audit (outcome, time, call) WHERE outcome <> '' AND outcome <> 'ok';
CREATE INDEX audit_prunes ON audit (seq) WHERE kind = 'prune';

CREATE TABLE audit_head (
	id     INTEGER PRIMARY KEY CHECK (id = 1),
	seq    INTEGER NOT NULL,
	hash   TEXT NOT NULL,
	calls  INTEGER NOT NULL,
	oldest INTEGER NOT NULL
) STRICT;
INSERT INTO audit_head VALUES (1, 0, hex(zeroblob(32)), 0, 0);
`

const (
	entryColumns = "seq, kind, call, time, user, tool, outcome, body, hash"
	selectHead   = "SELECT seq, hash, calls, oldest FROM audit_head WHERE id = 1"
	updateHead   = "UPDATE audit_head SET seq = ?, hash = ?, calls = ?, oldest = ? WHERE id = 1"
	insertEntry  = "INSERT INTO audit (" + entryColumns + ") VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
)

type chain struct {
	head   store.Head
	tx     querier
	insert *sql.Stmt
}

func (db *DB) ReadChains(ctx context.Context, f func(store.Chain) error) error {
	db.awaitBehind(ctx)
	tx, err := db.sql.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return db.failure("read", err)
	}
	defer tx.Rollback() //nolint:errcheck // Nothing was written.
	c := &chain{tx: tx}
	if err = db.scanHead(tx.QueryRow(selectHead), &c.head); err == nil {
		err = f(c)
	}
	return db.failure("read", err)
}

func (db *DB) scanHead(row *sql.Row, h *store.Head) error {
	err := row.Scan(&h.Seq, &h.Hash, &h.Calls, &h.Oldest)
	if errors.Is(err, sql.ErrNoRows) {
		return hint.With(fmt.Errorf("%s: %w", db.path, store.ErrNoHead), "keep the file as evidence, and move it away to start a new chain")
	}
	return err
}

func (c *chain) Insert(e store.Entry) error {
	_, err := c.insert.Exec(e.Seq, e.Kind, e.Call, e.Time, e.User, e.Tool, e.Outcome, e.Body, e.Hash)
	return err
}

func (c *chain) Walk(visit func(store.Entry) bool) error { return c.walk("ORDER BY seq", visit) }

func (c *chain) LastPrune() (last store.Entry, err error) {
	err = c.walk("WHERE kind = 'prune' ORDER BY seq DESC", func(e store.Entry) bool {
		last = e
		return false
	})
	return last, err
}

func (c *chain) walk(clauses string, visit func(store.Entry) bool) error {
	rows, err := c.tx.QueryContext(context.Background(), "SELECT "+entryColumns+" FROM audit "+clauses)
	if err != nil {
		return err
	}
	defer rows.Close()
	var e store.Entry
	for rows.Next() {
		if err := rows.Scan(&e.Seq, &e.Kind, &e.Call, &e.Time, &e.User, &e.Tool, &e.Outcome, &e.Body, &e.Hash); err != nil {
			return err
		}
		if !visit(e) {
			break
		}
	}
	return rows.Err()
}

func (c *chain) Holds(seq int64, hash string) (bool, error) {
	return store.First(collect(context.Background(), c.tx, column[bool], "SELECT EXISTS (SELECT 1 FROM audit WHERE seq = ? AND hash = ?)", seq, hash))
}

func (c *chain) Head() *store.Head { return &c.head }
func (c *chain) Name() string      { return "" }
func (c *chain) Fence(string)      {}

// Later has nothing to do, since a file never fails with [store.ErrUnavailable].
func (db *DB) Later(func(context.Context) error) {}
