package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"runtime"
	"testing"
)

func TestAWriteThatIsCancelledSaysSo(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := openIn(t, t.TempDir()).write(ctx, func(tx *sql.Tx) (err error) {
		for cancel(); err == nil; runtime.Gosched() {
			_, err = tx.Exec("SELECT 1")
		}
		return err
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
