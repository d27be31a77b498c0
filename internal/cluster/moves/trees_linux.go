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

// pack runs in a worker, and returns the size of each folder.
func pack(dirs []string, _ io.Reader, out io.Writer) (sizes []int64, err error) {
	sizes = make([]int64, len(dirs))
	for i := 0; i < len(dirs) && err == nil; i++ {
		sizes[i], err = tree.Pack(out, dirs[i])
	}
	return sizes, err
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
