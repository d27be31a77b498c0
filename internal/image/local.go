package image

import (
	"archive/tar"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/mitten/mitten/internal/display/hint"
)

const (
	indexFile = "index.json"
	// maxMembers bounds an archive, which has a few for each layer.
	maxMembers = 10_000
)

// openRegular waits for no pipe, and reads no device.
func openRegular(file string) (*os.File, int64, error) {
	opened, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	info, err := opened.Stat()
	if err != nil || !info.Mode().IsRegular() {
		opened.Close()
		return nil, 0, fmt.Errorf("%s is not a regular file", file)
	}
	return opened, info.Size(), nil
}

func section(file *os.File, start, size int64) blob {
	return blob{size: size, open: func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(file, start, size)), nil }}
}

// openFolder reads an OCI image layout. A blob may be a link, since only content with its digest is used.
func openFolder(dir string) (*source, error) {
	file, size, err := openRegular(filepath.Join(dir, indexFile))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	index, err := section(file, 0, size).document("index")
	if err != nil {
		return nil, err
	}
	return resolve(index, func(digest v1.Hash, _ bool) (io.ReadCloser, error) {
		file, _, err := openRegular(filepath.Join(dir, "blobs", digest.Algorithm, digest.Hex))
		return file, err
	}, true)
}

// openArchive reads what docker save writes.
func openArchive(name string) (_ *source, err error) {
	file, _, err := openRegular(name)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			file.Close()
		}
	}()
	member, err := listMembers(file)
	if err != nil {
		return nil, hint.With(fmt.Errorf("read the archive: %w", err), archiveHint)
	}
	text, err := member("manifest.json").document("manifest")
	if err != nil {
		return nil, hint.With(err, archiveHint)
	}
	var images []struct {
		Config string
		Layers []string
	}
	if err := json.Unmarshal(text, &images); err != nil || len(images) == 0 {
		return nil, hint.With(errors.New("its manifest lists no image"), archiveHint)
	} else if len(images) > 1 {
		return nil, errSeveral
	}
	src := &source{close: func() { file.Close() }}
	for _, name := range images[0].Layers {
		src.layers = append(src.layers, member(name))
	}
	src.config, err = member(images[0].Config).document("config")
	return src, err
}

const archiveHint = "make the file with docker save or podman save, and do not compress it"

// listMembers returns a way to find an archive's files. A layer that is there twice is a link the second time.
func listMembers(file *os.File) (func(name string) blob, error) {
	files, links := map[string]blob{}, map[string]string{}
	members := tar.NewReader(file)
	for n := 0; ; n++ {
		h, err := members.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		} else if n == maxMembers || len(h.Name)+len(h.Linkname) > maxReference {
			return nil, fmt.Errorf("it has more than %d members, or a name of more than %d bytes", maxMembers, maxReference)
		}
		switch name := path.Clean(h.Name); h.Typeflag {
		case tar.TypeSymlink:
			links[name] = path.Join(path.Dir(name), h.Linkname)
		case tar.TypeLink:
			links[name] = path.Clean(h.Linkname)
		case tar.TypeReg:
			start, err := file.Seek(0, io.SeekCurrent)
			if err != nil {
				return nil, err
			}
			files[name] = section(file, start, h.Size)
		}
	}
	return func(name string) blob {
		name = path.Clean(name)
		if found, ok := files[cmp.Or(links[name], name)]; ok {
			return found
		}
		return blob{open: func() (io.ReadCloser, error) { return nil, fmt.Errorf("the archive has no %.200q", name) }}
	}, nil
}
