package sqlite

import (
	"context"
	"database/sql"
	"time"

	"github.com/mitten/mitten/internal/store"
)

const tokensSchema = `
CREATE TABLE tokens (
	id      TEXT PRIMARY KEY,
	hash    TEXT NOT NULL UNIQUE,
	user    TEXT NOT NULL,
	role    TEXT NOT NULL,
	created INTEGER NOT NULL,
	expires INTEGER NOT NULL,
	revoked INTEGER NOT NULL DEFAULT 0
) STRICT;
`

const selectTokens = `SELECT id, hash, user, role, created, expires, revoked FROM tokens `

func (db *DB) AddToken(ctx context.Context, t store.Token) error {
	return db.exec(ctx, `INSERT INTO tokens (id, hash, user, role, created, expires) VALUES (?, ?, ?, ?, ?, ?)`,
		t.ID, t.Hash, t.User, t.Role, t.Created.UnixMilli(), store.ExpiryColumn(t.Expires))
}

func (db *DB) TokenByHash(ctx context.Context, hash string) (store.Token, error) {
	return store.First(query(ctx, db, scanToken, selectTokens+`WHERE hash = ?`, hash))
}

func (db *DB) TokenByID(ctx context.Context, id string) (store.Token, error) {
	return store.First(query(ctx, db, scanToken, selectTokens+`WHERE id = ?`, id))
}

func (db *DB) Tokens(ctx context.Context) ([]store.Token, error) {
	return query(ctx, db, scanToken, selectTokens+`ORDER BY rowid`)
}

func (db *DB) TokensToWatch(ctx context.Context, _ []string) ([]store.Token, error) {
	return db.Tokens(ctx)
}

func (db *DB) RevokeToken(ctx context.Context, id string) error {
	return db.write(ctx, func(tx *sql.Tx) error {
		_, err := store.First(collect(ctx, tx, column[string], `UPDATE tokens SET revoked = 1 WHERE id = ? RETURNING id`, id))
		return err
	})
}

func (db *DB) RemoveToken(ctx context.Context, id string) error {
	return db.exec(ctx, `DELETE FROM tokens WHERE id = ?`, id)
}

func scanToken(rows *sql.Rows) (t store.Token, err error) {
	var created, expires int64
	err = rows.Scan(&t.ID, &t.Hash, &t.User, &t.Role, &created, &expires, &t.Revoked)
	t.Created, t.Expires = time.UnixMilli(created), store.ExpiryOf(expires)
	return t, err
}
