//go:build amd64 || arm64

package layer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/image/owners"
	"github.com/mitten/mitten/internal/image/worker"
)

// Unpack makes the layer name from an uncompressed tar with OCI whiteouts, which applies on top of the layers below.
// The tar may be hostile. It is read to its end, so a reader that checks a digest there decides whether the layer
// appears. What it takes is subtracted from left. The layer is durable on return, and one that is
// there already stays. The caller has a [Store.Pin] on it and on those below.
//
// A worker applies the tar to an overlay that is its whole root. So a link means what it will mean in a sandbox,
// and the kernel writes the whiteouts.
func (s Store) Unpack(ctx context.Context, name string, below []string, tar io.Reader, left *Budget) (err error) {
	draft, discard, err := s.PinnedDraft()
	if err != nil {
		return err
	}
	defer discard()
	upper, work := filepath.Join(draft, "upper"), filepath.Join(draft, "work")
	if err := errors.Join(os.Mkdir(upper, 0o700), os.Chmod(upper, 0o755), os.Mkdir(work, 0o700), handOver(upper), handOver(work)); err != nil {
		return err
	}
	*left, err = applyJob.Run(ctx, worker.View{
		Folders: []worker.Folder{{Path: s.Folder(), At: "/layers", Writable: true}},
		Root:    &worker.Overlay{Dir: "/layers", Lower: below, Upper: filepath.Base(draft) + "/upper", Work: filepath.Base(draft) + "/work"},
		In:      &bounded{tar, left.Bytes + left.Entries*headerRoom},
	}, applyRequest{Left: *left, RealOwners: owners.Find().Real()})
	switch {
	case errors.Is(err, unix.ENOSPC):
		return hint.With(err, "free some room with mitten prune, or choose another disk with --state")
	case errors.Is(err, unix.EINVAL) && strings.Contains(err.Error(), "mount an overlay"):
		return hint.With(err, "the state folder cannot be on NFS or on a container's own root; choose another, or a volume, with --state")
	case err != nil:
		return err
	}
	return s.publish(upper, name)
}

func (s Store) publish(dir, name string) error {
	folder, err := os.Open(s.Folder())
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := unix.Syncfs(int(folder.Fd())); err != nil {
		return fmt.Errorf("write a layer to the disk: %w", err)
	}
	if err := unix.Renameat2(unix.AT_FDCWD, dir, int(folder.Fd()), name, unix.RENAME_NOREPLACE); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("store a layer: %w", err)
	}
	return folder.Sync()
}

// headerRoom is what a tar may spend on an entry's headers and padding, on average.
const headerRoom = 2048

// bounded ends a tar that goes on without yielding files.
type bounded struct {
	io.Reader
	left int64
}

func (b *bounded) Read(data []byte) (int, error) {
	n, err := b.Reader.Read(data)
	if b.left -= int64(n); b.left < 0 {
		return 0, ErrTooLarge
	}
	return n, err
}
