package sqlite

import (
	"testing"

	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/storetest"
)

func TestTheSuite(t *testing.T) {
	storetest.Run(t, func(t *testing.T) storetest.Open {
		dir := t.TempDir()
		return func() store.Store { return openIn(t, dir) }
	})
}
