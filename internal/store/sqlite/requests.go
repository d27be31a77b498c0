package sqlite

import (
	"context"
	"database/sql"
	"errors"

	"github.com/mitten/mitten/internal/store"
)

const requestsSchema = `
CREATE TABLE requests (
	session TEXT NOT NULL,
	seq     INTEGER NOT NULL,
	id      TEXT NOT NULL,
	hash    TEXT NOT NULL,
	reply   BLOB,
	PRIMARY KEY (session, seq),
	UNIQUE (session, id)
) STRICT;
`

func (db *DB) BeginRequest(ctx context.Context, r store.Request) (earlier *store.Request, err error) {
	var stmts [4]*sql.Stmt
	for i, statement := range [...]string{
		`SELECT hash, reply IS NOT NULL, reply FROM requests WHERE session = ? AND id = ?`,
		`INSERT INTO requests SELECT ?1, coalesce(max(seq), 0) + 1, ?2, ?3, NULL FROM requests WHERE session = ?1 RETURNING seq`,
		`UPDATE requests SET reply = x'' WHERE session = ? AND seq = ? AND reply IS NOT NULL`,
		`DELETE FROM requests WHERE session = ? AND seq = ?`,
	} {
		if stmts[i], err = db.prepared(ctx, statement); err != nil {
			return nil, err
		}
	}
	err = db.write(ctx, func(tx *sql.Tx) error {
		err := tx.Stmt(stmts[0]).QueryRow(r.Session, r.ID).Scan(&r.Hash, &r.Ended, &r.Reply)
		if !errors.Is(err, sql.ErrNoRows) {
			earlier = &r
			return err
		}
		var seq int64
		if err := tx.Stmt(stmts[1]).QueryRow(r.Session, r.ID, r.Hash).Scan(&seq); err != nil {
			return err
		}
		if _, err = tx.Stmt(stmts[2]).Exec(r.Session, seq-store.KeptReplies); err == nil && seq > store.KeptIDs {
			_, err = tx.Stmt(stmts[3]).Exec(r.Session, seq-store.KeptIDs)
		}
		return err
	})
	return earlier, err
}

func (db *DB) EndRequest(ctx context.Context, session, id string, reply []byte) error {
	_, err := db.exec(ctx, `UPDATE requests SET reply = ? WHERE session = ? AND id = ?`, reply, session, id)
	return err
}

func (db *DB) ForgetRequest(ctx context.Context, session, id string) error {
	_, err := db.exec(ctx, `DELETE FROM requests WHERE session = ? AND id = ?`, session, id)
	return err
}
