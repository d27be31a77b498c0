// Package volume is a session's writable overlay over an image or a checkpoint.
//
// A volume is mounted once, in a mount namespace of its own in which no process runs.
// Each sandbox is lent a copy of that mount, and the host's own mounts never show it.
package volume

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/layer"
)

const (
	version    = 1
	recordFile = "volume.json"
	// lasting starts the folder's name of a volume that outlasts its process. The others are numbers.
	lasting = "of-"
)

// Options say which volume to open.
type Options struct {
	State string
	// ID names a volume that lasts until [Remove]. Without one, it goes when it is closed.
	ID string
	// Base is what it starts from, unless it exists already.
	Base *layer.Base
	// StandIn, if set, is an empty folder of the host's, free of links. It stands for a workspace that lies in the volume.
	StandIn string
}

// record is a volume's file. A reset takes effect when it names the next generation's folder.
type record struct {
	Version    int        `json:"version"`
	Base       layer.Base `json:"base"`
	Generation int        `json:"generation"`
}

// A Volume is open and mounted. It is safe for concurrent use.
type Volume struct {
	options Options
	folder  *os.File // locked

	mu      sync.Mutex
	record  record
	mounted mounted
}

// mounted is a mount namespace, and its root.
type mounted struct {
	namespace, view *os.File
	// workdir is Base.Workdir, free of the image's links.
	workdir string
}

func (m mounted) close() {
	_, _ = m.namespace.Close(), m.view.Close() // or they were never opened
}

func all(state string) string { return filepath.Join(state, "volumes") }

// Folder is where a lasting volume lies.
func Folder(state, id string) string { return filepath.Join(all(state), lasting+id) }

// Exists reports whether there is such a lasting volume. If that cannot be told, there is.
func Exists(state, id string) bool {
	_, err := os.Lstat(filepath.Join(Folder(state, id), recordFile))
	return !errors.Is(err, fs.ErrNotExist)
}

// Open mounts a volume.
func Open(o Options) (v *Volume, err error) {
	if o.State, err = filepath.Abs(o.State); err != nil {
		return nil, err
	}
	o.State = hostfs.Real(o.State)
	v = &Volume{options: o}
	if o.ID == "" {
		v.folder, err = hostfs.Claim(all(o.State))
	} else {
		v.folder, err = hostfs.LockFolder(Folder(o.State, o.ID))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot make a volume: %w", err)
	}
	text, err := os.ReadFile(filepath.Join(v.Dir(), recordFile))
	switch {
	case errors.Is(err, fs.ErrNotExist) && o.Base != nil:
		err = v.Reset(*o.Base)
	case err == nil:
		err = v.reopen(text)
	}
	if err != nil {
		return nil, errors.Join(err, v.Close())
	}
	return v, nil
}

func (v *Volume) reopen(text []byte) (err error) {
	if err := json.Unmarshal(text, &v.record); err != nil {
		return fmt.Errorf("%s is damaged: %w", filepath.Join(v.Dir(), recordFile), err)
	} else if v.record.Version != version {
		return fmt.Errorf("the volume %s has format %d, and this release reads %d", v.Dir(), v.record.Version, version)
	}
	// A reset may have been cut short.
	if err := errors.Join(layer.Remove(v.generation(v.record.Generation-1)), layer.Remove(v.generation(v.record.Generation+1))); err != nil {
		return err
	}
	v.mounted, err = v.mount(v.record)
	return err
}

// Reset starts over from a Base, or else changes nothing. No sandbox may be using the volume.
func (v *Volume) Reset(base layer.Base) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	release, err := layer.Store{State: v.options.State}.Pin(base.Layers...)
	if err != nil {
		return err
	}
	defer release()
	next := record{Version: version, Base: base, Generation: v.record.Generation + 1}
	var fresh mounted
	if err = v.prepare(next); err == nil {
		fresh, err = v.mount(next)
	}
	if err == nil {
		err = v.save(next)
	}
	if err != nil {
		fresh.close()
		return errors.Join(err, layer.Remove(v.generation(next.Generation)))
	}
	v.mounted.close()
	v.record, v.mounted = next, fresh
	// Until the rename is on the disk, a power cut brings the last record back, which needs its files.
	if v.options.ID == "" || v.folder.Sync() == nil {
		_ = layer.Remove(v.generation(next.Generation - 1)) // the next Open tries again
	}
	return nil
}

func (v *Volume) save(r record) error {
	text, _ := json.Marshal(r) // plain data always encodes
	draft, err := os.Create(filepath.Join(v.Dir(), "draft"))
	if err != nil {
		return err
	}
	if _, err = draft.Write(text); err == nil && v.options.ID != "" {
		err = draft.Sync()
	}
	if err = errors.Join(err, draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), filepath.Join(v.Dir(), recordFile))
}

func (v *Volume) generation(n int) string { return filepath.Join(v.Dir(), strconv.Itoa(n)) }

// Dir is its folder on the host.
func (v *Volume) Dir() string { return v.folder.Name() }

// Root is the path of the whole overlay, for [Volume.Lend].
func (v *Volume) Root() string { return filepath.Join(v.Dir(), "root") }

// StandIn is the path of its workspace, for [Volume.Lend] and beneath [Volume.View]. It is empty if it holds none.
func (v *Volume) StandIn() string { return v.options.StandIn }

// Base is what it last started from.
func (v *Volume) Base() layer.Base {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.record.Base
}

// HasImage reports whether it is a whole system. A nil Volume is none.
func (v *Volume) HasImage() bool { return v != nil && v.Base().ImageID != "" }

// Upper is the host's folder of all that has changed since.
func (v *Volume) Upper() string {
	v.mu.Lock()
	defer v.mu.Unlock()
	return filepath.Join(v.generation(v.record.Generation), "upper")
}

// Workdir is where sandboxes see its workspace.
func (v *Volume) Workdir() string {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.mounted.workdir
}

// View opens the host's root as it looks with the workspace at StandIn.
func (v *Volume) View() (*os.File, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.mounted.openView()
}

// Close unmounts it, and removes one that is not lasting.
func (v *Volume) Close() (err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.mounted.close()
	if v.options.ID == "" {
		err = remove(v.Dir())
	}
	hostfs.Unlock(v.folder)
	return err
}

// Remove deletes a lasting volume that is closed, if there is one.
func Remove(state, id string) error { return remove(Folder(state, id)) }

// remove takes the record first, so that what a crash leaves is never taken for a volume.
func remove(dir string) error {
	if err := os.Remove(filepath.Join(dir, recordFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return layer.Remove(dir)
}

// Sweep removes the volumes whose process has died, but for lasting ones. What it cannot remove is left for the next time.
func Sweep(state string) {
	entries, _ := os.ReadDir(all(state)) // there is none before the first
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), lasting) {
			continue
		}
		if stale, err := hostfs.TryFolder(filepath.Join(all(state), entry.Name())); err == nil {
			_ = remove(stale.Name())
			hostfs.Unlock(stale)
		}
	}
}
