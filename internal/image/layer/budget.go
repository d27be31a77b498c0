package layer

import "fmt"

// A Budget is what the layers of one image may still unpack to. Sparse files count in full.
type Budget struct{ Bytes, Entries int64 }

const (
	maxBytes   = 128 << 30
	maxEntries = 4_000_000
)

// FullBudget is the budget of one image or checkpoint.
func FullBudget() *Budget { return &Budget{Bytes: maxBytes, Entries: maxEntries} }

var (
	// ErrTooLarge says that a budget has no bytes left.
	ErrTooLarge = fmt.Errorf("it unpacks to more than %d GiB", maxBytes>>30)
	errTooMany  = fmt.Errorf("it has more than %d files", maxEntries)
)

func (b *Budget) spend(bytes, entries int64) error {
	switch {
	case bytes > b.Bytes:
		return ErrTooLarge
	case entries > b.Entries:
		return errTooMany
	}
	b.Bytes, b.Entries = b.Bytes-bytes, b.Entries-entries
	return nil
}
