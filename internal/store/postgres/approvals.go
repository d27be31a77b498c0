package postgres

import (
	"context"
	"time"

	"github.com/mitten/mitten/internal/store"
)

// An approval that has ended keeps its row, to say how. It gives up its binding,
// and its content, which may take megabytes.
const approvalsSchema = `
CREATE TABLE approvals (
	id       text PRIMARY KEY,
	binding  text NOT NULL UNIQUE,
	call     text NOT NULL,
	username text NOT NULL,
	session  text NOT NULL,
	request  bytea NOT NULL,
	content  bytea,
	answer   bytea,
	keys     text[],
	scopes   text[],
	expires  bigint NOT NULL,
	lifetime bigint NOT NULL,
	awaited  boolean NOT NULL,
	implied  boolean NOT NULL DEFAULT false,
	ended    text NOT NULL DEFAULT '',
	added    bigint GENERATED ALWAYS AS IDENTITY
);
CREATE INDEX approvals_by_user ON approvals (username, added);
CREATE INDEX approvals_by_expiry ON approvals (expires) WHERE ended = '';
CREATE INDEX approvals_by_session ON approvals (session) WHERE ended = '';
CREATE INDEX approvals_by_call ON approvals (call) WHERE ended = '';

CREATE FUNCTION approval_changed() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	IF new.ended <> '' THEN
		new.binding = 'ended ' || new.id;
		new.content = NULL;
	END IF;
	NOTIFY ` + approvalsChannel + `;
	RETURN new;
END $$;
CREATE TRIGGER approval_changed BEFORE INSERT OR UPDATE ON approvals FOR EACH ROW EXECUTE FUNCTION approval_changed();
`

const approvalsChannel = "mitten_approvals"

// approvalsLock is taken to ask, answer or grant, all of which happen at the pace of people.
// Looking for an answer and using it up need only the lock on its row.
const approvalsLock = "approvals"

func (db *DB) ClaimApproval(ctx context.Context, a store.Approval, now time.Time) (store.Approval, error) {
	var b batch
	if a.ID != "" {
		b.lock(approvalsLock)
		b.exec(`UPDATE approvals SET ended = 'expired' WHERE ended = '' AND expires <= $1`, now.UnixMilli())
	}
	// One session's grant is no answer for another.
	b.exec(`UPDATE approvals SET ended = 'withdrawn' WHERE binding = $1 AND implied AND session <> $2 AND expires > $3`, a.Binding, a.Session, now.UnixMilli())
	if a.ID != "" {
		leaveApproval(&b, a, now)
	}
	var used, waiting []store.Approval
	collect(&b, &used, scanApproval, `UPDATE approvals SET ended = 'used'
		WHERE binding = $1 AND ended = '' AND expires > $2 AND answer IS NOT NULL AND (NOT implied OR session = $3)
		RETURNING `+approvalColumns+`, NULL::bytea`, a.Binding, now.UnixMilli(), a.Session)
	collect(&b, &waiting, scanApproval, `SELECT `+approvalColumns+`, NULL::bytea FROM approvals WHERE binding = $1 AND ended = '' AND expires > $2`, a.Binding, now.UnixMilli())
	switch err := db.send(ctx, &b); {
	case err != nil:
		return store.Approval{}, err
	case len(used) > 0:
		used[0].Binding, used[0].Ended = a.Binding, "" // as it was found
		return used[0], nil
	case len(waiting) > 0:
		waiting[0].Answer, waiting[0].Implied = nil, false // one that came just now is for the next claim to use up
		return waiting[0], nil
	}
	return store.Approval{}, nil
}

// leaveApproval adds a, or moves the same request to a's session.
func leaveApproval(b *batch, a store.Approval, now time.Time) {
	keys, scopes := scopeColumns(a.Scopes)
	b.exec(`SELECT FROM approvals WHERE binding = $1 FOR UPDATE`, a.Binding)
	b.exec(`SELECT refuse('too many pending') FROM approvals WHERE username = $1 AND ended = '' HAVING count(*) >= $3 AND NOT bool_or(binding = $2)`,
		a.User, a.Binding, store.MaxPending)
	b.exec(`INSERT INTO approvals (id, binding, call, username, session, request, content, keys, scopes, expires, lifetime, awaited)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)
		ON CONFLICT (binding) DO UPDATE SET session = $5, keys = $8, scopes = $9 WHERE approvals.answer IS NULL`,
		a.ID, a.Binding, a.Call, a.User, a.Session, a.Request, a.Content, keys, scopes, a.Expires.UnixMilli(), a.Expires.UnixMilli()-now.UnixMilli(), a.Awaited)
	b.exec(`DELETE FROM approvals WHERE username = $1 AND ended <> ''
		AND added <= (SELECT added FROM approvals WHERE username = $1 ORDER BY added DESC LIMIT 1 OFFSET $2)`, a.User, store.KeptApprovals)
	b.exec(settleGranted+`session = $2`, now.UnixMilli(), a.Session) // a yes may have come since the caller looked
}

func (db *DB) SettleApproval(ctx context.Context, id string, v store.Verdict, now time.Time) error {
	var b batch
	b.lock(approvalsLock)
	b.exec(`WITH settled AS (
			UPDATE approvals SET answer = $1, implied = false, expires = greatest(expires, $2 + lifetime)
			WHERE id = $3 AND ended = '' AND expires > $2 AND (answer IS NULL OR implied AND NOT $4) RETURNING id
		) SELECT refuse('not pending') WHERE NOT EXISTS (SELECT FROM settled)`, v.Answer, now.UnixMilli(), id, v.Approve)
	if v.Approve && v.ForSession {
		addGrants(&b, `SELECT session, keys, scopes FROM approvals WHERE id = $3`, v.Answer, now, id)
		b.exec(settleGranted+`session = (SELECT session FROM approvals WHERE id = $2)`, now.UnixMilli(), id)
	}
	return db.send(ctx, &b)
}

func (db *DB) EndApproval(ctx context.Context, id, how string, answer []byte, now time.Time) error {
	return db.execOrLater(ctx, `UPDATE approvals SET ended = $1, answer = coalesce($2, answer) WHERE id = $3 AND ended = '' AND expires > $4`, how, answer, id, now.UnixMilli())
}

func (db *DB) GiveUpApproval(ctx context.Context, id string, note []byte, now time.Time) error {
	return exec(ctx, db, `UPDATE approvals SET ended = 'unanswered', answer = $1 WHERE id = $2 AND ended = '' AND answer IS NULL AND expires > $3`, note, id, now.UnixMilli())
}

func (db *DB) WithdrawApprovals(ctx context.Context, session string, now time.Time) error {
	return exec(ctx, db, `UPDATE approvals SET ended = 'withdrawn' WHERE ended = '' AND expires > $1 AND session = $2`, now.UnixMilli(), session)
}

func (db *DB) UseApprovals(ctx context.Context, call string, answered bool, now time.Time) ([]store.Approval, error) {
	return query(ctx, db, scanApproval, `UPDATE approvals SET ended = 'used'
		WHERE ended = '' AND expires > $1 AND call = $2 AND NOT awaited AND (answer IS NULL OR $3) RETURNING `+approvalColumns+`, NULL::bytea`, now.UnixMilli(), call, answered)
}

func (db *DB) ApprovalByID(ctx context.Context, id string, now time.Time) (store.Approval, error) {
	a, err := store.First(query(ctx, db, scanApproval, `SELECT `+approvalColumns+`, content FROM approvals WHERE id = $1`, id))
	if err == nil && a.Ended == "" && a.Expires.UnixMilli() <= now.UnixMilli() {
		a.Ended = store.Expired
	}
	return a, err
}

// approvalColumns are followed by the content, or by NULL where that is not wanted.
const approvalColumns = `id, binding, call, username, session, request, answer, awaited, implied, ended, expires`

func scanApproval(r row) (a store.Approval, err error) {
	var expires int64
	err = r.Scan(&a.ID, &a.Binding, &a.Call, &a.User, &a.Session, &a.Request, &a.Answer, &a.Awaited, &a.Implied, &a.Ended, &expires, &a.Content)
	a.Expires = time.UnixMilli(expires)
	return a, err
}

func (db *DB) PendingIDs(ctx context.Context, user string, now time.Time) ([]string, error) {
	return query(ctx, db, column[string], `SELECT id FROM approvals WHERE ended = '' AND expires > $1 AND answer IS NULL AND $2 IN ('', username) ORDER BY added`, now.UnixMilli(), user)
}
