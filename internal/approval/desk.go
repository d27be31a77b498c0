package approval

import (
	"bytes"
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

// Desk is where requests wait, shared by all processes on one state folder.
type Desk struct{ DB *store.DB }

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
func (d Desk) Claim(ctx context.Context, binding string, r Request, leave bool) (id string, _ *Answer, err error) {
	a := store.Approval{Binding: binding, User: r.User, Expires: r.Expires}
	if leave {
		a.ID = r.ID
		if a.Request, err = json.Marshal(r); err != nil {
			return "", nil, err
		}
	}
	if a, err = d.DB.ClaimApproval(ctx, a, time.Now()); err != nil || a.Answer == nil {
		return a.ID, nil, err
	}
	answer := new(Answer)
	return a.ID, answer, json.Unmarshal(a.Answer, answer)
}

// Await leaves r waiting while its call does, and returns the answer. It looks
// for one each time that pause returns, and withdraws r if pause fails.
func (d Desk) Await(ctx context.Context, r Request, pause func() error) (Answer, error) {
	r.binding = "awaited " + r.ID // no other call can claim the answer
	id, answer, err := d.Claim(ctx, r.binding, r, true)
	for err == nil && answer == nil {
		if id == "" {
			return Answer{}, errors.New("the request expired")
		}
		if err = pause(); err == nil {
			id, answer, err = d.Claim(ctx, r.binding, r, false)
		}
	}
	if err != nil {
		return Answer{}, errors.Join(err, d.Withdraw(context.WithoutCancel(ctx), r))
	}
	return *answer, nil
}

// Pending lists the requests that wait, oldest first.
func (d Desk) Pending(ctx context.Context) ([]Request, error) { return d.find(ctx, "") }

// Get returns one request that waits.
func (d Desk) Get(ctx context.Context, id string) (Request, error) {
	list, err := d.find(ctx, id)
	if err != nil {
		return Request{}, err
	}
	if id == "" || len(list) == 0 {
		return Request{}, store.ErrNotPending
	}
	return list[0], nil
}

func (d Desk) find(ctx context.Context, id string) ([]Request, error) {
	rows, err := d.DB.PendingApprovals(ctx, id, time.Now())
	list := make([]Request, len(rows))
	for i := 0; i < len(rows) && err == nil; i++ {
		err = json.Unmarshal(rows[i].Request, &list[i])
		list[i].binding = rows[i].Binding
	}
	return list, err
}

// Settle answers a request. The same call then passes, or is refused, once.
func (d Desk) Settle(ctx context.Context, id string, answer Answer) error {
	text, err := json.Marshal(answer)
	if err != nil {
		return err
	}
	return d.DB.SettleApproval(ctx, id, text, time.Now())
}
