package moves

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/volume"
	"github.com/mitten/mitten/internal/store"
)

// Mitten's own files beside a session's home folders, which no sandbox sees.
const (
	idFile     = "workspace.id"
	noticeFile = "notice"
	// These two are package secretfile's: its record, and what it remembers of each folder's inode.
	hiddenFile  = "workspace.json"
	listingFile = "workspace.tree"
)

// The plain folders of a session, by their names in a manifest. The homes come first, since they say where the history lies.
const homesFolder, workspaceFolder, historyFolder = "homes", "workspace", "history"

func (m *Mover) note(id, name string) string { return filepath.Join(box.Homes(m.state, id), name) }

func (m *Mover) readNote(id, name string) (string, error) {
	text, err := os.ReadFile(m.note(id, name))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(text), err
}

func (m *Mover) writeNote(id, name, text string) error {
	file := m.note(id, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(text), 0o600)); err != nil {
		return err
	}
	return m.syncUp(file)
}

// WorkspaceID is the path at which a session's workspace first lay, or "" if it has never moved. Its home folders and history are keyed by that.
func (m *Mover) WorkspaceID(id string) (string, error) { return m.readNote(id, idFile) }

// Notice returns what a session has yet to be told of its last move, also after a restart, and whether that lost files.
func (m *Mover) Notice(id string) (text string, loss bool, err error) {
	text, err = m.readNote(id, noticeFile)
	return text, strings.HasPrefix(text, lostNotice), err
}

// Told says that enough results have carried the notice.
func (m *Mover) Told(id string) { _ = os.Remove(m.note(id, noticeFile)) } // or it is told once more

// files is where a session that does not run lies in the state folder.
type files struct {
	state   string
	session store.Session
	history *history.Store
	place   history.Workspace
	// volume is open once history has needed it.
	volume *volume.Volume
}

// filesOf takes the workspace's id, or "" for its path.
func (m *Mover) filesOf(r store.Session, id string) *files {
	f := &files{state: m.state, session: r, history: &history.Store{State: m.state}}
	path := hostfs.Real(filepath.Join(m.state, "users", r.User, r.ID))
	f.place = history.Workspace{Path: path, ID: cmp.Or(id, path), Volume: f}
	return f
}

func (f *files) folder(name string) string {
	return map[string]string{
		homesFolder: box.Homes(f.state, f.session.ID), workspaceFolder: f.place.Path, historyFolder: f.history.PartsFolder(f.place, f.session.User),
	}[name]
}

// View makes it a [history.Volume].
func (f *files) View() (_ *os.File, err error) {
	if !volume.Exists(f.state, f.session.ID) {
		return nil, nil
	}
	if f.volume == nil {
		if f.volume, err = volume.Open(volume.Options{State: f.state, ID: f.session.ID, StandIn: f.place.Path}); err != nil {
			return nil, err
		}
	}
	return f.volume.View()
}

func (f *files) close() error {
	if f.volume == nil {
		return nil
	}
	return f.volume.Close()
}
