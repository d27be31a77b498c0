package sqlite

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"github.com/mitten/mitten/internal/store"
)

var _ store.Source = (*DB)(nil)

func (db *DB) EachApproval(ctx context.Context, visit func(store.Approval, time.Duration) error) error {
	return db.each(ctx, `SELECT `+approvalColumns+`, content, coalesce(scopes, 'null'), lifetime
		FROM approvals LEFT JOIN approval_contents USING (id) ORDER BY approvals.rowid`, func(rows *sql.Rows) error {
		var a store.Approval
		var scopes []byte
		var expires, lifetime int64
		err := rows.Scan(&a.ID, &a.Binding, &a.Call, &a.User, &a.Session, &a.Request, &a.Answer, &a.Awaited, &a.Implied, &a.Ended, &expires, &a.Content, &scopes, &lifetime)
		if err != nil {
			return err
		}
		if err := json.Unmarshal(scopes, &a.Scopes); err != nil {
			return err
		}
		a.Expires = time.UnixMilli(expires)
		return visit(a, time.Duration(lifetime)*time.Millisecond)
	})
}

func (db *DB) EachGrant(ctx context.Context, visit func(string, store.Grant, time.Time) error) error {
	return db.each(ctx, `SELECT session, key, scope, answer, run, given FROM grants ORDER BY given`, func(rows *sql.Rows) error {
		var g store.Grant
		var session string
		var given int64
		if err := rows.Scan(&session, &g.Key, &g.Scope, &g.Answer, &g.Run, &given); err != nil {
			return err
		}
		return visit(session, g, time.UnixMilli(given))
	})
}

func (db *DB) EachRequest(ctx context.Context, visit func(store.Request, int64) error) error {
	return db.each(ctx, `SELECT session, id, hash, reply IS NOT NULL, reply, seq FROM requests ORDER BY session, seq`, func(rows *sql.Rows) error {
		var r store.Request
		var seq int64
		if err := rows.Scan(&r.Session, &r.ID, &r.Hash, &r.Ended, &r.Reply, &seq); err != nil {
			return err
		}
		return visit(r, seq)
	})
}

// each holds no more than one row in memory.
func (db *DB) each(ctx context.Context, statement string, visit func(*sql.Rows) error) error {
	_, err := collect(ctx, db.sql, func(rows *sql.Rows) (struct{}, error) { return struct{}{}, visit(rows) }, statement)
	return db.failure("read", err)
}
