package postgres

import (
	"context"
	"time"

	"github.com/mitten/mitten/internal/store"
)

// Times are in milliseconds since 1970, unless a table says otherwise. The column added orders rows by age.
const tokensSchema = `
CREATE TABLE tokens (
	id       text PRIMARY KEY,
	hash     text NOT NULL UNIQUE,
	username text NOT NULL,
	role     text NOT NULL,
	created  bigint NOT NULL,
	expires  bigint NOT NULL,
	revoked  boolean NOT NULL DEFAULT false,
	ended    timestamptz,
	added    bigint GENERATED ALWAYS AS IDENTITY
);
CREATE INDEX tokens_by_user ON tokens (username) WHERE NOT revoked;
CREATE INDEX tokens_by_end ON tokens (ended) WHERE revoked;
`

const selectTokens = `SELECT id, hash, username, role, created, expires, revoked FROM tokens `

func (db *DB) AddToken(ctx context.Context, t store.Token) error {
	return exec(ctx, db, `INSERT INTO tokens (id, hash, username, role, created, expires) VALUES ($1, $2, $3, $4, $5, $6)`,
		t.ID, t.Hash, t.User, t.Role, t.Created.UnixMilli(), store.ExpiryColumn(t.Expires))
}

func (db *DB) TokenByHash(ctx context.Context, hash string) (store.Token, error) {
	return store.First(query(ctx, db, scanToken, selectTokens+`WHERE hash = $1`, hash))
}

func (db *DB) TokenByID(ctx context.Context, id string) (store.Token, error) {
	return store.First(query(ctx, db, scanToken, selectTokens+`WHERE id = $1`, id))
}

func (db *DB) Tokens(ctx context.Context) ([]store.Token, error) {
	return query(ctx, db, scanToken, selectTokens+`ORDER BY added`)
}

// TokensToWatch looks back further than the longest lease. A replica that has not asked for so long has nothing left running.
func (db *DB) TokensToWatch(ctx context.Context, users []string) ([]store.Token, error) {
	return query(ctx, db, scanToken, selectTokens+`WHERE NOT revoked AND username = ANY($1)
		UNION ALL `+selectTokens+`WHERE revoked AND ended > now() - interval '2 hours'`, users)
}

func (db *DB) RevokeToken(ctx context.Context, id string) error {
	_, err := store.First(query(ctx, db, column[string], `UPDATE tokens SET revoked = true, ended = coalesce(ended, now()) WHERE id = $1 RETURNING id`, id))
	return err
}

func (db *DB) RemoveToken(ctx context.Context, id string) error {
	return exec(ctx, db, `DELETE FROM tokens WHERE id = $1`, id)
}

func scanToken(r row) (t store.Token, err error) {
	var created, expires int64
	err = r.Scan(&t.ID, &t.Hash, &t.User, &t.Role, &created, &expires, &t.Revoked)
	t.Created, t.Expires = time.UnixMilli(created), store.ExpiryOf(expires)
	return t, err
}
