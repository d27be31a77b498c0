package layer

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/mitten/mitten/internal/image/worker"
)

var followJob = worker.Define("follow", func(paths []string, _ io.Reader, _ io.Writer) ([]string, error) {
	for i, file := range paths {
		paths[i] = follow(file)
	}
	return paths, nil
})

func follow(file string) string {
	if found, err := filepath.EvalSymlinks(file); err == nil || file == "/" {
		return path.Join("/", found)
	}
	return path.Join(follow(path.Dir(file)), path.Base(file))
}

// Follow returns where clean, absolute paths lead in an overlay of these layers, which the caller keeps.
// What does not exist of a path stays as it is.
func (s Store) Follow(ctx context.Context, layers, paths []string) ([]string, error) {
	for _, name := range layers {
		if slices.ContainsFunc(paths, func(file string) bool { return mayHaveLink(filepath.Join(s.Folder(), name), file) }) {
			view := worker.View{Folders: []worker.Folder{{Path: s.Folder(), At: "/layers"}}, Root: &worker.Overlay{Dir: "/layers", Lower: layers}}
			return followJob.Run(ctx, view, paths)
		}
	}
	return paths, nil
}

// FollowIn returns where one such path leads in a Base. It follows the image's own links apart,
// since a checkpoint may have removed them.
func (s Store) FollowIn(ctx context.Context, b Base, file string) ([]string, error) {
	files, err := s.Follow(ctx, b.Layers[:b.ImageLayers], []string{file})
	if err == nil && len(b.Layers) > b.ImageLayers {
		files, err = s.Follow(ctx, b.Layers, append(files, file))
	}
	return slices.Compact(files), err
}

// mayHaveLink saves most paths the start of a worker.
func mayHaveLink(at, file string) bool {
	for name := range strings.SplitSeq(file[1:], "/") {
		at += "/" + name
		if info, err := os.Lstat(at); errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
			return false
		} else if err != nil || info.Mode()&fs.ModeSymlink != 0 {
			return true
		}
	}
	return false
}
