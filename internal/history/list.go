package history

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
)

// A View is the part of a workspace's history that someone may see and undo.
type View struct {
	Store     *Store
	Workspace Workspace
	// User and Session narrow it, unless they are empty.
	User, Session string
	// Hidden, if set, reports whether a path is one whose content must not be shown.
	Hidden func(file string) bool
}

// Entry is one call that changed files.
type Entry struct {
	Call
	Time   time.Time `json:"time"`
	Undone bool      `json:"undone"`
	// Undo says that it is one itself, and Interrupted that Mitten was killed while it ran.
	Undo        bool     `json:"undo,omitempty"`
	Interrupted bool     `json:"interrupted,omitempty"`
	Changes     []Change `json:"changes"`
}

// Choice picks entries, and files in them. The zero Choice is the newest entry.
type Choice struct {
	// ID is one entry, and Since one with all later ones. The start of an id is enough.
	ID, Since string
	// Paths start at the workspace, and stand for all beneath them.
	Paths []string
}

// ErrNotFound is wrapped by the error for a Choice that picks nothing.
var ErrNotFound = errors.New("no such entry")

// A log is the parts of one workspace, oldest first, which it reads only as they are needed.
type log struct {
	View
	names []name
	parts map[string]*Part // by stem
	// running holds the calls that have an open part.
	running []string
}

func (v View) log() (*log, error) {
	l := &log{View: v, parts: map[string]*Part{}}
	for _, dir := range v.Store.folders(v.Workspace, v.User) {
		names, err := namesIn(dir)
		if err != nil {
			return nil, err
		}
		for _, n := range names {
			if n.size > 0 {
				l.names = append(l.names, n)
				continue
			}
			p, err := v.Store.recover(v.Workspace, n)
			writing := isWriting(n)
			switch _, missing := os.Stat(n.path()); {
			case p != nil && err == nil:
				l.names, l.parts[n.stem()] = append(l.names, p.name), p
			case errors.Is(missing, fs.ErrNotExist): // it has just been sealed, under another name, or dropped
				return v.log()
			case err != nil:
				return nil, err
			case writing:
				l.running = append(l.running, n.call)
			}
		}
	}
	slices.SortFunc(l.names, func(a, b name) int { return a.began.Compare(b.began) })
	return l, nil
}

func (l *log) part(i int) (p *Part, err error) {
	stem := l.names[i].stem()
	if p = l.parts[stem]; p == nil {
		if p, err = readAbout(l.names[i]); err == nil {
			l.parts[stem] = p
		}
	}
	return p, err
}

// backward visits the parts in view, newest first, until visit returns false.
func (l *log) backward(visit func(i int, p *Part, undone bool) (more bool, err error)) error {
	undone := map[string]bool{}
	for i := range slices.Backward(l.names) {
		p, err := l.part(i)
		if err == nil && p.Undoes != nil {
			err = p.load()
		}
		if errors.Is(err, fs.ErrNotExist) { // it has just been dropped
			continue
		} else if err != nil {
			return err
		}
		for _, stem := range p.Undoes {
			undone[stem] = undone[stem] || !undone[p.stem()] && !p.Partial && !p.Interrupted
		}
		if l.Session != "" && p.Session != l.Session {
			continue
		}
		if more, err := visit(i, p, undone[p.stem()]); err != nil || !more {
			return err
		}
	}
	return nil
}

// List returns the newest entries first. limit bounds their number, unless it is 0.
func (v View) List(limit int) ([]Entry, error) {
	l, err := v.log()
	if err != nil {
		return nil, err
	}
	entries, parts := []Entry{}, map[string][]*Part{}
	err = l.backward(func(_ int, p *Part, undone bool) (bool, error) {
		if parts[p.ID] == nil && limit > 0 && len(entries) == limit {
			return true, nil
		} else if err := p.load(); err != nil || !p.hasChanges() && p.Undoes == nil {
			return true, err
		} else if parts[p.ID] == nil {
			entries = append(entries, Entry{Call: p.Call, Time: p.began, Undone: undone, Undo: p.Undoes != nil})
		}
		parts[p.ID] = append(parts[p.ID], p)
		return true, nil
	})
	for i := range entries {
		own := parts[entries[i].ID]
		slices.Reverse(own)
		entries[i].Changes = Changes(v.Workspace.Path, own...)
		entries[i].Interrupted = slices.ContainsFunc(own, func(p *Part) bool { return p.Interrupted })
	}
	return entries, err
}

// choose returns the parts that a choice names, oldest first. For an undo, the default passes over undos and what is undone.
func (l *log) choose(c Choice, undo bool) (chosen []*Part, undone bool, err error) {
	if c.ID != "" && c.Since != "" {
		return nil, false, errors.New("give an id or since, not both")
	} else if slices.Contains(c.Paths, "") {
		return nil, false, errors.New(`a path is empty; "." is the whole workspace`)
	}
	id, err := l.complete(c.ID + c.Since)
	if err == nil && id == "" {
		err = l.backward(func(_ int, p *Part, undone bool) (bool, error) {
			if undo && (undone || p.Undoes != nil) {
				return true, nil
			}
			err := p.load()
			if slices.ContainsFunc(p.Slots, func(s Slot) bool { return !s.Same && l.picks(c, s.Path) }) {
				id = p.ID
			}
			return id == "", err
		})
	}
	first := slices.IndexFunc(l.names, func(n name) bool { return n.call == id })
	undone, found := true, false
	if err == nil && first >= 0 {
		err = l.backward(func(i int, p *Part, was bool) (bool, error) {
			if i < first || p.ID != id && c.Since == "" {
				return i > first, nil
			}
			chosen, undone, found = append(chosen, p), undone && was, found || p.ID == id
			return i > first, p.load()
		})
	}
	switch {
	case err != nil:
	case !found && c.ID+c.Since == "":
		err = hint.With(fmt.Errorf("%w: there is no change to %s", ErrNotFound, map[bool]string{true: "undo", false: "show"}[undo]), "history has the calls that changed files in %s", l.Workspace.Path)
	case !found:
		err = l.missing(c.ID + c.Since)
	}
	slices.Reverse(chosen)
	return chosen, undone, err
}

// complete returns the one id that starts so.
func (l *log) complete(start string) (id string, err error) {
	if start == "" {
		return "", nil
	}
	for _, n := range l.names {
		if len(n.call) < len(start) || !strings.EqualFold(n.call[:len(start)], start) || n.call == id {
			continue
		} else if id != "" {
			return "", fmt.Errorf("%w: several ids start with %s", ErrNotFound, start)
		}
		id = n.call
	}
	if id == "" {
		err = l.missing(start)
	}
	return id, err
}

func (l *log) missing(id string) error {
	return hint.With(fmt.Errorf("%w: history has no call %q", ErrNotFound, display.Clip(id, 64)),
		"it changed no file here, is another session's or user's, still runs, or has gone by history.max_size or max_age")
}

// picks reports whether a choice's paths take in a file.
func (v View) picks(c Choice, file string) bool {
	return len(c.Paths) == 0 || slices.ContainsFunc(c.Paths, func(chosen string) bool { return hostfs.Within(file, hostfs.Anchor(v.Workspace.Path, chosen)) })
}

// after yields the parts that began after one, as far as they can be read.
func (l *log) after(first *Part) iter.Seq[*Part] {
	return func(yield func(*Part) bool) {
		for i, n := range l.names {
			if !n.began.After(first.began) {
				continue
			}
			if p, err := l.part(i); err == nil && p.load() == nil && !yield(p) {
				return
			}
		}
	}
}

// isWriting reports whether a part that is still open has noted a change.
func isWriting(n name) bool {
	info, err := os.Stat(filepath.Join(n.path(), journalFile))
	return err == nil && info.Size() > 0
}

// DiffText is [View.Diff], cut at limit bytes unless that is 0. Each file's part goes
// through redact first, since the cut could leave a piece of a value that nothing recognises.
func (v View) DiffText(c Choice, limit int, redact func([]byte) []byte) (text string, truncated bool, err error) {
	out := &bounded{limit: cmp.Or(limit, maxDiffed), redact: redact}
	if err := v.Diff(c, out); !errors.Is(err, errTooLarge) {
		return out.text.String(), false, err
	}
	return display.Clip(out.text.String(), out.limit), true, nil
}

// maxDiffed bounds a file whose lines are compared.
const maxDiffed = 8 << 20

var errTooLarge = errors.New("too large")

type bounded struct {
	text   strings.Builder
	limit  int
	redact func([]byte) []byte
}

func (b *bounded) Write(data []byte) (int, error) {
	if b.text.Write(b.redact(data)); b.text.Len() > b.limit {
		return 0, errTooLarge
	}
	return len(data), nil
}
