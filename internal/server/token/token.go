// Package token issues and checks the tokens that a server's users present.
package token

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/store"
)

// Prefix begins every token.
const Prefix = "mitten_"

// IDLength is that of the id which follows.
const IDLength = 8

// The roles. Each of the first three may do all that the one before it may. The last only reads /metrics.
const (
	Agent    = "agent"
	Approver = "approver"
	Admin    = "admin"
	Metrics  = "metrics"
)

// Roles lists them in that order.
var Roles = []string{Agent, Approver, Admin, Metrics}

// The reasons why a token is refused.
var (
	ErrUnknown = errors.New("the token is not known")
	ErrRevoked = errors.New("the token was revoked")
	ErrExpired = errors.New("the token has expired")
)

// IsName reports whether text may name a user or a session. Such a name is safe as a folder's.
func IsName(text string) bool {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
	return text != "" && len(text) <= 64 && strings.Contains(letters, text[:1]) && strings.Trim(text, letters+".-@") == ""
}

// NameRule words what [IsName] checks.
const NameRule = `use up to 64 ASCII letters, digits, "_", ".", "-" and "@", and start with none of the last three`

// Check says what is wrong with a user or a role.
func Check(user, role string) error {
	if !IsName(user) {
		return fmt.Errorf("%.80q cannot name a user: %s", user, NameRule)
	}
	if !slices.Contains(Roles, role) {
		return fmt.Errorf("%.80q is not a role: write agent, approver, admin or metrics", role)
	}
	return nil
}

// Issue makes a token and returns its text, of which only a hash is kept. A lifetime of 0 never ends.
func Issue(ctx context.Context, db store.Store, user, role string, lifetime time.Duration) (string, store.Token, error) {
	return issue(ctx, db, newID(), user, role, lifetime)
}

func newID() string { return strings.ToLower(rand.Text()[:IDLength]) }

func issue(ctx context.Context, db store.Store, id, user, role string, lifetime time.Duration) (string, store.Token, error) {
	t := store.Token{ID: id, User: user, Role: role, Created: time.Now()}
	if err := Check(user, role); err != nil {
		return "", t, err
	}
	if lifetime > 0 {
		t.Expires = t.Created.Add(lifetime)
	}
	text := Prefix + t.ID + "_" + rand.Text()
	t.Hash = hash(text)
	return text, t, db.AddToken(ctx, t)
}

// ID returns the id within a token's text. Any other text it returns as it is.
func ID(text string) string {
	id, _, _ := strings.Cut(strings.TrimPrefix(text, Prefix), "_")
	return id
}

// Verify returns the token with this text, if it still holds.
func Verify(ctx context.Context, db store.Store, text string) (store.Token, error) {
	return holding(db.TokenByHash(ctx, hash(text)))
}

// VerifyID returns the token with this id, if it still holds. An id is no secret, so this authenticates nobody.
func VerifyID(ctx context.Context, db store.Store, id string) (store.Token, error) {
	return holding(db.TokenByID(ctx, id))
}

func holding(t store.Token, err error) (store.Token, error) {
	if errors.Is(err, store.ErrNotFound) {
		return t, ErrUnknown
	} else if err != nil {
		return t, err
	}
	return t, Holds(t)
}

// Holds returns why a token no longer holds, or nil.
func Holds(t store.Token) error {
	switch {
	case t.Revoked:
		return ErrRevoked
	case !t.Expires.IsZero() && !time.Now().Before(t.Expires):
		return ErrExpired
	}
	return nil
}

// The secret has 130 random bits, so a fast hash with no salt is enough.
func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}
