// Package checkpoint keeps whole, named states of a session's files.
//
// A checkpoint is a small file in state/checkpoints that names layers. The layers come first, and
// the file last, by a rename. What a crash leaves before that, [layer.Store.Collect] removes.
package checkpoint

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/layer"
)

const (
	// Version is that of a checkpoint's record, and of an exported file.
	Version = 1
	// MaxPerUser bounds how many one user has.
	MaxPerUser = 10_000
)

// A Checkpoint is a state of a session's files, with the variables that the session was given.
type Checkpoint struct {
	Version int        `json:"version"`
	ID      string     `json:"id"`
	Name    string     `json:"name,omitempty"`
	User    string     `json:"user"`
	Created time.Time  `json:"created"`
	Base    layer.Base `json:"base"`
	Env     []string   `json:"env,omitempty"`
	// Session is the id of the one that it was taken from, if that is known.
	Session string `json:"session,omitempty"`
}

// Errors wrap these. ErrInvalid is for a name, or a file to import, and ErrLimit for a number or a size.
var (
	ErrNotFound = errors.New("there is no such checkpoint")
	ErrExists   = errors.New("a checkpoint has that name already")
	ErrInvalid  = errors.New("not a valid checkpoint")
	ErrLimit    = errors.New("no room for the checkpoint")
)

// A Catalog lists checkpoints: a [Store] those of one machine, and a cluster those of all its replicas.
type Catalog interface {
	List(user string) ([]Checkpoint, error)
	Count(user string) (int, error)
	Find(user, ref string) (Checkpoint, error)
	Delete(user, ref string) error
	CheckNew(user, name string) error
	Save(Checkpoint) (Checkpoint, error)
	// Hold returns once the checkpoint's layers are on this machine.
	Hold(Checkpoint) (release func(), err error)
}

// A Store is the checkpoints of one state folder. Each user has their own.
type Store struct{ State string }

func (s Store) layers() layer.Store { return layer.Store{State: s.State} }

func (s Store) folder(user string) string {
	sum := sha256.Sum256([]byte(user))
	return filepath.Join(s.State, "checkpoints", hex.EncodeToString(sum[:16]))
}

// A file's name holds the checkpoint's id and name, so that finding one reads no other.
type file string

func fileOf(c Checkpoint) file { return file(c.ID + "." + c.Name + ".json") }

func (f file) is(ref string) bool {
	id, name, _ := strings.Cut(strings.TrimSuffix(string(f), ".json"), ".")
	return ref != "" && (ref == id || ref == name)
}

func (s Store) files(user string) (files []file, err error) {
	entries, err := os.ReadDir(s.folder(user))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".json") {
			files = append(files, file(entry.Name()))
		}
	}
	return files, err
}

func (s Store) read(user string, f file) (Checkpoint, error) {
	return readFile(filepath.Join(s.folder(user), string(f)))
}

func readFile(path string) (c Checkpoint, err error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return c, ErrNotFound
	} else if err != nil {
		return c, err
	}
	if err := json.Unmarshal(text, &c); err != nil {
		return c, hint.With(fmt.Errorf("%s is damaged: %w", path, err), "delete that checkpoint")
	} else if c.Version != Version {
		return c, fmt.Errorf("%s has format %d, and this release reads %d", path, c.Version, Version)
	}
	return c, nil
}

// List returns a user's checkpoints, oldest first.
func (s Store) List(user string) (list []Checkpoint, err error) {
	files, err := s.files(user)
	for _, f := range files {
		if c, err := s.read(user, f); err == nil {
			list = append(list, c)
		} else if !errors.Is(err, ErrNotFound) {
			return nil, err
		}
	}
	slices.SortFunc(list, func(a, b Checkpoint) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })
	return list, err
}

// Count is how many a user has.
func (s Store) Count(user string) (int, error) {
	files, err := s.files(user)
	return len(files), err
}

func (s Store) locate(user, ref string) (file, error) {
	files, err := s.files(user)
	if i := slices.IndexFunc(files, func(f file) bool { return f.is(ref) }); i >= 0 {
		return files[i], nil
	}
	return "", cmp.Or(err, fmt.Errorf("%w: %.80q", ErrNotFound, ref))
}

// Find returns the user's checkpoint with an id or a name.
func (s Store) Find(user, ref string) (Checkpoint, error) {
	f, err := s.locate(user, ref)
	if err != nil {
		return Checkpoint{}, err
	}
	return s.read(user, f)
}

// Delete removes the user's checkpoint with an id or a name, and frees the layers that nothing else needs.
func (s Store) Delete(user, ref string) error {
	f, err := s.locate(user, ref)
	if err != nil {
		return err
	}
	if err := os.Remove(filepath.Join(s.folder(user), string(f))); errors.Is(err, fs.ErrNotExist) {
		return ErrNotFound
	} else if err != nil {
		return err
	}
	// First, or a crash could bring it back without its layers.
	if err := syncPath(s.folder(user)); err != nil {
		return err
	}
	_, _ = s.layers().Collect(false) // it is gone either way, and the next collection frees what this one cannot
	return nil
}

var validName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`) })

// CheckName takes "" for none.
func CheckName(name string) error {
	if name != "" && !validName().MatchString(name) {
		return hint.With(fmt.Errorf("%w name: %.80q", ErrInvalid, name), "use at most 64 letters, digits, dots, dashes and underscores, and start with a letter or digit")
	}
	return nil
}

// Stamp gives a new checkpoint its id and time.
func (c *Checkpoint) Stamp() { c.Version, c.ID, c.Created = Version, rand.Text(), time.Now().UTC() }

// CheckNew says whether the user can have one more checkpoint, with a name or without.
func (s Store) CheckNew(user, name string) error {
	if err := CheckName(name); err != nil {
		return err
	}
	files, err := s.files(user)
	if slices.ContainsFunc(files, func(f file) bool { return f.is(name) }) {
		return hint.With(fmt.Errorf("%w: %s", ErrExists, name), "delete that one, or choose another name")
	} else if len(files) >= MaxPerUser {
		return hint.With(fmt.Errorf("%w: a user can have %d", ErrLimit, MaxPerUser), "delete some")
	}
	return err
}

// Save lists a new checkpoint, and gives it its id. The caller keeps its layers until then.
func (s Store) Save(c Checkpoint) (Checkpoint, error) {
	c.Stamp()
	dir := s.folder(c.User)
	_, missing := os.Lstat(dir)
	held, err := hostfs.LockFolder(dir)
	if err != nil {
		return Checkpoint{}, err
	}
	defer hostfs.Unlock(held)
	if err := s.CheckNew(c.User, c.Name); err != nil {
		return Checkpoint{}, err
	}
	text, _ := json.Marshal(c) // plain data always encodes
	draft := filepath.Join(dir, "draft")
	if err = os.WriteFile(draft, text, 0o600); err == nil {
		err = syncPath(draft)
	}
	if err == nil && missing != nil {
		err = errors.Join(syncPath(filepath.Dir(dir)), syncPath(s.State))
	}
	if err == nil {
		err = os.Rename(draft, filepath.Join(dir, string(fileOf(c))))
	}
	if err != nil {
		return Checkpoint{}, err
	}
	return c, held.Sync()
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}
