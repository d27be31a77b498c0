package store

import (
	"context"
	"database/sql"
	"time"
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

// Token is what is kept of a token: never its secret.
type Token struct {
	ID      string    `json:"id"`
	Hash    string    `json:"-"`
	User    string    `json:"user"`
	Role    string    `json:"role"`
	Created time.Time `json:"created"`
	// Expires is zero for never.
	Expires time.Time `json:"expires,omitzero"`
	Revoked bool      `json:"revoked"`
}

const selectTokens = `SELECT id, hash, user, role, created, expires, revoked FROM tokens `

// AddToken keeps a new token.
func (db *DB) AddToken(ctx context.Context, t Token) error {
	var expires int64
	if !t.Expires.IsZero() {
		expires = t.Expires.UnixMilli()
	}
	_, err := db.exec(ctx, `INSERT INTO tokens (id, hash, user, role, created, expires) VALUES (?, ?, ?, ?, ?, ?)`,
		t.ID, t.Hash, t.User, t.Role, t.Created.UnixMilli(), expires)
	return err
}

// TokenByHash returns a token, or [ErrNotFound].
func (db *DB) TokenByHash(ctx context.Context, hash string) (Token, error) {
	return first(query(ctx, db, scanToken, selectTokens+`WHERE hash = ?`, hash))
}

// Tokens lists them all, oldest first.
func (db *DB) Tokens(ctx context.Context) ([]Token, error) {
	return query(ctx, db, scanToken, selectTokens+`ORDER BY rowid`)
}

// RevokeToken ends a token for good, or returns [ErrNotFound].
func (db *DB) RevokeToken(ctx context.Context, id string) error {
	changed, err := db.exec(ctx, `UPDATE tokens SET revoked = 1 WHERE id = ?`, id)
	if err == nil && changed == 0 {
		return ErrNotFound
	}
	return err
}

func scanToken(rows *sql.Rows) (t Token, err error) {
	var created, expires int64
	err = rows.Scan(&t.ID, &t.Hash, &t.User, &t.Role, &created, &expires, &t.Revoked)
	if t.Created = time.UnixMilli(created); expires != 0 {
		t.Expires = time.UnixMilli(expires)
	}
	return t, err
}
