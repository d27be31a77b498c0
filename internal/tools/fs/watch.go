package fs

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mitten/mitten/internal/fileops"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

const (
	// maxWatches bounds a session's, and maxUnread the bytes of events that each holds for its reader.
	maxWatches = 16
	maxUnread  = 4 << 20
	// watchPause is how often the sandbox is asked. A request that waited there would hold up a checkpoint.
	watchPause = 100 * time.Millisecond
)

// An Event is a change in a folder that is watched.
type Event struct {
	// Kind is create, write, remove, rename or chmod. Name starts at that folder.
	Kind, Name string
	// Entry is what lay there soon afterwards, if anything.
	Entry *Entry
}

// A Watcher is a watch that runs.
type Watcher struct {
	// Ready gets a value when there is something to take.
	Ready chan struct{}

	fetch func() ([]Event, bool, error)

	mu     sync.Mutex
	unread []Event
	size   int
	err    error
}

// Take returns all that has happened since the last time. It fails once the watch has, and nothing is left.
func (w *Watcher) Take() ([]Event, error) {
	_ = w.gather() // it keeps its error
	w.mu.Lock()
	defer w.mu.Unlock()
	events := w.unread
	if w.unread, w.size = nil, 0; len(events) > 0 {
		return events, nil
	}
	return nil, w.err
}

// Failed reports whether the watch has.
func (w *Watcher) Failed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err != nil
}

func (w *Watcher) gather() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for more := true; more && w.err == nil; {
		var events []Event
		events, more, w.err = w.fetch()
		for _, e := range events {
			const overhead = 200
			if w.size += overhead + len(e.Name); e.Entry != nil {
				w.size += len(e.Entry.Path) + len(e.Entry.Link)
			}
		}
		if w.unread = append(w.unread, events...); w.size > maxUnread {
			w.err = tool.Errorf(tool.LimitExceeded, "more than %d MiB of events were waiting, which ends the watch", maxUnread>>20).WithHint("take them more often")
		}
	}
	if len(w.unread) > 0 || w.err != nil {
		select {
		case w.Ready <- struct{}{}:
		default:
		}
	}
	return w.err
}

// watchCount is the key of a session's number of watches.
type watchCount struct{}

// Watch returns a tool for one call, which watches a folder until it is cancelled, and that call's arguments.
func Watch(name string, recursive bool, started func(*Watcher)) (tool.Tool, json.RawMessage) {
	inspect := func(ctx context.Context, call *scope.Call, _ pathInput) (tool.Intent, error) {
		return inspectPath(ctx, call, fileops.Request{Path: name}, recursive)
	}
	return programTool("fs:watch", "fs:list_dir", treeInput{Path: name, Recursive: recursive}, inspect, func(ctx context.Context, call *scope.Call, in pathInput) (pathInput, error) {
		count, _ := call.Values.LoadOrStore(watchCount{}, new(atomic.Int32))
		defer count.(*atomic.Int32).Add(-1)
		if count.(*atomic.Int32).Add(1) > maxWatches {
			return in, tool.Errorf(tool.LimitExceeded, "the session has reached its limit of %d watches", maxWatches).WithHint("end one")
		}
		return in, watch(ctx, call, fileops.Request{Op: fileops.Watch, Path: name, Recursive: recursive, Watcher: rand.Text()}, started)
	})
}

func watch(ctx context.Context, call *scope.Call, r fileops.Request, started func(*Watcher)) error {
	sb, err := call.Box(ctx)
	if err != nil {
		return err
	}
	defer func() {
		end, _ := json.Marshal(fileops.Request{Op: fileops.Unwatch, Watcher: r.Watcher}) // plain data always encodes
		_, _, _, _ = sb.Files(context.WithoutCancel(ctx), nil, end, nil)                 // it fails if the watch has ended with the sandbox
	}()
	top, _, err := send(ctx, call, r, nil)
	if err != nil {
		return err
	} else if d, blocked := sb.Explain(top.Path, false); blocked && d.Kind == "hidden" {
		return denied(top.Path, d)
	}
	shown := hostfs.Anchor(call.Workdir(), expandHome(ctx, call, r.Path))
	w := &Watcher{Ready: make(chan struct{}, 1), fetch: func() (events []Event, more bool, _ error) {
		reply, _, err := send(ctx, call, fileops.Request{Op: fileops.Events, Path: top.Path, Expect: top.Path, Watcher: r.Watcher, Detailed: true, Limit: transferPart / 16}, nil)
		for _, e := range reply.Events {
			if d, blocked := sb.Explain(path.Join(top.Path, string(e.Name)), false); blocked && d.Kind == "hidden" {
				continue
			}
			event := Event{Kind: e.Kind, Name: call.Redactor().String(string(e.Name))}
			if e.Node != nil {
				e.Node.Link = call.Redactor().Bytes(e.Node.Link)
				e.Node.Owner, e.Node.Group = call.Redactor().String(e.Node.Owner), call.Redactor().String(e.Node.Group)
				event.Entry = new(entryOf(path.Join(shown, event.Name), *e.Node))
			}
			events = append(events, event)
		}
		return events, reply.Truncated, err
	}}
	call.EndTurn()
	started(w)
	for {
		select {
		case <-ctx.Done():
			return nil // that is how a watch ends
		case <-time.After(watchPause):
		}
		if err := w.gather(); err != nil && ctx.Err() == nil {
			return err
		}
	}
}
