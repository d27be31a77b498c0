package store

import (
	"context"
	"database/sql"
	"errors"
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

// MaxPending bounds the approvals that one user has waiting.
const MaxPending = 200

// Errors of approvals.
var (
	ErrTooManyPending = errors.New("too many approvals are waiting")
	ErrNotPending     = errors.New("no such request is waiting: it was settled, it expired, or the id is mistyped")
)

// Approval is a request to a person. Its Answer is nil until it is settled.
type Approval struct {
	// Binding is a hash of all that the answer holds for.
	ID, Binding, User string
	Request, Answer   []byte
	Expires           time.Time
}

// ClaimApproval returns the approval with a's binding. One that has an answer is
// removed in the same transaction, so only one caller ever gets it. If there is
// none, it adds a, unless a has no ID; then it returns the zero Approval.
func (db *DB) ClaimApproval(ctx context.Context, a Approval, now time.Time) (found Approval, err error) {
	full := false
	err = db.write(ctx, func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, `DELETE FROM approvals WHERE expires <= ?`, now.UnixMilli()); err != nil {
			return err
		}
		found, err = scanApproval(tx.QueryRowContext(ctx, selectApprovals+`WHERE binding = ?`, a.Binding))
		switch {
		case err == nil && found.Answer != nil:
			_, err = tx.ExecContext(ctx, `DELETE FROM approvals WHERE id = ?`, found.ID)
			return err
		case !errors.Is(err, sql.ErrNoRows):
			return err
		case a.ID == "":
			found = Approval{}
			return nil
		}
		var waiting int
		if err := tx.QueryRowContext(ctx, `SELECT count(*) FROM approvals WHERE user = ?`, a.User).Scan(&waiting); err != nil {
			return err
		}
		if full = waiting >= MaxPending; full {
			return nil
		}
		found = a
		_, err = tx.ExecContext(ctx, `INSERT INTO approvals (id, binding, user, request, expires) VALUES (?, ?, ?, ?, ?)`,
			a.ID, a.Binding, a.User, a.Request, a.Expires.UnixMilli())
		return err
	})
	if err == nil && full {
		err = ErrTooManyPending
	}
	return found, err
}

// SettleApproval gives a waiting approval its answer. The first answer stands.
func (db *DB) SettleApproval(ctx context.Context, id string, answer []byte, now time.Time) error {
	var settled int64
	err := db.write(ctx, func(tx *sql.Tx) error {
		result, err := tx.ExecContext(ctx, `UPDATE approvals SET answer = ? WHERE id = ? AND answer IS NULL AND expires > ?`,
			answer, id, now.UnixMilli())
		if err == nil {
			settled, err = result.RowsAffected()
		}
		return err
	})
	if err == nil && settled == 0 {
		return ErrNotPending
	}
	return err
}

// PendingApprovals lists those that wait for an answer, oldest first. An id narrows it to that one.
func (db *DB) PendingApprovals(ctx context.Context, id string, now time.Time) ([]Approval, error) {
	rows, err := db.sql.QueryContext(ctx, selectApprovals+`WHERE answer IS NULL AND expires > ? AND ? IN ('', id) ORDER BY rowid`,
		now.UnixMilli(), id)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var list []Approval
	for rows.Next() {
		a, err := scanApproval(rows)
		if err != nil {
			return nil, err
		}
		list = append(list, a)
	}
	return list, rows.Err()
}

const selectApprovals = `SELECT id, binding, user, request, answer, expires FROM approvals `

func scanApproval(row interface{ Scan(...any) error }) (a Approval, err error) {
	var expires int64
	err = row.Scan(&a.ID, &a.Binding, &a.User, &a.Request, &a.Answer, &expires)
	a.Expires = time.UnixMilli(expires)
	return a, err
}

// PendingIDs lists the ids of a user's waiting approvals, or for "" everyone's, oldest first.
func (db *DB) PendingIDs(ctx context.Context, user string, now time.Time) ([]string, error) {
	scan := func(rows *sql.Rows) (id string, err error) {
		err = rows.Scan(&id)
		return id, err
	}
	return query(ctx, db, scan, `SELECT id FROM approvals WHERE answer IS NULL AND expires > ? AND ? IN ('', user) ORDER BY rowid`, now.UnixMilli(), user)
}
