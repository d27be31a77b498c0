package store

import (
	"context"
	"errors"
	"time"
)

// Approvals keeps requests to a person, and what they have granted.
type Approvals interface {
	// ClaimApproval returns the approval with a's binding. One that has an answer is
	// used up in the same transaction, so only one caller ever gets it. If there is
	// none, it adds a, unless a has no ID; then it returns the zero Approval.
	ClaimApproval(ctx context.Context, a Approval, now time.Time) (found Approval, err error)
	// SettleApproval gives a waiting approval its answer, which then holds for as
	// long as the request did. The first answer stands, but a no replaces an implied yes.
	SettleApproval(ctx context.Context, id string, v Verdict, now time.Time) error
	// EndApproval ends an approval that is still open. An answer that is not nil replaces its own.
	EndApproval(ctx context.Context, id, how string, answer []byte, now time.Time) error
	// GiveUpApproval ends an approval that nobody has answered, and keeps a note in place of the answer.
	GiveUpApproval(ctx context.Context, id string, note []byte, now time.Time) error
	// WithdrawApprovals ends all that a session has open.
	WithdrawApprovals(ctx context.Context, session string, now time.Time) error
	// UseApprovals ends, and returns, the approvals that were left for a call and
	// that nobody has answered. With answered set, it takes the others too.
	UseApprovals(ctx context.Context, call string, answered bool, now time.Time) (used []Approval, err error)
	// ApprovalByID returns an approval in any state, or [ErrNotFound].
	ApprovalByID(ctx context.Context, id string, now time.Time) (Approval, error)
	// PendingIDs lists the ids of a user's waiting approvals, or for "" everyone's, oldest first.
	PendingIDs(ctx context.Context, user string, now time.Time) ([]string, error)
	// AddGrants grants scopes, by their keys, to a session, and settles its approvals that need no more.
	AddGrants(ctx context.Context, session string, scopes map[string]string, answer []byte, now time.Time) error
	// Grants lists what holds for one run of a session, and drops what earlier runs had.
	Grants(ctx context.Context, session, run string) ([]Grant, error)
	// DropGrants removes a session's grants.
	DropGrants(ctx context.Context, session string) error
	// WatchApprovals calls changed soon after another machine has changed an approval, until ctx ends.
	// It may miss a change, and returns at once if there is no other machine.
	WatchApprovals(ctx context.Context, changed func())
}

const (
	// MaxPending bounds the approvals that one user has waiting.
	MaxPending = 200
	// KeptApprovals bounds the rows of one user, ended ones included.
	KeptApprovals = 1000
	// MaxGrantAge is when the grants go of a session that was never closed.
	MaxGrantAge = 90 * 24 * time.Hour
)

// How an approval ends.
const (
	Used      = "used"
	Withdrawn = "withdrawn"
	Expired   = "expired"
	// Unanswered is set by [Store.GiveUpApproval].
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
	// Content is the large part of the request. Only [Store.ApprovalByID] reads it.
	Request, Content, Answer []byte
	// Scopes is what a yes for the session would grant, as for [Store.AddGrants]. It is never read back.
	Scopes  map[string]string
	Expires time.Time
	// Awaited says that a call blocks on it, and Implied that its answer is a yes for the session to another request.
	Awaited, Implied bool
	// Ended is empty, or says how it did.
	Ended string
}

// Verdict is an answer, with as much of its meaning as the tables need.
type Verdict struct {
	Answer              []byte
	Approve, ForSession bool
}

// Grant is one thing that a person has approved for a whole session.
type Grant struct {
	// Key is a hash of what it covers, and Scope says that in words.
	Key, Scope string
	Answer     []byte
	// Run is the stretch of the session that first used it, or "".
	Run string
}
