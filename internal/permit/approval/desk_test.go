package approval

import (
	"errors"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/store"
)

func TestAnUnusedYesExpires(t *testing.T) {
	db, err := store.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	desk, expires := Desk{DB: db}, time.Now().Add(time.Hour)
	for offset, holds := range map[time.Duration]bool{-time.Second: true, time.Second: false} {
		id, _, err := desk.Claim(t.Context(), "call", Request{ID: NewID(), Expires: expires}, true)
		if err = errors.Join(err, desk.Settle(t.Context(), id, Answer{Approve: true})); err != nil {
			t.Fatal(err)
		}
		found, err := db.ClaimApproval(t.Context(), store.Approval{Binding: "call"}, expires.Add(offset))
		if err != nil || (found.Answer != nil) != holds {
			t.Errorf("%v from its expiry: the answer is %q, %v", offset, found.Answer, err)
		}
	}
}
