//go:build amd64 || arm64

package moves

import (
	"io"

	"github.com/mitten/mitten/internal/box/plan/secretfile"
	"github.com/mitten/mitten/internal/image/checkpoint/tree"
	"github.com/mitten/mitten/internal/image/owners"
)

type vouched = secretfile.Vouched

var vouch = secretfile.Vouch

func hasUsers() bool { return owners.Find().Real() }

// pack runs in a worker.
func pack(dirs []string, _ io.Reader, out io.Writer) (total int64, err error) {
	for _, dir := range dirs {
		size, err := tree.Pack(out, dir)
		if total += size; err != nil {
			return 0, err
		}
	}
	return total, nil
}

// unpack runs in a worker.
func unpack(r unpackRequest, in io.Reader, _ io.Writer) (bool, error) {
	for _, dir := range r.Dirs {
		if err := tree.Unpack(in, tree.Target{Dir: dir, Owners: r.Owners}); err != nil {
			return false, err
		}
	}
	return true, nil
}
