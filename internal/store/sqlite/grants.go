package sqlite

import (
	"context"
	"database/sql"
	"encoding/json"
	"slices"
	"time"

	"github.com/mitten/mitten/internal/store"
)

// A server's session keeps its id when it is interrupted, and each stretch
// between is a run. A grant belongs to the first run that sees it.
const grantsSchema = `
CREATE TABLE grants (
	session TEXT NOT NULL,
	key     TEXT NOT NULL,
	scope   TEXT NOT NULL,
	answer  BLOB NOT NULL,
	given   INTEGER NOT NULL,
	run     TEXT NOT NULL DEFAULT '',
	PRIMARY KEY (session, key)
) STRICT;
CREATE INDEX grants_by_age ON grants (given);
`

func (db *DB) AddGrants(ctx context.Context, session string, scopes map[string]string, answer []byte, now time.Time) error {
	return db.write(ctx, func(tx *sql.Tx) error { return addGrants(tx, session, scopesJSON(scopes), answer, now) })
}

func addGrants(tx *sql.Tx, session string, scopes sql.NullString, answer []byte, now time.Time) error {
	_, err := tx.Exec(`DELETE FROM grants WHERE given < ?1;
		INSERT OR REPLACE INTO grants (session, key, scope, answer, given) SELECT ?2, key, value, ?3, ?4 FROM json_each(?5)`,
		now.Add(-store.MaxGrantAge).UnixMilli(), session, answer, now.UnixMilli(), scopes)
	if err != nil {
		return err
	}
	return settleGranted(tx, session, now)
}

func settleGranted(tx *sql.Tx, session string, now time.Time) error {
	_, err := tx.Exec(`UPDATE approvals SET implied = 1, expires = max(expires, ?2 + lifetime),
			answer = (SELECT g.answer FROM grants g, json_each(scopes) s WHERE g.session = ?1 AND g.key = s.key ORDER BY given DESC LIMIT 1)
		WHERE ended = '' AND expires > ?2 AND session = ?1 AND answer IS NULL AND scopes IS NOT NULL
			AND NOT EXISTS (SELECT 1 FROM json_each(scopes) s WHERE s.key NOT IN (SELECT key FROM grants WHERE session = ?1))`,
		session, now.UnixMilli())
	return err
}

// scopesJSON is NULL for a request that can be approved only once.
func scopesJSON(scopes map[string]string) sql.NullString {
	text, _ := json.Marshal(scopes) // strings always encode
	return sql.NullString{String: string(text), Valid: len(scopes) > 0}
}

func (db *DB) Grants(ctx context.Context, session, run string) ([]store.Grant, error) {
	scan := func(rows *sql.Rows) (g store.Grant, err error) {
		err = rows.Scan(&g.Key, &g.Scope, &g.Answer, &g.Run)
		return g, err
	}
	list, err := query(ctx, db, scan, `SELECT key, scope, answer, run FROM grants WHERE session = ? ORDER BY scope`, session)
	if err != nil || !slices.ContainsFunc(list, func(g store.Grant) bool { return g.Run != run }) {
		return list, err
	}
	return slices.DeleteFunc(list, func(g store.Grant) bool { return g.Run != run && g.Run != "" }),
		db.exec(ctx, `DELETE FROM grants WHERE session = ?1 AND run NOT IN ('', ?2); UPDATE grants SET run = ?2 WHERE session = ?1`, session, run)
}

func (db *DB) DropGrants(ctx context.Context, session string) error {
	return db.exec(ctx, `DELETE FROM grants WHERE session = ?`, session)
}
