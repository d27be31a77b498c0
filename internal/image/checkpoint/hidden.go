package checkpoint

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/worker"
)

var findJob = worker.Define("find", func(paths []string, _ io.Reader, _ io.Writer) (bool, error) {
	return slices.ContainsFunc(paths, func(path string) bool {
		_, err := os.Lstat(path)
		return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
	}), nil
})

// ImageHas reports whether a Base's image, which an export holds whole, has any of these absolute paths. The caller keeps its layers.
func (s Store) ImageHas(ctx context.Context, b layer.Base, paths []string) (bool, error) {
	if b.ImageLayers == 0 || len(paths) == 0 {
		return false, nil
	}
	view := s.view("")
	view.Root = &worker.Overlay{Dir: layersAt, Lower: b.Layers[:b.ImageLayers]}
	return findJob.Run(ctx, view, paths)
}
