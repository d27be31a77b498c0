package postgres

import (
	"context"
	"slices"
	"time"

	"github.com/mitten/mitten/internal/store"
)

// A grant belongs to the first run of its session that sees it.
const grantsSchema = `
CREATE TABLE grants (
	session text NOT NULL,
	key     text NOT NULL,
	scope   text COLLATE "C" NOT NULL,
	answer  bytea NOT NULL,
	given   bigint NOT NULL,
	run     text NOT NULL DEFAULT '',
	PRIMARY KEY (session, key)
);
CREATE INDEX grants_by_age ON grants (given);
`

// settleGranted answers the approvals that grants cover. $1 is the time, and a condition that picks the session follows.
const settleGranted = `UPDATE approvals a SET implied = true, expires = greatest(expires, $1 + lifetime),
		answer = (SELECT g.answer FROM grants g WHERE g.session = a.session AND g.key = ANY (a.keys) ORDER BY given DESC LIMIT 1)
	WHERE ended = '' AND expires > $1 AND answer IS NULL AND keys <@ ARRAY(SELECT key FROM grants g WHERE g.session = a.session) AND `

func (db *DB) AddGrants(ctx context.Context, session string, scopes map[string]string, answer []byte, now time.Time) error {
	var b batch
	keys, words := scopeColumns(scopes)
	b.lock(approvalsLock)
	addGrants(&b, `VALUES ($3::text, $4::text[], $5::text[])`, answer, now, session, keys, words)
	b.exec(settleGranted+`session = $2`, now.UnixMilli(), session)
	return db.send(ctx, &b)
}

// addGrants takes a session, keys and scopes from source, whose arguments start at $3.
func addGrants(b *batch, source string, answer []byte, now time.Time, args ...any) {
	b.exec(`DELETE FROM grants WHERE given < $1`, now.Add(-store.MaxGrantAge).UnixMilli())
	b.exec(`INSERT INTO grants (session, key, scope, answer, given)
		SELECT session, key, scope, $1, $2 FROM (`+source+`) AS source (session, keys, scopes), unnest(keys, scopes) AS one (key, scope)
		ON CONFLICT (session, key) DO UPDATE SET scope = excluded.scope, answer = $1, given = $2, run = ''`, append([]any{answer, now.UnixMilli()}, args...)...)
}

// scopeColumns are NULL for a request that can be approved only once.
func scopeColumns(scopes map[string]string) (keys, words []string) {
	for key, scope := range scopes {
		keys, words = append(keys, key), append(words, scope)
	}
	return keys, words
}

func (db *DB) Grants(ctx context.Context, session, run string) ([]store.Grant, error) {
	scan := func(r row) (g store.Grant, err error) {
		err = r.Scan(&g.Key, &g.Scope, &g.Answer, &g.Run)
		return g, err
	}
	list, err := query(ctx, db, scan, `SELECT key, scope, answer, run FROM grants WHERE session = $1 ORDER BY scope`, session)
	if err != nil || !slices.ContainsFunc(list, func(g store.Grant) bool { return g.Run != run }) {
		return list, err
	}
	var b batch
	b.exec(`DELETE FROM grants WHERE session = $1 AND run NOT IN ('', $2)`, session, run)
	b.exec(`UPDATE grants SET run = $2 WHERE session = $1 AND run = ''`, session, run)
	return slices.DeleteFunc(list, func(g store.Grant) bool { return g.Run != run && g.Run != "" }), db.send(ctx, &b)
}

func (db *DB) DropGrants(ctx context.Context, session string) error {
	return exec(ctx, db, `DELETE FROM grants WHERE session = $1`, session)
}
