package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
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

// The kinds of entry.
const (
	KindCall  = "call"
	KindEnd   = "end"
	KindPrune = "prune"
	// KindGap stands for the pruned entries since the row before it. It keeps only the Seq and Hash of the last.
	KindGap = "gap"
)

// Entry is one link of the audit chain.
type Entry struct {
	Seq  int64
	Kind string
	// Call is the Seq of the call that the entry is, or ends.
	Call int64
	// Time is when that call began, in microseconds since 1970.
	Time       int64
	User, Tool string
	// Outcome is empty on a call that a later entry will end.
	Outcome    string
	Body, Hash string
}

// Head says where the audit chain ends. Without it, a chain that has lost its
// last entries would look whole.
type Head struct {
	Seq  int64
	Hash string
	// Calls is how many are kept, and Oldest the Time of the first: enough to
	// tell, with no query, whether pruning is due.
	Calls, Oldest int64
}

// ErrNoHead says that the row that holds the [Head] is gone.
var ErrNoHead = errors.New("the head of the audit chain was removed")

const (
	entryColumns = "seq, kind, call, time, user, tool, outcome, body, hash"
	selectHead   = "SELECT seq, hash, calls, oldest FROM audit_head WHERE id = 1"
	updateHead   = "UPDATE audit_head SET seq = ?, hash = ?, calls = ?, oldest = ? WHERE id = 1"
	insertEntry  = "INSERT INTO audit (" + entryColumns + ") VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
)

// Chain is the audit chain within one transaction.
type Chain struct {
	// Head is saved when a write commits.
	Head Head
	tx   interface {
		ExecContext(context.Context, string, ...any) (sql.Result, error)
		QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	}
	insert *sql.Stmt
}

// ReadChain gives f the chain as it is at one moment. Writers go on meanwhile.
func (db *DB) ReadChain(ctx context.Context, f func(*Chain) error) error {
	tx, err := db.sql.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return db.failure("read", err)
	}
	defer tx.Rollback() //nolint:errcheck // Nothing was written.
	c := &Chain{tx: tx}
	if err = db.scanHead(tx.QueryRow(selectHead), &c.Head); err == nil {
		err = f(c)
	}
	return db.failure("read", err)
}

func (db *DB) scanHead(row *sql.Row, h *Head) error {
	err := row.Scan(&h.Seq, &h.Hash, &h.Calls, &h.Oldest)
	if errors.Is(err, sql.ErrNoRows) {
		return fmt.Errorf("%s: %w\n  hint: keep the file as evidence, and move it away to start a new chain", db.path, ErrNoHead)
	}
	return err
}

// Insert adds an entry. It is for use within [DB.WriteChain].
func (c *Chain) Insert(e Entry) error {
	_, err := c.insert.Exec(e.Seq, e.Kind, e.Call, e.Time, e.User, e.Tool, e.Outcome, e.Body, e.Hash)
	return err
}

// Walk passes each entry to visit, oldest first, until it returns false.
func (c *Chain) Walk(visit func(Entry) bool) error { return c.walk("ORDER BY seq", visit) }

// LastPrune returns the newest entry of that kind, or the zero Entry.
func (c *Chain) LastPrune() (last Entry, err error) {
	err = c.walk("WHERE kind = 'prune' ORDER BY seq DESC", func(e Entry) bool {
		last = e
		return false
	})
	return last, err
}

func (c *Chain) walk(clauses string, visit func(Entry) bool) error {
	rows, err := c.tx.QueryContext(context.Background(), "SELECT "+entryColumns+" FROM audit "+clauses)
	if err != nil {
		return err
	}
	defer rows.Close()
	var e Entry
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
