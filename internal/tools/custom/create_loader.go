package custom

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

const (
	// createdDir is where a created tool sees its folder, whose real place may be in the hidden state folder.
	createdDir = "/tool"
	// pollEvery is how soon a session learns what another process has created or removed.
	pollEvery = 500 * time.Millisecond

	switchedOff = "runtime_tools is off: set runtime_tools: true in the config"
)

// toolLoader keeps one session's registry in step with its user's store.
type toolLoader struct {
	provider *provider
	scope    *scope.Scope
	tools    *tool.Registry
	store    toolStore

	mu     sync.Mutex
	stamps map[string]string
	loaded map[string]*folder
}

// start loads the user's tools, and follows the store until ctx ends.
func (w *toolLoader) start(ctx context.Context) {
	w.provider.open.Store(w, nil)
	if err := w.refresh(ctx); err != nil {
		w.scope.Logger.Warn("cannot load the created tools: " + err.Error())
	}
	w.scope.Tasks.Go(func() {
		for {
			select {
			case <-time.After(pollEvery):
				_ = w.refresh(ctx) // the next round tries again
			case <-ctx.Done():
				w.provider.open.Delete(w)
				return
			}
		}
	})
}

// announce brings the user's sessions in this process up to date at once.
func (w *toolLoader) announce(ctx context.Context) {
	for key := range w.provider.open.Range {
		if other := key.(*toolLoader); other.store == w.store {
			_ = other.refresh(ctx) // its next round tries again
		}
	}
}

func (w *toolLoader) refresh(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if maps.Equal(w.store.stamps(), w.stamps) {
		return nil
	}
	var stamps map[string]string
	var changed []*folder
	err := w.store.locked(ctx, func() error {
		stamps = w.store.stamps()
		for name, stamp := range stamps {
			if stamp != w.stamps[name] {
				changed = append(changed, w.read(name))
			}
		}
		return nil
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	w.stamps = stamps
	for name := range w.loaded {
		if stamps[name] == "" {
			delete(w.loaded, name)
			w.tools.Remove(name)
		}
	}
	for _, f := range changed {
		if err := w.load(f); err != nil {
			w.scope.Logger.Warn(fmt.Sprintf("not loading %s: %v", f.dir, err), "hint", "delete it with mitten tools remove "+f.Name)
		}
	}
	return nil
}

// read goes by the folder's name, which is the one that was checked.
func (w *toolLoader) read(name string) *folder {
	f := readCreated(w.store.path(name))
	f.Name = name
	return f
}

func (w *toolLoader) load(f *folder) error {
	// The config may have gained a tool or a server since this one was made.
	if owner := w.provider.owner(f.Name); owner != "" {
		return fmt.Errorf("its name belongs to %s", owner)
	}
	p, err := w.policy(f)
	t := f.describe(p, err, func(ctx context.Context, call *scope.Call, args json.RawMessage) (any, error) {
		return w.call(ctx, call, f, args)
	})
	if t.Run != nil {
		w.scope.Confine(f.Name, scope.Confinement{Policy: p, Created: true})
	}
	if !w.provider.RuntimeTools {
		t.Unavailable = switchedOff
	}
	add := w.tools.Register
	if w.loaded[f.Name] != nil {
		add = w.tools.Replace
	}
	if err := add(t); err != nil {
		return err
	}
	w.loaded[f.Name] = f
	return nil
}

func (w *toolLoader) owns(name string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.loaded[name] != nil
}

// seenAt is where a created tool finds its folder.
func (w *toolLoader) seenAt(f *folder) string {
	if !w.scope.Kind().Mounts {
		return f.dir
	}
	return createdDir
}

func (w *toolLoader) policy(f *folder) (policy.Policy, error) {
	p, err := f.cutDown(w.scope.Policy)
	p.ReadPaths = append(p.ReadPaths, policy.Path{Path: f.dir, At: w.seenAt(f)})
	return p.Hide(f.dotenv...), err
}

// call runs the very version that the call was checked against, or none.
func (w *toolLoader) call(ctx context.Context, call *scope.Call, f *folder, args json.RawMessage) (any, error) {
	p, err := w.policy(f)
	if err != nil {
		return nil, err
	}
	if w.provider.Shared != nil { // another replica may have replaced it while the call waited
		if err := w.sync(ctx); err != nil {
			return nil, err
		}
	}
	sb, held, unlock, err := w.open(ctx, f, p)
	if errors.Is(err, fs.ErrNotExist) {
		_ = w.refresh(ctx) // the next round tries again
		return nil, tool.Errorf(tool.Unavailable, "%s has just been replaced or removed", f.Name).WithHint("list the tools again, then repeat the call")
	} else if err != nil {
		return nil, err
	}
	defer w.release(ctx, f.Name, held)
	defer unlock()
	// The lock lasts until the program runs, since a sandbox starts nothing once its folder is replaced.
	out, err := job{name: f.Name, argv: f.Run, dir: w.seenAt(f), policy: p, trace: call.Trace, spawned: unlock}.call(ctx, sb, args)
	if failure, ok := errors.AsType[*tool.Error](err); ok && failure.Code != tool.Failed {
		err = failure.WithHint("%s\n%s was made by tools:create: it gets only the workspace access and network that it was "+
			"created with and that this session has too, and the session's limits", failure.Hint, f.Name)
	}
	return out, err
}

// open returns the sandbox of one version, with that version held and the store locked.
func (w *toolLoader) open(ctx context.Context, f *folder, p policy.Policy) (sb *box.Box, held *os.File, unlock func(), err error) {
	lock, err := w.store.lock(ctx)
	if err != nil {
		return nil, nil, nil, err
	}
	unlock = sync.OnceFunc(func() { lock.Close() })
	if w.store.tidy(); w.read(f.Name).hash != f.hash {
		err = fs.ErrNotExist
	} else {
		// A sandbox keeps the folder that it mounted, so each saved one needs its own.
		name := fmt.Sprintf("tool %s (%.4x)", f.Name, sha256.Sum256([]byte(f.hash+w.store.stamps()[f.Name])))
		sb, err = w.scope.BoxFor(ctx, scope.Confinement{Name: name, Policy: p, Created: true})
	}
	if err == nil {
		held, err = w.store.hold(f.Name)
	}
	if err != nil {
		unlock()
	}
	return sb, held, unlock, err
}

// release lets go of a version, and removes it if it was replaced while the call ran.
func (w *toolLoader) release(ctx context.Context, name string, held *os.File) {
	was, _ := held.Stat()
	now, _ := os.Stat(w.store.path(name))
	held.Close()
	if !os.SameFile(was, now) {
		_ = w.store.locked(ctx, func() error { return nil }) // taking the lock tidies
	}
}
