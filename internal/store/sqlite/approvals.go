package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"time"

	"github.com/mitten/mitten/internal/store"
)

const approvalsSchema = `
CREATE TABLE approvals (
	id      TEXT PRIMARY KEY,
	binding TEXT NOT NULL UNIQUE,
	user    TEXT NOT NULL,
	request BLOB NOT NULL,
	answer  BLOB,
	expires INTEGER NOT NULL
);
`

// An approval that has ended keeps its row, to say how. It gives up its binding,
// and its content, which lies apart because it may take megabytes.
const approvalStatesSchema = `
ALTER TABLE approvals ADD session  TEXT NOT NULL DEFAULT '';
ALTER TABLE approvals ADD call     TEXT NOT NULL DEFAULT '';
ALTER TABLE approvals ADD scopes   TEXT;
ALTER TABLE approvals ADD lifetime INTEGER NOT NULL DEFAULT 0;
ALTER TABLE approvals ADD awaited  INTEGER NOT NULL DEFAULT 0;
ALTER TABLE approvals ADD implied  INTEGER NOT NULL DEFAULT 0;
ALTER TABLE approvals ADD ended    TEXT NOT NULL DEFAULT '';
UPDATE approvals SET session = coalesce(CAST(request AS TEXT) ->> 'session', '') WHERE json_valid(CAST(request AS TEXT));
UPDATE approvals SET ended = 'withdrawn' WHERE binding LIKE 'awaited %';
CREATE INDEX approvals_by_state ON approvals (ended, expires);
CREATE INDEX approvals_by_user ON approvals (user);

CREATE TABLE approval_contents (id TEXT PRIMARY KEY, content BLOB NOT NULL) STRICT;
CREATE TRIGGER approval_ended AFTER UPDATE OF ended ON approvals BEGIN
	DELETE FROM approval_contents WHERE id = new.id;
	UPDATE approvals SET binding = 'ended ' || id WHERE id = new.id;
END;
`

func (db *DB) Folder() string { return filepath.Dir(db.path) }

func (db *DB) WatchApprovals(context.Context, func()) {}

func (db *DB) ClaimApproval(ctx context.Context, a store.Approval, now time.Time) (found store.Approval, err error) {
	err = db.write(ctx, func(tx *sql.Tx) error {
		// One session's grant is no answer for another.
		if _, err := tx.Exec(`UPDATE approvals SET ended = 'expired' WHERE ended = '' AND expires <= ?1;
			UPDATE approvals SET ended = 'withdrawn' WHERE binding = ?2 AND implied AND session <> ?3`, now.UnixMilli(), a.Binding, a.Session); err != nil {
			return err
		}
		if a.ID != "" {
			if err := leaveApproval(tx, a, now); err != nil {
				return err
			}
		}
		found, err = store.First(collect(ctx, tx, scanApproval, `SELECT `+approvalColumns+`, NULL FROM approvals WHERE binding = ? AND ended = ''`, a.Binding))
		if errors.Is(err, store.ErrNotFound) {
			return nil
		} else if found.Answer != nil {
			_, err = tx.Exec(`UPDATE approvals SET ended = 'used' WHERE id = ?`, found.ID)
		}
		return err
	})
	return found, err
}

// leaveApproval adds a, or moves the same request to a's session.
func leaveApproval(tx *sql.Tx, a store.Approval, now time.Time) error {
	var same, waiting int
	err := tx.QueryRow(`SELECT count(*) FILTER (WHERE binding = ?), count(*) FROM approvals WHERE user = ? AND ended = ''`, a.Binding, a.User).Scan(&same, &waiting)
	switch {
	case err != nil:
	case same > 0:
		_, err = tx.Exec(`UPDATE approvals SET session = ?, scopes = ? WHERE binding = ? AND answer IS NULL`, a.Session, scopesJSON(a.Scopes), a.Binding)
	case waiting >= store.MaxPending:
		err = store.ErrTooManyPending
	default:
		_, err = tx.Exec(`INSERT INTO approvals (id, binding, call, user, session, request, scopes, expires, lifetime, awaited)
				VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?8 - ?9, ?10);
			INSERT INTO approval_contents SELECT ?1, ?11 WHERE ?11 IS NOT NULL;
			DELETE FROM approvals WHERE user = ?4 AND ended <> ''
				AND rowid <= (SELECT rowid FROM approvals WHERE user = ?4 ORDER BY rowid DESC LIMIT 1 OFFSET ?12)`,
			a.ID, a.Binding, a.Call, a.User, a.Session, a.Request, scopesJSON(a.Scopes), a.Expires.UnixMilli(), now.UnixMilli(), a.Awaited, a.Content, store.KeptApprovals)
	}
	if err != nil {
		return err
	}
	return settleGranted(tx, a.Session, now) // a yes may have come since the caller looked
}

func (db *DB) SettleApproval(ctx context.Context, id string, v store.Verdict, now time.Time) error {
	return db.write(ctx, func(tx *sql.Tx) error {
		var session string
		var scopes sql.NullString
		err := tx.QueryRow(`UPDATE approvals SET answer = ?1, implied = 0, expires = max(expires, ?2 + lifetime)
			WHERE id = ?3 AND ended = '' AND expires > ?2 AND (answer IS NULL OR implied AND NOT ?4) RETURNING session, scopes`,
			v.Answer, now.UnixMilli(), id, v.Approve).Scan(&session, &scopes)
		if errors.Is(err, sql.ErrNoRows) {
			return store.ErrNotPending
		} else if err != nil || !v.Approve || !v.ForSession {
			return err
		}
		return addGrants(tx, session, scopes, v.Answer, now)
	})
}

func (db *DB) EndApproval(ctx context.Context, id, how string, answer []byte, now time.Time) error {
	return db.exec(ctx, `UPDATE approvals SET ended = ?, answer = coalesce(?, answer) WHERE id = ? AND ended = '' AND expires > ?`, how, answer, id, now.UnixMilli())
}

func (db *DB) GiveUpApproval(ctx context.Context, id string, note []byte, now time.Time) error {
	return db.exec(ctx, `UPDATE approvals SET ended = 'unanswered', answer = ? WHERE id = ? AND ended = '' AND answer IS NULL AND expires > ?`, note, id, now.UnixMilli())
}

func (db *DB) WithdrawApprovals(ctx context.Context, session string, now time.Time) error {
	return db.exec(ctx, `UPDATE approvals SET ended = 'withdrawn' WHERE ended = '' AND expires > ? AND session = ?`, now.UnixMilli(), session)
}

func (db *DB) UseApprovals(ctx context.Context, call string, answered bool, now time.Time) (used []store.Approval, err error) {
	err = db.write(ctx, func(tx *sql.Tx) error {
		used, err = collect(ctx, tx, scanApproval, `UPDATE approvals SET ended = 'used'
			WHERE ended = '' AND expires > ? AND call = ? AND NOT awaited AND (answer IS NULL OR ?) RETURNING `+approvalColumns+`, NULL`, now.UnixMilli(), call, answered)
		return err
	})
	return used, err
}

func (db *DB) ApprovalByID(ctx context.Context, id string, now time.Time) (store.Approval, error) {
	a, err := store.First(query(ctx, db, scanApproval, `SELECT `+approvalColumns+`, content FROM approvals LEFT JOIN approval_contents USING (id) WHERE id = ?`, id))
	if err == nil && a.Ended == "" && a.Expires.UnixMilli() <= now.UnixMilli() {
		a.Ended = store.Expired
	}
	return a, err
}

// approvalColumns are followed by the content, or by NULL where that is not wanted.
const approvalColumns = `id, binding, call, user, session, request, answer, awaited, implied, ended, expires`

func scanApproval(rows *sql.Rows) (a store.Approval, err error) {
	var expires int64
	err = rows.Scan(&a.ID, &a.Binding, &a.Call, &a.User, &a.Session, &a.Request, &a.Answer, &a.Awaited, &a.Implied, &a.Ended, &expires, &a.Content)
	a.Expires = time.UnixMilli(expires)
	return a, err
}

func (db *DB) PendingIDs(ctx context.Context, user string, now time.Time) ([]string, error) {
	return query(ctx, db, column[string], `SELECT id FROM approvals WHERE ended = '' AND expires > ? AND answer IS NULL AND ? IN ('', user) ORDER BY rowid`, now.UnixMilli(), user)
}
