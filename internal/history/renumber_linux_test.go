package history

import (
	"testing"

	"github.com/mitten/mitten/internal/history/journal"
)

func TestAFileThatIsRenumberedBeforeItsPartIsSealedIsKnownUnlessItHasATwin(t *testing.T) {
	file := func(inode uint64, size int64) journal.State {
		return journal.State{ID: journal.ID{Inode: inode, Born: 5}, Mode: journal.Regular, Links: 1, Modified: 7, Size: size}
	}
	r := &replay{contents: map[journal.ID]span{}, slots: map[string]*Slot{
		"from":  {Before: file(1, 10)},
		"to":    {After: file(101, 10)},
		"twin":  {Before: file(2, 20), After: file(103, 20)},
		"other": {Before: file(3, 20), After: file(102, 20)},
	}}
	r.renumber()
	for path, want := range map[string]uint64{"from": 101, "twin": 2, "other": 3} {
		if got := r.slots[path].Before.Inode; got != want {
			t.Errorf("%s held inode %d, want %d", path, got, want)
		}
	}
}
