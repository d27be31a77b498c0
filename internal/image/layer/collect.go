package layer

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
)

// users are the files of a state folder whose "base" names layers.
var users = []string{"images/*.json", "checkpoints/*/*.json", "volumes/*/volume.json"}

// ErrBusy says that Collect gave up waiting for a [Store.Hold].
var ErrBusy = errors.New("no layer was freed, since an image or a checkpoint is being stored")

const holdTimeout = 5 * time.Second

// Freed is what Collect removed. Drafts were left by work that was interrupted.
type Freed struct {
	Layers, Drafts int
	Bytes          int64
}

// Collect removes the layers that no image, checkpoint or volume names, and that are not pinned. If it cannot read one of those, it removes nothing.
func (s Store) Collect(dryRun bool) (freed Freed, err error) {
	held, err := s.exclude()
	if errors.Is(err, fs.ErrNotExist) {
		return freed, nil
	} else if err != nil {
		return freed, err
	}
	dirs, err := s.setAside(dryRun, &freed)
	hostfs.Unlock(held) // removing is slow, and need keep nobody waiting
	for _, dir := range dirs {
		size, _ := Size(dir) // it is only for the report
		freed.Bytes += size
		if !dryRun {
			err = errors.Join(err, Remove(dir))
		}
	}
	return freed, err
}

// Sweep removes the drafts that a crash has left, unless someone has a hold. What stays is left for the next time.
func (s Store) Sweep() {
	held, err := lock(s.Folder(), syscall.LOCK_EX|syscall.LOCK_NB)
	if err != nil {
		return
	}
	names, _ := unpinned(held)
	hostfs.Unlock(held)
	for _, name := range names {
		if strings.HasPrefix(name, draftPrefix) {
			_ = Remove(filepath.Join(s.Folder(), name))
		}
	}
}

// unpinned lists the store's folder.
func unpinned(folder *os.File) ([]string, error) {
	names, err := folder.Readdirnames(0)
	return slices.DeleteFunc(names, func(name string) bool { return isPinned(folder, name) }), err
}

func (s Store) exclude() (*os.File, error) {
	for start := time.Now(); time.Since(start) < holdTimeout; time.Sleep(2 * time.Millisecond) {
		if held, err := lock(s.Folder(), syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			return held, err
		}
	}
	return nil, hint.With(ErrBusy, "run mitten prune when that is done")
}

// setAside returns the folders to remove. A layer becomes a draft first, so that none is ever seen half removed.
func (s Store) setAside(dryRun bool, freed *Freed) (dirs []string, err error) {
	folder, err := os.Open(s.Folder())
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	// Pins first: one that ends meanwhile leaves a file that names its layers.
	names, err := unpinned(folder)
	if err != nil {
		return nil, err
	}
	named := map[string]bool{}
	for _, pattern := range users {
		if err := addNamed(named, s.State, pattern); err != nil {
			return nil, hint.With(fmt.Errorf("no layer was freed: %w", err), "mend or remove that file")
		}
	}
	for _, name := range names {
		dir := filepath.Join(s.Folder(), name)
		switch {
		case named[name]:
			continue
		case strings.HasPrefix(name, draftPrefix): // its maker would have a hold or a pin
			freed.Drafts++
		case dryRun:
			freed.Layers++
		default:
			aside := filepath.Join(s.Folder(), draftPrefix+rand.Text())
			if err := os.Rename(dir, aside); err != nil {
				return nil, err
			}
			dir = aside
			freed.Layers++
		}
		dirs = append(dirs, dir)
	}
	if freed.Layers > 0 && !dryRun { // or a crash could bring a half-removed layer back under its name
		if err := folder.Sync(); err != nil {
			return nil, err
		}
	}
	return dirs, nil
}

// addNamed reads the files that match a pattern. Unlike filepath.Glob, it takes no failure for absence.
func addNamed(named map[string]bool, at, pattern string) error {
	if pattern == "" {
		text, err := os.ReadFile(at)
		var user struct{ Base *Base }
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		} else if json.Unmarshal(text, &user) != nil || user.Base == nil {
			return fmt.Errorf("%s does not say which layers it needs", at)
		}
		for _, name := range user.Base.Layers {
			named[name] = true
		}
		return nil
	}
	first, rest, _ := strings.Cut(pattern, "/")
	entries, err := os.ReadDir(at)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		return err
	}
	for _, entry := range entries {
		if match, _ := path.Match(first, entry.Name()); match {
			if err := addNamed(named, filepath.Join(at, entry.Name()), rest); err != nil {
				return err
			}
		}
	}
	return nil
}
