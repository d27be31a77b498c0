package approval

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/store"
)

// The states of a request that is still open. The store names those in which it ends.
const (
	Waiting  = "waiting"
	Approved = "approved"
	Denied   = "denied"
)

// Status is a request, and what has become of it. One that has ended has no Arguments or Preview.
type Status struct {
	Request
	State string `json:"state"`
	// CallWaits says that a live call is blocked on it. Otherwise the agent must repeat the call.
	CallWaits bool    `json:"call_waits"`
	Answer    *Answer `json:"answer,omitempty"`
	// Implied says that Answer is a yes for the session to another request.
	Implied bool `json:"implied,omitempty"`

	excuse string // why nobody could be asked
}

// Status looks a request up in any state. An unknown id gives [store.ErrNotPending].
func (q Queue) Status(ctx context.Context, id string) (s Status, err error) {
	a, err := q.DB.ApprovalByID(ctx, id, time.Now())
	if err == nil && a.Awaited && a.Ended == "" {
		if err = q.sweep(ctx, a.ID); err == nil {
			a, err = q.DB.ApprovalByID(ctx, id, time.Now())
		}
	}
	if errors.Is(err, store.ErrNotFound) {
		return s, fmt.Errorf("%w: the id is mistyped, or long past", store.ErrNotPending)
	} else if err != nil {
		return s, err
	}
	if err = json.Unmarshal(a.Request, &s.Request); err == nil && a.Content != nil {
		err = json.Unmarshal(a.Content, &s.Request)
	}
	if err == nil && a.Answer != nil {
		err = json.Unmarshal(a.Answer, &s.Answer)
	}
	s.binding, s.Session, s.Expires = a.Binding, a.Session, a.Expires
	s.CallWaits, s.Implied = a.Awaited && a.Ended == "", a.Implied
	switch {
	case a.Ended == store.Unanswered && s.Answer != nil:
		s.State, s.excuse, s.Answer = store.Withdrawn, s.Answer.Reason, nil
	case a.Ended != "":
		s.State = a.Ended
	case s.Answer == nil:
		s.State = Waiting
	case s.Answer.Approve:
		s.State = Approved
	default:
		s.State = Denied
	}
	return s, err
}

// Get returns one request that waits. The error for any other says what became of it.
func (q Queue) Get(ctx context.Context, id string) (Request, error) {
	s, err := q.Status(ctx, id)
	if err == nil && s.State != Waiting {
		return Request{}, s.notPending()
	}
	return s.Request, err
}

// PendingIDs lists a user's requests that wait, or for "" everyone's, oldest first.
func (q Queue) PendingIDs(ctx context.Context, user string) ([]string, error) {
	if err := q.Sweep(ctx); err != nil {
		return nil, err
	}
	return q.DB.PendingIDs(ctx, user, time.Now())
}

// Pending lists the requests that wait, oldest first.
func (q Queue) Pending(ctx context.Context) (list []Status, err error) {
	ids, err := q.PendingIDs(ctx, "")
	for _, id := range ids {
		s, err := q.Status(ctx, id)
		if err != nil {
			return nil, err
		} else if s.State == Waiting {
			list = append(list, s)
		}
	}
	return list, err
}

func (s Status) notPending() error { return fmt.Errorf("%w: %s", store.ErrNotPending, s.Story()) }

// Story says in a clause what has become of the request.
func (s Status) Story() string {
	if s.Answer == nil {
		switch {
		case s.State == store.Used:
			return "the call has since been made again, and decided without this request"
		case s.State == store.Withdrawn:
			return "it was withdrawn, because its call or its session ended"
		case s.State == store.Expired:
			return "it expired unanswered"
		case s.CallWaits:
			return "its call waits for the answer"
		}
		return "no call waits, so the agent gets the answer when it repeats the call"
	}
	verdict := "it was denied"
	if s.Answer.Approve {
		verdict = "it was approved"
	}
	if s.Answer.Approve && s.Answer.ForSession {
		verdict += " for the session"
	} else if s.Answer.Approve && s.Answer.Remember {
		verdict += " for the workspace"
	}
	if s.Answer.By != "" {
		verdict += " by " + display.Escape(s.Answer.By, "")
	}
	switch s.State {
	case store.Used:
		return verdict + ", and the call has had that answer"
	case store.Withdrawn:
		return verdict + ", but its call or its session ended before it had that answer"
	case store.Expired:
		return verdict + ", but the answer expired unused"
	}
	return verdict + ", and no call has had that answer yet"
}
