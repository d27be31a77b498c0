package image

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/image/layer"
)

const recordVersion = 1

// An Image is what one reference named when it was last pulled.
type Image struct {
	Base   layer.Base `json:"base"`
	Pulled time.Time  `json:"pulled"`
	// Bytes is what its layers take on the disk, with those that other images share.
	Bytes int64 `json:"bytes"`
}

type record struct {
	Version int `json:"version"`
	Image
	Stamp string `json:"stamp,omitempty"`
}

func (s Store) folder() string { return filepath.Join(s.State, "images") }

func (s Store) recordFile(ref reference) string {
	return filepath.Join(s.folder(), fmt.Sprintf("%.16x.json", sha256.Sum256([]byte(ref.name))))
}

func readRecord(file string) (r record, err error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return r, err
	}
	if json.Unmarshal(text, &r) != nil || r.Version != recordVersion {
		return r, hint.With(fmt.Errorf("%s is damaged, or from a newer Mitten", file), "pull its image again, or remove the file")
	}
	return r, nil
}

// write replaces a record, whole or not at all. The caller has its reference locked.
func (s Store) write(file string, r record) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	draft := file + ".new"
	// Another pull may have stored one of the layers a moment ago.
	if err := errors.Join(os.WriteFile(draft, text, 0o600), flush(draft), flush(s.layers().Folder()), flush(s.State)); err != nil {
		return errors.Join(err, os.Remove(draft))
	}
	if err := os.Rename(draft, file); err != nil {
		return err
	}
	return flush(s.folder())
}

func flush(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

// List returns the stored images by name. With an error, it still returns those that it could read.
func (s Store) List() (images []Image, err error) {
	err = s.each(func(_ string, r record) error {
		images = append(images, r.Image)
		return nil
	})
	slices.SortFunc(images, func(a, b Image) int { return cmp.Compare(a.Base.Image, b.Base.Image) })
	return images, err
}

func (s Store) each(visit func(file string, r record) error) error {
	entries, err := os.ReadDir(s.folder())
	if isMissing(err) {
		return nil
	}
	for _, entry := range entries {
		if file := filepath.Join(s.folder(), entry.Name()); strings.HasSuffix(file, ".json") {
			r, failed := readRecord(file)
			if failed == nil {
				failed = visit(file, r)
			}
			if !isMissing(failed) {
				err = errors.Join(err, failed)
			}
		}
	}
	return err
}

// ShortID is the length of an id in a listing, and the least that [Store.Remove] takes.
const ShortID = 12

// Remove forgets the image of a reference, or those whose id starts so. Their layers stay until [layer.Store.Collect].
func (s Store) Remove(refOrID string) error {
	if ref, err := parse(refOrID); err == nil {
		if err := os.Remove(s.recordFile(ref)); err == nil {
			return flush(s.folder())
		} else if !isMissing(err) {
			return err
		}
	}
	id, found := strings.TrimPrefix(refOrID, "sha256:"), false
	err := s.each(func(file string, r record) error {
		if len(id) < ShortID || !strings.HasPrefix(r.Base.ImageID, "sha256:"+id) {
			return nil
		}
		found = true
		return errors.Join(os.Remove(file), flush(s.folder()))
	})
	if !found && err == nil {
		return hint.With(fmt.Errorf("no image %.200q is stored", refOrID), "mitten image list shows those that are")
	}
	return err
}
