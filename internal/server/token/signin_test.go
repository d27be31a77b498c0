package token

import (
	"errors"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/sqlite"
)

func TestTheTokensOfSignInsDoNotPileUp(t *testing.T) {
	db, err := sqlite.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	made := func(secret string, _ store.Token, err error) string {
		if err != nil {
			t.Fatal(err)
		}
		return secret
	}
	ctx := t.Context()
	want := map[string]error{
		made(Issue(ctx, db, "ada", Agent, 0)):                   nil,
		made(Issue(ctx, db, "ada", Agent, time.Nanosecond)):     ErrExpired,
		made(SignIn(ctx, db, "kim", Approver, time.Hour)):       nil,
		made(SignIn(ctx, db, "kim", Approver, time.Nanosecond)): ErrUnknown,
		made(SignIn(ctx, db, "ada", Approver, time.Hour)):       ErrUnknown,
	}
	for range maxSignIns {
		want[made(SignIn(ctx, db, "ada", Approver, time.Hour))] = nil
	}
	for secret, reason := range want {
		if found, err := Verify(ctx, db, secret); !errors.Is(err, reason) {
			t.Errorf("%v gives %v, want %v", found, err, reason)
		}
	}
}
