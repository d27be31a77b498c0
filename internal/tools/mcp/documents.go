package mcp

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/store"
)

// Storage says where pins and logins are kept.
type Storage struct {
	State string
	// Shared is a cluster's store. Without one they are files in the state folder.
	Shared store.Documents
}

func storageOf(s *scope.Scope) Storage { return Storage{s.State(), s.Shared} }

func (st Storage) documents() store.Documents {
	if st.Shared != nil {
		return st.Shared
	}
	return Files(st.State)
}

func encode(value any) ([]byte, error) {
	data, err := json.MarshalIndent(value, "", "  ")
	return append(data, '\n'), err
}

// Files is the [store.Documents] of one machine: a state folder, with a folder for each kind.
type Files string

// LocateDocument returns the file's path.
func (f Files) LocateDocument(d store.Document) string {
	return filepath.Join(string(f), d.Kind, d.Name)
}

// ReadDocument implements [store.Documents].
func (f Files) ReadDocument(_ context.Context, d store.Document) ([]byte, error) {
	data, err := os.ReadFile(f.LocateDocument(d))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// UpdateDocument implements [store.Documents].
func (f Files) UpdateDocument(ctx context.Context, d store.Document, change func([]byte) ([]byte, error)) error {
	held, err := f.lock(ctx, d)
	if err != nil {
		return unwritable(err)
	}
	defer hostfs.Unlock(held)
	old, err := f.ReadDocument(ctx, d)
	if d.Kind == store.Logins && (errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EISDIR)) {
		old = []byte{} // as if damaged, so that logging in or out replaces it
	} else if err != nil {
		return err
	}
	path := f.LocateDocument(d)
	switch next, err := change(old); {
	case err != nil:
		return err
	case next == nil:
		return unwritable(errors.Join(os.RemoveAll(path), os.RemoveAll(path+".new")))
	case old == nil || !bytes.Equal(next, old):
		return unwritable(replaceFile(path, next))
	}
	return nil
}

func unwritable(err error) error {
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return hint.With(err, "choose a writable state folder with --state")
}

// lock never locks the file itself, since saving replaces it.
func (f Files) lock(ctx context.Context, d store.Document) (held *os.File, err error) {
	path := f.LocateDocument(d) + ".lock"
	if d.Kind == store.Pins {
		return hostfs.LockFolder(filepath.Dir(path))
	}
	// A login stays locked during a request, so each has its own lock. A wait in flock could not be given up.
	err = errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600))
	for err == nil {
		if held, err = hostfs.TryFile(path); !errors.Is(err, syscall.EWOULDBLOCK) {
			break
		}
		time.Sleep(20 * time.Millisecond)
		err = ctx.Err()
	}
	return held, err
}

// replaceFile replaces a file whole, with one that only its owner can read.
func replaceFile(path string, data []byte) error {
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return os.Rename(f.Name(), path)
}
