package moves

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/image/checkpoint"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/postgres"
)

var errDeleted = fmt.Errorf("%w: it has been deleted", checkpoint.ErrNotFound)

// Checkpoints returns the cluster's, for one request. A user may have most.
func (m *Mover) Checkpoints(ctx context.Context, most int) checkpoint.Catalog {
	return catalog{m, ctx, min(most, checkpoint.MaxPerUser)}
}

// ImportCheckpoint adds one of the state folder's to the cluster, with its id and whatever the quota, unless it is there already.
func (m *Mover) ImportCheckpoint(ctx context.Context, c checkpoint.Checkpoint) error {
	if _, err := m.db.Checkpoint(ctx, c.User, c.ID); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	return catalog{m, ctx, math.MaxInt32}.add(c)
}

// StartedFrom makes a checkpoint that is held the newest copy of a session of this replica's.
func (m *Mover) StartedFrom(ctx context.Context, r store.Session, c checkpoint.Checkpoint) error {
	return m.withLayers(ctx, c.Base, func(keys []string) error { return m.db.SetCopy(ctx, r, encode(c), keys) })
}

// catalog holds a context because the methods that it shares with one machine's take none.
type catalog struct {
	*Mover
	ctx  context.Context
	most int
}

func encode(c checkpoint.Checkpoint) string {
	text, _ := json.Marshal(c) // plain data always encodes
	return string(text)
}

// decode gives it the owners that its layers have, or will have, on this machine.
func decode(record string) (c checkpoint.Checkpoint, err error) {
	if err = json.Unmarshal([]byte(record), &c); err == nil && c.Version != checkpoint.Version {
		err = hint.With(fmt.Errorf("checkpoint %s has format %d, and this release reads %d", c.ID, c.Version, checkpoint.Version), "upgrade Mitten")
	}
	c.Base.Owners = checkpoint.Empty().Owners
	return c, err
}

func notFound(err error, ref string) error {
	if errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("%w: %.80q", checkpoint.ErrNotFound, ref)
	}
	return err
}

func errTaken(name string) error {
	return hint.With(fmt.Errorf("%w: %s", checkpoint.ErrExists, name), "delete that one, or choose another name")
}

func (t catalog) List(user string) ([]checkpoint.Checkpoint, error) {
	records, err := t.db.Checkpoints(t.ctx, user)
	list := make([]checkpoint.Checkpoint, len(records))
	for i := 0; i < len(records) && err == nil; i++ {
		list[i], err = decode(records[i])
	}
	return list, err
}

func (t catalog) Count(user string) (int, error) { return t.db.CountCheckpoints(t.ctx, user) }

func (t catalog) Find(user, ref string) (checkpoint.Checkpoint, error) {
	record, err := t.db.Checkpoint(t.ctx, user, ref)
	if err != nil {
		return checkpoint.Checkpoint{}, notFound(err, ref)
	}
	return decode(record)
}

func (t catalog) Delete(user, ref string) error {
	id, err := t.db.RemoveCheckpoint(t.ctx, user, ref)
	if err == nil {
		_ = os.Remove(t.cacheFile(id)) // or it was not cached
	}
	return notFound(err, ref)
}

func (t catalog) CheckNew(user, name string) error {
	if err := checkpoint.CheckName(name); err != nil || name == "" {
		return err
	}
	switch _, err := t.db.Checkpoint(t.ctx, user, name); {
	case err == nil:
		return errTaken(name)
	case !errors.Is(err, store.ErrNotFound):
		return err
	}
	return nil
}

// Save returns once the checkpoint's layers are in the object store.
func (t catalog) Save(c checkpoint.Checkpoint) (checkpoint.Checkpoint, error) {
	c.Stamp()
	if err := t.add(c); err != nil {
		return checkpoint.Checkpoint{}, err
	}
	t.cache(c.ID, c.Base)
	return c, nil
}

func (t catalog) add(c checkpoint.Checkpoint) error {
	row := postgres.Checkpoint{ID: c.ID, User: c.User, Name: c.Name, Session: c.Session, Created: c.Created, Record: encode(c)}
	switch err := t.withLayers(t.ctx, c.Base, func(keys []string) error { return t.db.AddCheckpoint(t.ctx, row, keys, t.most) }); {
	case errors.Is(err, store.ErrNameTaken):
		return errTaken(c.Name)
	case errors.Is(err, postgres.ErrTooManyCheckpoints):
		return hint.With(fmt.Errorf("%w: %s may have %d (serve.quotas.checkpoints)", checkpoint.ErrLimit, c.User, t.most), "delete one first")
	default:
		return err
	}
}

func (t catalog) Hold(c checkpoint.Checkpoint) (release func(), err error) {
	if release, err = t.fetchLayers(t.ctx, c.Base); err == nil {
		t.cache(c.ID, c.Base)
	}
	return release, err
}

// cacheFolder lies where [layer.Store.Collect] looks for the files that keep layers. No user's folder has its name.
func (m *Mover) cacheFolder() string { return filepath.Join(m.state, "checkpoints", "cached") }

func (m *Mover) cacheFile(id string) string { return filepath.Join(m.cacheFolder(), id+".json") }

// cache keeps a checkpoint's layers on this volume for a while. If it fails, they are fetched again when they are needed.
func (m *Mover) cache(id string, base layer.Base) {
	_ = os.MkdirAll(m.cacheFolder(), 0o700)
	draft, err := os.CreateTemp(m.cacheFolder(), "draft")
	if err != nil {
		return
	}
	// Synced, since an empty one would keep every layer from being collected.
	if errors.Join(json.NewEncoder(draft).Encode(map[string]layer.Base{"base": base}), draft.Sync(), draft.Close()) == nil {
		_ = os.Rename(draft.Name(), m.cacheFile(id))
	}
}
