//go:build amd64 || arm64

package checkpoint

import (
	"bufio"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/image/checkpoint/tree"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/owners"
)

// CheckOwners says whether this process can read the owners of a Base's files.
func CheckOwners(b layer.Base) error {
	ids := owners.Find()
	if alone := (owners.Map{UID: ids.UID, GID: ids.GID}); b.Owners != ids.Key() && b.Owners != alone.Key() {
		return hint.With(fmt.Errorf("its files were stored under the ids %s, and this process has %s", b.Owners, ids.Key()),
			"export it as the user who took it, with the same ranges in /etc/subuid and /etc/subgid")
	}
	return nil
}

// export runs in a worker.
func export(r exportRequest, _ io.Reader, out io.Writer) (bool, error) {
	packed, _ := gzip.NewWriterLevel(out, gzip.BestSpeed) // the level is valid
	sum := sha256.Sum256(r.Manifest)
	if _, err := packed.Write(sum[:]); err != nil {
		return false, err
	}
	paths, hasImage := layerPaths(r.Base.Layers), r.Base.ImageID != ""
	image, changes := paths[:r.Base.ImageLayers], paths[r.Base.ImageLayers:]
	if hasImage {
		if err := encodeAsOne(packed, image, nil, nil); err != nil {
			return false, err
		}
	}
	if err := encodeAsOne(packed, changes, image, setupPaths(hasImage)); err != nil {
		return false, err
	}
	return true, packed.Close()
}

func encodeAsOne(w io.Writer, layers, beneath, others []string) error {
	all := tree.Folder(map[string]*tree.Node{})
	for _, dir := range layers {
		upper, err := tree.Scan(dir, math.MaxInt64)
		if err != nil {
			return err
		}
		all = upper.Over(all)
	}
	if err := all.Prune(beneath, others); err != nil {
		return err
	}
	return all.Encode(w)
}

// unpack runs in a worker. It tells a fault of the file's from an error of the machine's.
func unpack(r importRequest, in io.Reader, _ io.Writer) (fault string, err error) {
	switch err := decode(r, in, draftAt); {
	case errors.Is(err, tree.ErrFull):
		return "", fmt.Errorf("its files take more than %d bytes: %w", r.Room, unix.EDQUOT)
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT), errors.Is(err, unix.EIO), errors.Is(err, unix.ENOMEM):
		return "", err
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "it is cut short", nil
	case err != nil:
		return err.Error(), nil //nolint:nilerr // the reply carries it
	}
	return "", tree.Sync(draftAt)
}

// checkMountPoints is for the files of a session on the host's system, where a link would be mounted in a folder's place.
func checkMountPoints(top string) error {
	for _, dir := range []string{layer.Workspace, layer.Home} {
		if info, err := os.Lstat(top + dir); err == nil && !info.IsDir() {
			return fmt.Errorf("its %s is no folder", dir[1:])
		}
	}
	return nil
}

func decode(r importRequest, in io.Reader, dir string) error {
	packed, err := gzip.NewReader(in)
	if err != nil {
		return err
	}
	d := tree.Decoder{From: bufio.NewReader(packed), Room: MaxImport}
	var sum [sha256.Size]byte
	if _, err := io.ReadFull(d.From, sum[:]); err != nil {
		return err
	} else if sum != sha256.Sum256(r.Manifest) {
		return errors.New("its manifest is damaged")
	}
	if r.SkipImage {
		err = d.Skip()
	}
	if d.Room = r.Room; r.HasImage && !r.SkipImage {
		err = d.Decode(tree.Target{Dir: dir + "/" + imageDir, Owners: r.Owners})
	}
	if err == nil {
		err = d.Decode(tree.Target{Dir: dir + "/" + changesDir, Owners: r.Owners})
	}
	if err == nil && !r.HasImage {
		err = checkMountPoints(dir + "/" + changesDir)
	}
	if err != nil {
		return err
	}
	// gzip checks its sum at the end.
	if _, err = io.ReadFull(d.From, sum[:1]); errors.Is(err, io.EOF) {
		return nil
	} else if err == nil {
		err = errors.New("more follows its end")
	}
	return err
}
