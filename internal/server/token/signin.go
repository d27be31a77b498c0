package token

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/store"
)

const (
	// signInMark begins the id of a sign-in's token. No other id can, since base32 lacks this digit.
	signInMark = "0"
	// maxSignIns is how many such tokens are kept for one user.
	maxSignIns = 20
)

// IsSignIn reports whether the token with this id came from [SignIn].
func IsSignIn(id string) bool { return strings.HasPrefix(id, signInMark) }

// SignIn is [Issue] for a person who has signed in. So that such tokens do not pile
// up, it first removes all that have expired, and this user's oldest beyond the limit.
func SignIn(ctx context.Context, db store.Store, user, role string, lifetime time.Duration) (string, store.Token, error) {
	tokens, err := db.Tokens(ctx)
	if err != nil {
		return "", store.Token{}, err
	}
	kept := 1
	for _, t := range slices.Backward(tokens) {
		expired := !time.Now().Before(t.Expires)
		switch {
		case !IsSignIn(t.ID) || !expired && t.User != user:
		case !expired && kept < maxSignIns:
			kept++
		default:
			if err := db.RemoveToken(ctx, t.ID); err != nil {
				return "", store.Token{}, err
			}
		}
	}
	return issue(ctx, db, signInMark+newID()[1:], user, role, lifetime)
}
