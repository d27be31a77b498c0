package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/mitten/mitten/internal/display/hint"
)

const (
	archivePrefix = "docker-archive:"
	folderPrefix  = "oci:"

	maxReference = 4096
)

type reference struct {
	// given is the user's spelling, with any path made absolute. name is the same for all spellings.
	given, name string
	// watched is the file that changes when a local image does.
	watched string
	open    func(context.Context) (*source, error)
}

func parse(text string) (reference, error) {
	bad := hint.With(fmt.Errorf("%.80q is not an image", text), "write a reference such as debian:12, or oci:FOLDER, or docker-archive:FILE")
	if len(text) > maxReference || strings.ContainsFunc(text, unicode.IsControl) || text == archivePrefix || text == folderPrefix {
		return reference{}, bad
	}
	if path, ok := strings.CutPrefix(text, archivePrefix); ok {
		path, err := filepath.Abs(path)
		return reference{archivePrefix + path, archivePrefix + path, path, func(context.Context) (*source, error) { return openArchive(path) }}, err
	}
	if path, ok := strings.CutPrefix(text, folderPrefix); ok {
		path, err := filepath.Abs(path)
		return reference{folderPrefix + path, folderPrefix + path, filepath.Join(path, indexFile), func(context.Context) (*source, error) { return openFolder(path) }}, err
	}
	remote, err := name.ParseReference(text)
	// The library takes a path for a registry, and lets dots climb out of a repository that a glob has allowed.
	if err != nil || strings.IndexAny(text, "-./~") == 0 || strings.Contains(text, "/.") || strings.Contains(text, "//") {
		return reference{}, bad
	}
	return reference{text, remote.Name(), "", func(ctx context.Context) (*source, error) { return openRegistry(ctx, remote) }}, nil
}

// stamp differs after a local image has changed.
func (r reference) stamp() (string, error) {
	if r.watched == "" {
		return "", nil
	}
	return fileStamp(r.watched)
}

func isMissing(err error) bool { return errors.Is(err, fs.ErrNotExist) }
