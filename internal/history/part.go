package history

import (
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/history/protect"
)

// version is that of a part's files.
const version = 1

// The files in a part's folder, beside its numbered blobs.
const (
	aboutFile   = "about.json"
	journalFile = "journal"
	changesFile = "changes"
	shownFile   = "shown"
)

// about is written when a part begins.
type about struct {
	Version int `json:"version"`
	Call
	Workspace string `json:"workspace"`
	// Roots are all that it could change, and Unlocked the grants that lifted a protection.
	Roots     []string `json:"roots"`
	Unlocked  []string `json:"unlocked,omitempty"`
	Contained bool     `json:"contained,omitempty"`
	// Undoes lists the stems of the parts that an undo takes back, and Partial says that it chose some paths.
	Undoes  []string `json:"undoes,omitempty"`
	Partial bool     `json:"partial,omitempty"`
}

// outcome is written when it is sealed.
type outcome struct {
	Slots []Slot
	Ended time.Time
	// Interrupted says that its writer was killed, so that After is what was found later.
	Interrupted bool
	// Named is as it was when the part began. Only one that changed a protected path has it.
	Named protect.Named
}

// A Slot is one path, before and after.
type Slot struct {
	Path          string
	Before, After journal.State
	// Old and New are the contents, where history has them. A file that was only moved needs no Old.
	Old, New span
	// Listing digests what an index of git's lists afterwards, where there is no New.
	Listing string
	// Guarded and At are as in the journal. Another name of a file that changed has no At.
	Guarded bool
	At      int64
	// Same marks a path that did not change. It is kept for its new version, or as another name of a file that did.
	Same bool
	// Seen says that the sandbox could read what lies there afterwards, so that a diff may show it.
	Seen bool
	// Foreign says that something else replaced the file meanwhile, or put it out of sight.
	Foreign bool
	// Restored is the version that an undo put back here.
	Restored journal.Version
}

// A span is some bytes in one of a part's files. The zero span is none.
type span struct {
	File         string
	Offset, Size int64
}

// A name is that of a part's folder: TIME.CALL, and then .BYTES once it is sealed.
type name struct {
	dir   string // the folder that holds it
	began time.Time
	call  string
	size  int64 // 0 while it is open
}

func (n name) stem() string { return fmt.Sprintf("%016x.%s", n.began.UnixNano(), n.call) }

func (n name) path() string {
	if n.size == 0 {
		return filepath.Join(n.dir, n.stem())
	}
	return filepath.Join(n.dir, n.stem()+"."+strconv.FormatInt(n.size, 10))
}

// namesIn lists the parts in a folder, oldest first.
func namesIn(dir string) (names []name, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		began, rest, _ := strings.Cut(entry.Name(), ".")
		call, size, _ := strings.Cut(rest, ".")
		if nanoseconds, err := strconv.ParseInt(began, 16, 64); err == nil && call != "" {
			n := name{dir: dir, began: time.Unix(0, nanoseconds), call: call}
			if n.size, _ = strconv.ParseInt(size, 10, 64); n.size > 0 || n.stem() == entry.Name() { // anything else is no part
				names = append(names, n)
			}
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return names, err
}

// A Part is what one command or file operation changed.
type Part struct {
	name
	about
	outcome
	// Touched, for a part that has just been sealed, also has the slots that did not change.
	Touched []Slot
	loaded  bool
}

func (p *Part) hasChanges() bool {
	return slices.ContainsFunc(p.Slots, func(s Slot) bool { return !s.Same })
}

func readAbout(n name) (*Part, error) {
	p := &Part{name: n}
	text, err := os.ReadFile(filepath.Join(n.path(), aboutFile))
	if err == nil {
		err = json.Unmarshal(text, &p.about)
	}
	if err == nil && p.Version != version {
		return nil, fmt.Errorf("%s has format %d, from a newer Mitten; upgrade, or use another state folder", n.path(), p.Version)
	}
	return p, p.damaged(err)
}

// load reads the outcome of a sealed part.
func (p *Part) load() error {
	if p.loaded {
		return nil
	}
	file, err := os.Open(filepath.Join(p.path(), changesFile))
	if err != nil {
		return p.damaged(err)
	}
	defer file.Close()
	err = gob.NewDecoder(file).Decode(&p.outcome)
	p.loaded = err == nil
	return p.damaged(err)
}

func (p *Part) damaged(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot read the history of call %s (to drop it, delete %s): %w", p.call, p.path(), err)
}

// content is an open file, or a piece of one.
type content struct {
	*io.SectionReader
	file *os.File
	// whole says that it is all of file.
	whole bool
}

func (c content) close() { _ = c.file.Close() }

func (p *Part) open(s span) (content, error) {
	file, err := os.Open(filepath.Join(p.path(), filepath.Base(s.File)))
	return content{io.NewSectionReader(file, s.Offset, s.Size), file, s.File != journalFile && s.File != shownFile}, p.damaged(err)
}
