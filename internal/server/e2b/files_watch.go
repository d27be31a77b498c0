package e2b

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/tool"
)

type fileEvent struct {
	Name  string     `json:"name"`
	Type  string     `json:"type"`
	Entry *entryInfo `json:"entry,omitempty"`
}

type watchMessage struct {
	Start      *empty     `json:"start,omitempty"`
	Filesystem *fileEvent `json:"filesystem,omitempty"`
	KeepAlive  *empty     `json:"keepalive,omitempty"`
}

type eventList struct {
	Events []fileEvent `json:"events"`
}

type watcherID struct {
	ID string `json:"watcherId"`
}

type watch struct {
	*session.Watcher
	id      string
	entries bool
	// stop returns once the watch no longer counts towards the session's limit.
	stop func()
}

func (c caller) watch(ctx context.Context, r *fileRequest) (*watch, error) {
	watcher, result, cancel, began := outlast(ctx, func(ctx context.Context, started func(*session.Watcher)) tool.Result {
		return c.session.Watch(ctx, c.locate(r.Path), r.Recursive, started, c.options)
	})
	if !began {
		return nil, c.failure(<-result)
	}
	return &watch{watcher, rand.Text(), r.IncludeEntry, sync.OnceFunc(func() {
		cancel()
		<-result
	})}, nil
}

func (c caller) take(w *watch) (list eventList, _ error) {
	events, err := w.Take()
	if err != nil {
		failure, ok := errors.AsType[*tool.Error](err)
		if !ok {
			failure = tool.Errorf(tool.Failed, "the watch has ended")
		}
		return list, c.failure(tool.Result{Error: failure})
	}
	for _, e := range events {
		event := fileEvent{Name: e.Name, Type: "EVENT_TYPE_" + strings.ToUpper(e.Kind)}
		if w.entries && e.Entry != nil {
			event.Entry = entryInfoOf(*e.Entry)
		}
		list.Events = append(list.Events, event)
	}
	return list, nil
}

func (c caller) watchDir(ctx context.Context, r *fileRequest, send func(*watchMessage) error) error {
	w, err := c.watch(ctx, r)
	if err != nil {
		return err
	}
	defer w.stop()
	ticks := c.keepAlive()
	defer ticks.Stop()
	for err = send(&watchMessage{Start: &empty{}}); err == nil; {
		select {
		case <-w.Ready:
			var list eventList
			list, err = c.take(w)
			for i := 0; i < len(list.Events) && err == nil; i++ {
				err = send(&watchMessage{Filesystem: &list.Events[i]})
			}
		case <-ticks.C:
			err = send(&watchMessage{KeepAlive: &empty{}})
		case <-c.session.Done():
			return c.failure(tool.Result{})
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}

// maxWatchers bounds those that a sandbox remembers. The session's limit is lower, so the rest have failed.
const maxWatchers = 32

// watchers holds a sandbox's watches that a client polls, oldest first.
type watchers struct {
	mu   sync.Mutex
	list []*watch
}

func (c caller) createWatcher(ctx context.Context, r *fileRequest) (watcherID, error) {
	w, err := c.watch(ctx, r)
	if err != nil {
		return watcherID{}, err
	}
	t := stateOf[watchers](c.sandbox)
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.list) >= maxWatchers {
		t.list = slices.DeleteFunc(t.list, (*watch).Failed)
	}
	t.list = append(t.list, w)
	return watcherID{w.id}, nil
}

func (c caller) findWatcher(id string, forget bool) (*watch, error) {
	t := stateOf[watchers](c.sandbox)
	t.mu.Lock()
	defer t.mu.Unlock()
	i := slices.IndexFunc(t.list, func(w *watch) bool { return w.id == id })
	if i < 0 {
		return nil, status(connect.CodeNotFound, "there is no watcher %.80q", id)
	}
	w := t.list[i]
	if forget {
		t.list = slices.Delete(t.list, i, i+1)
	}
	return w, nil
}

func (c caller) watcherEvents(_ context.Context, r *fileRequest) (eventList, error) {
	w, err := c.findWatcher(r.WatcherID, false)
	if err != nil {
		return eventList{}, err
	}
	return c.take(w)
}

func (c caller) removeWatcher(_ context.Context, r *fileRequest) (empty, error) {
	w, err := c.findWatcher(r.WatcherID, true)
	if err == nil {
		w.stop()
	}
	return empty{}, err
}
