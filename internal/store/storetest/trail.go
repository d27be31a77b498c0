package storetest

import (
	"errors"
	"testing"

	"github.com/mitten/mitten/internal/store"
)

// What a trail means is tested in package audit, whose tests run on every store too.

func addEntry(c store.Chain) error {
	c.Head().Seq++
	return c.Insert(store.Entry{Seq: c.Head().Seq, Kind: store.KindCall})
}

func aFailedWriteLeavesNothing(t *testing.T, open Open) {
	db, own := open(), errors.New("no")
	fail := func(c store.Chain) error { return errors.Join(addEntry(c), own) }
	refused(t, db.WriteChain(t.Context(), fail), own)
	must(t, db.WriteChain(t.Context(), addEntry))
	refused(t, db.WriteChain(t.Context(), fail), own)
	expect(t, store.Position{1})(db.LastEntries(t.Context()))
}

// manyOpenAndWrite has some writes fail, among others with which they may share a commit.
func manyOpenAndWrite(t *testing.T, open Open) {
	own := errors.New("no")
	expect(t, 11)(race(t, open, func(db store.Store, i int) (bool, error) {
		return winUnless(db.WriteChain(t.Context(), func(c store.Chain) error {
			if err := addEntry(c); err != nil || i%3 != 1 {
				return err
			}
			return own
		}), own)
	}), nil)
	expect(t, store.Position{11})(open().LastEntries(t.Context()))
}
