package custom

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/tool"
)

// toolStore is the folder of one user's created tools, with one folder a tool.
//
// A save writes .draft-X, moves the old version to .previous-NAME, renames the
// draft, and moves the old version on to .retired-X. Whoever takes the lock
// next finishes or undoes what a crash left half done.
type toolStore string

const (
	draftPrefix    = ".draft-"
	previousPrefix = ".previous-"
	retiredPrefix  = ".retired-"

	lockTimeout = time.Minute
)

// escape makes any text a file's name, which no other text gives even where case is ignored.
func escape(text string) string {
	var name strings.Builder
	for i, c := range []byte(text) {
		if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || strings.IndexByte("_-@", c) >= 0 || c == '.' && i > 0 {
			name.WriteByte(c)
		} else {
			fmt.Fprintf(&name, "%%%02x", c)
		}
	}
	if name.Len() == 0 || name.Len() > 128 {
		return fmt.Sprintf("+%x", sha256.Sum256([]byte(text)))
	}
	return name.String()
}

func (s toolStore) path(name string) string { return filepath.Join(string(s), name) }

// stamps tells the saved versions apart, by name, without reading them. It needs no lock.
func (s toolStore) stamps() map[string]string {
	stamps := map[string]string{}
	entries, _ := os.ReadDir(string(s)) // most users have none
	for _, entry := range entries {
		name := strings.TrimPrefix(entry.Name(), previousPrefix)
		if !entry.IsDir() || name != normalName(name) {
			continue
		}
		files, _ := os.ReadDir(s.path(entry.Name())) // a tool that is being replaced gets a new stamp anyway
		stamps[name] += "/"
		for _, file := range files {
			if info, err := file.Info(); err == nil {
				stamps[name] += fmt.Sprintln(file.Name(), info.Size(), info.ModTime().UnixNano())
			}
		}
	}
	return stamps
}

// version differs whenever the stamps do, and is empty for none.
func (s toolStore) version() string {
	if stamps := s.stamps(); len(stamps) > 0 {
		return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, stamps)))
	}
	return ""
}

func (s toolStore) names() []string { return slices.Sorted(maps.Keys(s.stamps())) }

// files reads a tool's folder. It needs the lock.
func (s toolStore) files(name string) (map[string][]byte, error) {
	entries, err := os.ReadDir(s.path(name))
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for _, entry := range entries {
		if files[entry.Name()], err = readSmall(new(hostfs.Reader), filepath.Join(s.path(name), entry.Name())); err != nil {
			return nil, fmt.Errorf("%s: %w", entry.Name(), err)
		}
	}
	return files, nil
}

// locked runs f while no other thread or process uses the store.
func (s toolStore) locked(ctx context.Context, f func() error) error {
	dir, err := s.lock(ctx)
	if err != nil {
		return err
	}
	defer dir.Close()
	s.tidy()
	return f()
}

// lock holds until the result is closed. The folder is its own lock, so that there is no file for source control to pick up.
func (s toolStore) lock(ctx context.Context) (*os.File, error) {
	dir, err := os.Open(string(s))
	if err != nil {
		return nil, err
	}
	for giveUp := time.Now().Add(lockTimeout); err == nil; {
		switch ok, failure := tryLock(dir, syscall.LOCK_EX); {
		case ok:
			return dir, nil
		case failure != nil:
			err = fmt.Errorf("cannot lock %s: %w", s, failure)
		case time.Now().After(giveUp):
			err = tool.Errorf(tool.Unavailable, "another process keeps %s locked", s).WithHint("try again once it has ended")
		default:
			time.Sleep(2 * time.Millisecond)
			err = ctx.Err()
		}
	}
	dir.Close()
	return nil, err
}

// tidy needs the lock. What it cannot do is left for the next time.
func (s toolStore) tidy() {
	entries, _ := os.ReadDir(string(s))
	for _, entry := range entries {
		path := s.path(entry.Name())
		if name, ok := strings.CutPrefix(entry.Name(), previousPrefix); ok {
			if _, err := os.Lstat(s.path(name)); errors.Is(err, fs.ErrNotExist) {
				_ = os.Rename(path, s.path(name))
			} else {
				_ = s.retire(entry.Name())
			}
		} else if strings.HasPrefix(entry.Name(), draftPrefix) || strings.HasPrefix(entry.Name(), retiredPrefix) {
			discard(path)
		}
	}
}

func (s toolStore) retire(name string) error {
	retired := s.path(retiredPrefix + rand.Text())
	if err := os.Rename(s.path(name), retired); err != nil {
		return err
	}
	discard(retired)
	return nil
}

// discard removes a folder, unless a call still runs from it.
func discard(path string) {
	dir, err := os.Open(path)
	if err != nil {
		return
	}
	defer dir.Close()
	if idle, _ := tryLock(dir, syscall.LOCK_EX); idle {
		_ = os.RemoveAll(path)
	}
}

// hold keeps a tool's files in being until the result is closed. It needs the lock.
func (s toolStore) hold(name string) (*os.File, error) {
	dir, err := os.Open(s.path(name))
	if err == nil {
		// This fails only if the tool has locked its own folder, which holds it as well.
		_, _ = tryLock(dir, syscall.LOCK_SH)
	}
	return dir, err
}

// save puts files in place of any earlier version, if they load. It needs the lock.
func (s toolStore) save(name string, files map[string][]byte) error {
	return s.put(name, files, func(draft string) error { return readCreated(draft).broken })
}

func (s toolStore) put(name string, files map[string][]byte, check func(draft string) error) error {
	if name == "" || name != normalName(name) {
		return fmt.Errorf("%.80q is not the name of a created tool", name)
	}
	defer s.tidy()
	draft := s.path(draftPrefix + rand.Text())
	if err := os.Mkdir(draft, 0o755); err != nil {
		return err
	}
	for file, data := range files {
		if !filepath.IsLocal(file) {
			return fmt.Errorf("%.80q is not the name of a file in the tool's folder", file)
		}
		if err := os.WriteFile(filepath.Join(draft, file), data, 0o644); err != nil {
			return err
		}
		// The kernel's own time for files is coarse, so two quick saves could have the same stamp.
		if err := errors.Join(os.Chtimes(filepath.Join(draft, file), time.Time{}, time.Now()), flush(filepath.Join(draft, file))); err != nil {
			return err
		}
	}
	if err := errors.Join(flush(draft), check(draft)); err != nil {
		return err
	}
	if err := os.Rename(s.path(name), s.path(previousPrefix+name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Rename(draft, s.path(name)); err != nil {
		return err
	}
	// The tool is in place and will be loaded, so to report a failure now would mislead.
	_ = flush(string(s))
	return nil
}

func flush(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Remove deletes a tool that a user created, and returns where it was: its
// folder, or in a cluster its name. Open sessions notice by themselves.
func Remove(ctx context.Context, o Options, user, name string) (string, error) {
	place := normalName(name)
	if err := o.saved().RemoveTool(ctx, user, place); !errors.Is(err, store.ErrNotFound) {
		if o.Shared == nil {
			place = o.local().of(user).path(place)
		}
		return place, err
	}
	folders, _ := readFolders(new(hostfs.Reader), o.Dir) // they serve only to word the error
	for _, f := range folders {
		if plain(f.Name) == plain(name) {
			return "", tool.Errorf(tool.Denied, "%s was not made by tools:create", name).WithHint("delete its folder, %s, or leave it out of enabled_tools", f.dir)
		}
	}
	return "", tool.Errorf(tool.NotFound, "%s has created no tool named %q", user, name).
		WithHint("mitten tools lists them; for another user's, pass --user")
}

// tryLock locks a file until it is closed, and reports false if another holds it.
func tryLock(file *os.File, how int) (bool, error) {
	err := syscall.Flock(int(file.Fd()), how|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) || errors.Is(err, syscall.EINTR) {
		return false, nil
	}
	return err == nil, err
}
