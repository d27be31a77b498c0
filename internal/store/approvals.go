package store

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"time"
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

const (
	// MaxPending bounds the approvals that one user has waiting.
	MaxPending = 200
	// keptApprovals bounds the rows of one user, ended ones included.
	keptApprovals = 1000
)

// How an approval ends.
const (
	Used      = "used"
	Withdrawn = "withdrawn"
	Expired   = "expired"
	// Unanswered is set by [DB.GiveUpApproval].
	Unanswered = "unanswered"
)

// Errors of approvals.
var (
	ErrTooManyPending = errors.New("too many approvals are waiting")
	ErrNotPending     = errors.New("no such request is waiting")
)

// Approval is a request to a person. Its Answer is nil until it is settled.
type Approval struct {
	// Binding is a hash of all that the answer holds for, and Call one of the call alone.
	ID, Binding, Call, User, Session string
	// Content is the large part of the request. Only [DB.ApprovalByID] reads it.
	Request, Content, Answer []byte
	// Scopes is what a yes for the session would grant, as for [DB.AddGrants]. It is never read back.
	Scopes  map[string]string
	Expires time.Time
	// Awaited says that a call blocks on it, and Implied that its answer is a yes for the session to another request.
	Awaited, Implied bool
	// Ended is empty, or says how it did.
	Ended string
}

// Folder returns the state folder.
func (db *DB) Folder() string { return filepath.Dir(db.path) }

// ClaimApproval returns the approval with a's binding. One that has an answer is
// used up in the same transaction, so only one caller ever gets it. If there is
// none, it adds a, unless a has no ID; then it returns the zero Approval.
func (db *DB) ClaimApproval(ctx context.Context, a Approval, now time.Time) (found Approval, err error) {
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
		found, err = scanApproval(tx.QueryRow(selectApprovals+`WHERE binding = ? AND ended = ''`, a.Binding))
		if errors.Is(err, sql.ErrNoRows) {
			found, err = Approval{}, nil
		} else if found.Answer != nil {
			_, err = tx.Exec(`UPDATE approvals SET ended = 'used' WHERE id = ?`, found.ID)
		}
		return err
	})
	return found, err
}

// leaveApproval adds a, or moves the same request to a's session.
func leaveApproval(tx *sql.Tx, a Approval, now time.Time) error {
	var same, waiting int
	err := tx.QueryRow(`SELECT count(*) FILTER (WHERE binding = ?), count(*) FROM approvals WHERE user = ? AND ended = ''`, a.Binding, a.User).Scan(&same, &waiting)
	switch {
	case err != nil:
	case same > 0:
		_, err = tx.Exec(`UPDATE approvals SET session = ?, scopes = ? WHERE binding = ? AND answer IS NULL`, a.Session, scopesJSON(a.Scopes), a.Binding)
	case waiting >= MaxPending:
		err = ErrTooManyPending
	default:
		_, err = tx.Exec(`INSERT INTO approvals (id, binding, call, user, session, request, scopes, expires, lifetime, awaited)
				VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?8 - ?9, ?10);
			INSERT INTO approval_contents SELECT ?1, ?11 WHERE ?11 IS NOT NULL;
			DELETE FROM approvals WHERE user = ?4 AND ended <> ''
				AND rowid <= (SELECT rowid FROM approvals WHERE user = ?4 ORDER BY rowid DESC LIMIT 1 OFFSET ?12)`,
			a.ID, a.Binding, a.Call, a.User, a.Session, a.Request, scopesJSON(a.Scopes), a.Expires.UnixMilli(), now.UnixMilli(), a.Awaited, a.Content, keptApprovals)
	}
	if err != nil {
		return err
	}
	return settleGranted(tx, a.Session, now) // a yes may have come since the caller looked
}

// Verdict is an answer, with as much of its meaning as the tables need.
type Verdict struct {
	Answer              []byte
	Approve, ForSession bool
}

// SettleApproval gives a waiting approval its answer, which then holds for as
// long as the request did. The first answer stands, but a no replaces an implied yes.
func (db *DB) SettleApproval(ctx context.Context, id string, v Verdict, now time.Time) error {
	return db.write(ctx, func(tx *sql.Tx) error {
		var session string
		var scopes sql.NullString
		err := tx.QueryRow(`UPDATE approvals SET answer = ?1, implied = 0, expires = max(expires, ?2 + lifetime)
			WHERE id = ?3 AND ended = '' AND expires > ?2 AND (answer IS NULL OR implied AND NOT ?4) RETURNING session, scopes`,
			v.Answer, now.UnixMilli(), id, v.Approve).Scan(&session, &scopes)
		if errors.Is(err, sql.ErrNoRows) {
			return ErrNotPending
		} else if err != nil || !v.Approve || !v.ForSession {
			return err
		}
		return addGrants(tx, session, scopes, v.Answer, now)
	})
}

// EndApproval ends an approval that is still open. An answer that is not nil replaces its own.
func (db *DB) EndApproval(ctx context.Context, id, how string, answer []byte, now time.Time) error {
	_, err := db.exec(ctx, `UPDATE approvals SET ended = ?, answer = coalesce(?, answer) WHERE id = ? AND ended = '' AND expires > ?`, how, answer, id, now.UnixMilli())
	return err
}

// GiveUpApproval ends an approval that nobody has answered, and keeps a note in place of the answer.
func (db *DB) GiveUpApproval(ctx context.Context, id string, note []byte, now time.Time) error {
	_, err := db.exec(ctx, `UPDATE approvals SET ended = 'unanswered', answer = ? WHERE id = ? AND ended = '' AND answer IS NULL AND expires > ?`, note, id, now.UnixMilli())
	return err
}

// WithdrawApprovals ends all that a session has open.
func (db *DB) WithdrawApprovals(ctx context.Context, session string, now time.Time) error {
	_, err := db.exec(ctx, `UPDATE approvals SET ended = 'withdrawn' WHERE ended = '' AND expires > ? AND session = ?`, now.UnixMilli(), session)
	return err
}

// UseApprovals ends, and returns, the approvals that were left for a call and
// that nobody has answered. With answered set, it takes the others too.
func (db *DB) UseApprovals(ctx context.Context, call string, answered bool, now time.Time) (used []Approval, err error) {
	err = db.write(ctx, func(tx *sql.Tx) error {
		rows, err := tx.Query(`UPDATE approvals SET ended = 'used'
			WHERE ended = '' AND expires > ? AND call = ? AND NOT awaited AND (answer IS NULL OR ?) RETURNING `+approvalColumns, now.UnixMilli(), call, answered)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			a, err := scanApproval(rows)
			if err != nil {
				return err
			}
			used = append(used, a)
		}
		return rows.Err()
	})
	return used, err
}

// ApprovalByID returns an approval in any state, or [ErrNotFound].
func (db *DB) ApprovalByID(ctx context.Context, id string, now time.Time) (Approval, error) {
	scan := func(rows *sql.Rows) (Approval, error) {
		var content []byte
		a, err := scanApproval(rows, &content)
		if a.Content = content; a.Ended == "" && a.Expires.UnixMilli() <= now.UnixMilli() {
			a.Ended = Expired
		}
		return a, err
	}
	return first(query(ctx, db, scan, `SELECT `+approvalColumns+`, content FROM approvals LEFT JOIN approval_contents USING (id) WHERE id = ?`, id))
}

const (
	approvalColumns = `id, binding, call, user, session, request, answer, awaited, implied, ended, expires`
	selectApprovals = `SELECT ` + approvalColumns + ` FROM approvals `
)

func scanApproval(row interface{ Scan(...any) error }, more ...any) (a Approval, err error) {
	var expires int64
	err = row.Scan(append([]any{&a.ID, &a.Binding, &a.Call, &a.User, &a.Session, &a.Request, &a.Answer, &a.Awaited, &a.Implied, &a.Ended, &expires}, more...)...)
	a.Expires = time.UnixMilli(expires)
	return a, err
}

// PendingIDs lists the ids of a user's waiting approvals, or for "" everyone's, oldest first.
func (db *DB) PendingIDs(ctx context.Context, user string, now time.Time) ([]string, error) {
	scan := func(rows *sql.Rows) (id string, err error) {
		err = rows.Scan(&id)
		return id, err
	}
	return query(ctx, db, scan, `SELECT id FROM approvals WHERE ended = '' AND expires > ? AND answer IS NULL AND ? IN ('', user) ORDER BY rowid`, now.UnixMilli(), user)
}
