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
	err = db.write(ctx, func(tx *sql.Tx) error {
		err := tx.QueryRow(`SELECT hash, reply IS NOT NULL, reply FROM requests WHERE session = ? AND id = ?`, r.Session, r.ID).Scan(&r.Hash, &r.Ended, &r.Reply)
		if !errors.Is(err, sql.ErrNoRows) {
			earlier = &r
			return err
		}
		var seq int64
		err = tx.QueryRow(`INSERT INTO requests SELECT ?1, coalesce(max(seq), 0) + 1, ?2, ?3, NULL FROM requests WHERE session = ?1 RETURNING seq`,
			r.Session, r.ID, r.Hash).Scan(&seq)
		if err != nil {
			return err
		}
		_, err = tx.Exec(`UPDATE requests SET reply = x'' WHERE session = ?1 AND seq = ?2 AND reply IS NOT NULL;
			DELETE FROM requests WHERE session = ?1 AND seq = ?3`, r.Session, seq-store.KeptReplies, seq-store.KeptIDs)
		return err
	})
	return earlier, err
}

func (db *DB) EndRequest(ctx context.Context, session, id string, reply []byte) error {
	return db.exec(ctx, `UPDATE requests SET reply = ? WHERE session = ? AND id = ?`, reply, session, id)
}

func (db *DB) ForgetRequest(ctx context.Context, session, id string) error {
	return db.exec(ctx, `DELETE FROM requests WHERE session = ? AND id = ?`, session, id)
}
