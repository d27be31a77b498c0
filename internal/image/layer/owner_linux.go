//go:build amd64 || arm64

package layer

import (
	"os"

	"github.com/mitten/mitten/internal/image/owners"
)

// handOver gives a folder that root has made to the image's root, who is someone else.
func handOver(dir string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	ids := owners.Find()
	return os.Chown(dir, ids.UID, ids.GID)
}
