package keep

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/hostfs"
)

// slowHost does something while it opens an entry, which has no history.
type slowHost struct {
	Host
	meanwhile func()
}

func (h slowHost) Open(uint64) (Opened, error) {
	h.meanwhile()
	return Opened{Rules: protect.Rules{Contained: true}, Journal: -1, Lock: -1}, nil
}

func TestNoChangeIsMadeForACallerThatWasKilledMeanwhile(t *testing.T) {
	for _, killed := range []bool{false, true} {
		dir, alive := hostfs.Real(t.TempDir()), true
		file := filepath.Join(dir, "file")
		k, err := New(slowHost{meanwhile: func() { alive = !killed }}, wire.Writes{Roots: []wire.Root{{Kind: wire.Kept, At: dir, Host: dir}}})
		folder, opening := os.Open(dir)
		if err := errors.Join(err, opening, os.WriteFile(file, nil, 0o600)); err != nil {
			t.Fatal(err)
		}
		err = k.Remove(Caller{Mark: 1, Alive: func() bool { return alive }}, Place{FD: int(folder.Fd()), Name: "file"}, 0)
		if _, missing := os.Stat(file); errors.Is(err, unix.ESRCH) != killed || (missing == nil) != killed {
			t.Errorf("killed %v: the removal gave %v, and a look at the file %v", killed, err, missing)
		}
		k.Cut(1)
		k.Close()
		_ = folder.Close()
	}
}
