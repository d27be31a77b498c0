package approval

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/store"
)

// DefaultExpiry is how long a request, and then its answer, holds.
const DefaultExpiry = 15 * time.Minute

// Queue is where requests wait, shared by all processes on one store.
type Queue struct{ DB store.Store }

// NewID returns an id that is easy to type.
func NewID() string { return strings.ToLower(rand.Text()[:12]) }

// Bind hashes all that an answer holds for. The order of keys in JSON, and its spacing, do not count.
func Bind(parts ...any) (string, error) {
	text, err := json.Marshal(parts)
	if err != nil {
		return "", err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var canonical any
	if err := decoder.Decode(&canonical); err != nil {
		return "", err
	}
	hash := sha256.New()
	err = json.NewEncoder(hash).Encode(canonical)
	return hex.EncodeToString(hash.Sum(nil)), err
}

// Claim uses up the answer for a binding, if a person has given one. Otherwise,
// with leave set, it leaves r waiting, unless the same request waits already.
// It returns the id of the request that was answered or that waits.
func (q Queue) Claim(ctx context.Context, binding string, r Request, leave bool) (id string, _ *Answer, err error) {
	a := store.Approval{Binding: binding, User: r.User, Session: r.Session}
	if leave {
		a.ID, a.Call, a.Scopes, a.Expires, a.Awaited = r.ID, r.call, r.grants, r.Expires, binding == awaited(r)
		if a.Content, err = json.Marshal(map[string]any{"arguments": r.Arguments, "preview": r.Preview}); err != nil {
			return "", nil, err
		}
		r.Arguments, r.Preview = nil, ""
		if a.Request, err = json.Marshal(r); err != nil {
			return "", nil, err
		}
	}
	if a, err = q.DB.ClaimApproval(ctx, a, time.Now()); err != nil || a.Answer == nil {
		return a.ID, nil, err
	}
	answer := new(Answer)
	return a.ID, answer, json.Unmarshal(a.Answer, answer)
}

// awaited is a binding under which no other call can claim r's answer.
func awaited(r Request) string { return "awaited " + r.ID }

// Causes for which a call stops asking.
var (
	// ErrGranted ends the context of a question that a yes for the session has answered.
	ErrGranted = errors.New("it was approved for the session meanwhile")
	// ErrNobody is for an approver that could not put the question to a person. The request then stays, under an id.
	ErrNobody = errors.New("no person was asked")
)

// Await leaves r waiting while its call does, and returns the answer. It looks
// for one each time that pause returns, and withdraws r if pause fails.
func (q Queue) Await(ctx context.Context, r Request, pause func() error) (Answer, error) {
	// No claim is cut off, or an answer that came at the last moment could be lost.
	uncancelled := context.WithoutCancel(ctx)
	id, answer, err := q.Claim(uncancelled, awaited(r), r, true)
	for err == nil && answer == nil && id != "" {
		stopped := pause()
		if stopped == nil || !time.Now().Before(r.Expires) || errors.Is(context.Cause(ctx), ErrGranted) {
			id, answer, err = q.Claim(uncancelled, awaited(r), r, false)
		}
		if errors.Is(err, store.ErrUnavailable) { // the request outlasts that, so its call does too
			id, err = r.ID, nil
		}
		err = cmp.Or(err, stopped)
	}
	switch {
	case answer != nil:
		return *answer, nil
	case err != nil:
		return Answer{}, errors.Join(err, q.DB.EndApproval(uncancelled, r.ID, store.Withdrawn, nil, time.Now()))
	}
	s, err := q.Status(uncancelled, r.ID)
	return Answer{}, cmp.Or(err, errors.New(cmp.Or(s.excuse, s.Story())))
}

// Settle answers a request. The same call then passes, or is refused, once. A
// yes for the session holds at once, and settles the session's requests that it covers.
func (q Queue) Settle(ctx context.Context, id string, answer Answer) error {
	err := q.DB.SettleApproval(ctx, id, store.Verdict{Answer: answer.encode(), Approve: answer.Approve, ForSession: answer.ForSession}, time.Now())
	if errors.Is(err, store.ErrNotPending) {
		s, err := q.Status(ctx, id)
		return cmp.Or(err, s.notPending())
	}
	return err
}

// GiveUp withdraws a request that nobody could be asked about. A call that waits is told why.
func (q Queue) GiveUp(ctx context.Context, id, why string) error {
	return q.DB.GiveUpApproval(ctx, id, Answer{Reason: why}.encode(), time.Now())
}

// Conclude ends the requests that were left for a call which has now been decided
// without them. With answered set it uses up their answers too, and returns any no.
// id is that of one of them.
func (q Queue) Conclude(ctx context.Context, call string, answered bool) (id string, no *Answer, err error) {
	used, err := q.DB.UseApprovals(ctx, call, answered, time.Now())
	for _, a := range used {
		id = a.ID
		if a.Answer == nil {
			continue
		}
		answer := new(Answer)
		if err := json.Unmarshal(a.Answer, answer); err != nil || !answer.Approve {
			return id, answer, err
		}
	}
	return id, nil, err
}

// Grant makes a yes hold for the scopes of r, in r's session.
func (q Queue) Grant(ctx context.Context, r Request, yes Answer) error {
	return q.DB.AddGrants(ctx, r.Session, r.grants, yes.encode(), time.Now())
}

// Grants maps the keys that are granted in one run of a session to who said yes.
func (q Queue) Grants(ctx context.Context, session, run string) (map[string]string, error) {
	list, err := q.DB.Grants(ctx, session, run)
	if err != nil {
		return nil, err
	}
	by := map[string]string{}
	for _, grant := range list {
		var yes Answer
		if err := json.Unmarshal(grant.Answer, &yes); err != nil {
			return nil, err
		}
		by[grant.Key] = yes.By
	}
	return by, nil
}

func (a Answer) encode() []byte {
	text, _ := json.Marshal(a) // plain data always encodes
	return text
}
