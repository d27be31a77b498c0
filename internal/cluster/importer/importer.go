// Package importer moves a stopped single server's state into a cluster.
//
// Each thing is added whole or not at all, and then noted in the database. A later run skips what is noted,
// so it finishes an interrupted one, and never brings back what the cluster's users have removed since.
package importer

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/mitten/mitten/internal/cluster/moves"
	"github.com/mitten/mitten/internal/cluster/objects"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/postgres"
	"github.com/mitten/mitten/internal/store/sqlite"
)

// Options say what to import, and where to.
type Options struct {
	// State is the server's state folder, and ToolsDir the config's tools_dir, or "".
	State, ToolsDir string
	DB              *postgres.DB
	Objects         *objects.Store
}

// A Report says what became of everything.
type Report struct {
	// Counts are in the order of the work.
	Counts []Count
	// Conflicts says how each was settled, and Left why each thing is not in the cluster.
	Conflicts, Left []string
}

// Count is how many things of one kind this run moved, and how many an earlier one had.
type Count struct {
	Kind           string
	Moved, Earlier int
}

type importer struct {
	Options
	Report
	source store.Source
	mover  *moves.Mover
}

// Run returns what it has done, also with an error. One thing that cannot be moved is no error, and holds up no other.
func Run(ctx context.Context, o Options) (Report, error) {
	m := &importer{Options: o}
	err := m.run(ctx)
	return m.Report, err
}

func (m *importer) run(ctx context.Context) (err error) {
	if m.State, err = filepath.Abs(m.State); err != nil {
		return err
	}
	m.State = hostfs.Real(m.State)
	if _, err := os.Stat(sqlite.Path(m.State)); errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return hint.With(fmt.Errorf("there is no %s", sqlite.Path(m.State)), "name the folder that mitten serve had as --state")
	}
	lock, err := lockOutServer(m.State)
	if err != nil {
		return err
	}
	defer hostfs.Unlock(lock)
	if err := m.Objects.Check(ctx); err != nil {
		return err
	}
	if m.mover, err = moves.New(m.DB, m.Objects, m.State); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "mitten-import-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	version, err := m.openCopy(ctx, scratch)
	if err != nil {
		return err
	}
	defer m.source.Close()
	if err := m.checkPlace(ctx); err != nil {
		return err
	}
	release, err := layer.Store{State: m.State}.Hold()
	if err != nil {
		return err
	}
	defer release()
	// Pins go before the tokens that could make a first use, and call ids before the sessions that could repeat a call.
	rows := func(ctx context.Context) error { return m.rows(ctx, version) }
	for _, step := range []func(context.Context) error{m.pins, m.logins, m.tools, rows, m.sessions, m.checkpoints} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// lockOutServer takes the lock that mitten serve holds while it runs.
func lockOutServer(state string) (*os.File, error) {
	path := filepath.Join(state, "serve.lock")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return nil, hint.With(err, "run this as the server's account, with its state folder writable")
	}
	lock, err := hostfs.TryFile(path)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, hint.With(fmt.Errorf("a server or another import is using the state folder %s", state), "stop it first, so that nothing changes during the move")
	}
	return lock, err
}

func (m *importer) count(kind string) *Count {
	at := slices.IndexFunc(m.Counts, func(c Count) bool { return c.Kind == kind })
	if at < 0 {
		at, m.Counts = len(m.Counts), append(m.Counts, Count{Kind: kind})
	}
	return &m.Counts[at]
}

// once runs add, unless that has succeeded for the same identity. The note that add returns is kept for later runs.
func (m *importer) once(ctx context.Context, identity any, add func() (note string, err error)) (note string, earlier bool, err error) {
	d := store.Document{Kind: store.Imports, Name: fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", identity)))}
	if kept, err := m.DB.ReadDocument(ctx, d); kept != nil || err != nil {
		return string(kept), true, err
	}
	if note, err = add(); err != nil {
		return "", false, err
	}
	return note, false, m.DB.UpdateDocument(context.WithoutCancel(ctx), d, func([]byte) ([]byte, error) { return []byte(note), nil })
}

// move adds one thing, and reports on it as what. It fails only if it is no use going on.
func (m *importer) move(ctx context.Context, kind, what string, identity any, add func() (conflict string, err error)) error {
	conflict, earlier, err := m.once(ctx, []any{kind, identity}, add)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, store.ErrUnavailable):
		return fmt.Errorf("%s: %w", what, err)
	case err != nil:
		m.leave(what, err)
	case earlier:
		m.count(kind).Earlier++
	default:
		m.count(kind).Moved++
	}
	if conflict != "" {
		m.Conflicts = append(m.Conflicts, what+": "+conflict)
	}
	return nil
}

func (m *importer) leave(what string, why error) { m.Left = append(m.Left, what+": "+why.Error()) }

// underFreeName calls add with name, and then with others like it, until one is not taken.
func underFreeName(name, separator string, add func(name string) (taken bool, err error)) (conflict string, err error) {
	const maxName = 64
	for next, tries := name, 1; ; tries++ {
		if taken, err := add(next); err != nil || !taken && next == name {
			return "", err
		} else if !taken {
			return "the cluster has another of that name, so it is now " + next, nil
		}
		suffix := separator + "imported"
		if tries > 1 {
			suffix += fmt.Sprint(tries)
		}
		next = name[:min(len(name), maxName-len(suffix))] + suffix
	}
}
