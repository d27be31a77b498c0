package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"time"

	"github.com/mitten/mitten/internal/store"
)

// auditWriter is the connection that writes the audit chain, twice for every call.
// It keeps even BEGIN and COMMIT prepared, and avoids [sql.Tx], which starts a
// goroutine for the transaction and for each query. Whoever has the turn may use it.
type auditWriter struct {
	conn                                                       *sql.Conn
	begin, selectHead, insert, updateHead, commit, selectHosts *sql.Stmt
}

func (s *auditWriter) statements() map[string]**sql.Stmt {
	return map[string]**sql.Stmt{
		"BEGIN IMMEDIATE": &s.begin, selectHead: &s.selectHead, insertEntry: &s.insert, updateHead: &s.updateHead, "COMMIT": &s.commit,
		selectHosts: &s.selectHosts,
	}
}

func (s *auditWriter) open(ctx context.Context, pool *sql.DB) (err error) {
	if s.conn, err = pool.Conn(ctx); err != nil {
		return err
	}
	for query, stmt := range s.statements() {
		if *stmt, err = s.conn.PrepareContext(ctx, query); err != nil {
			return err
		}
	}
	// lock does the waiting, so that no statement needs a context to watch.
	_, err = s.conn.ExecContext(ctx, "PRAGMA busy_timeout = 0")
	return err
}

// close drops the connection, and with it any open transaction.
func (s *auditWriter) close() {
	for _, stmt := range s.statements() {
		if *stmt != nil {
			(*stmt).Close()
		}
	}
	if s.conn != nil {
		// This keeps it out of the pool, whose connections must wait for locks.
		_ = s.conn.Raw(func(any) error { return driver.ErrBadConn })
	}
	*s = auditWriter{}
}

// lock begins a transaction, once no other process has one.
func (s *auditWriter) lock(ctx context.Context) error {
	began := time.Now()
	for pause := 100 * time.Microsecond; ctx.Err() == nil; pause = min(2*pause, 20*time.Millisecond) {
		if _, err := s.begin.Exec(); !isBusy(err) || time.Since(began) > busyTimeout {
			return err
		}
		time.Sleep(pause)
	}
	return ctx.Err()
}

func (db *DB) WriteChain(ctx context.Context, f func(store.Chain) error) error {
	return db.inTurn(ctx, func() error { return db.writeChain(ctx, f) })
}

func (db *DB) writeChain(ctx context.Context, f func(store.Chain) error) error {
	s := &db.auditWriter
	first := s.conn == nil
	if first {
		if err := s.open(ctx, db.sql); err != nil {
			s.close()
			return err
		}
	}
	if err := s.lock(ctx); err != nil {
		return err
	}
	committed := false
	defer func() {
		if !committed {
			s.close()
		}
	}()
	// Starting the log waits for the disk. This touches a page, so that an empty first write gets that done.
	if first {
		if _, err := s.conn.ExecContext(ctx, "PRAGMA application_id = 0"); err != nil {
			return err
		}
	}
	c := &chain{tx: s.conn, insert: s.insert}
	if err := db.scanHead(s.selectHead.QueryRow(), &c.head); err != nil {
		return err
	}
	if err := f(c); err != nil {
		return err
	}
	if _, err := s.updateHead.Exec(c.head.Seq, c.head.Hash, c.head.Calls, c.head.Oldest); err != nil {
		return err
	}
	_, err := s.commit.Exec()
	committed = err == nil
	return err
}
