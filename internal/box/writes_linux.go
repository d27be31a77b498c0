//go:build amd64 || arm64

package box

import (
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/history"
)

// A process that no call waits for has its changes sealed once it has made none for a while. The while
// grows with each part, or a watcher that rewrites a large file would soon push all else out of history.
const firstPause, longestPause = 500 * time.Millisecond, time.Minute

// writes is the supervisor's side of the broker. It knows which call is behind each mark, and gives each its part of history.
//
// Its lock is never held while the broker is waited for, and it never takes the monitor's: the broker may be what that waits for.
type writes struct {
	box     *Box
	options Options
	broker  *wire.Client
	// sealed is set with each part, until the monitor has looked at what that may have changed.
	sealed atomic.Bool

	mu      sync.Mutex
	writers map[uint64]*writer
	parts   map[uint64]*part // by the broker's mark
	// newest stands for every change where there are no marks.
	newest *writer
	closed bool
}

// A writer is one command or file operation.
type writer struct {
	author     *history.Author
	isFileTool bool
	// unattended says that no call waits for it, and alone that nothing else has run beside it.
	unattended, alone bool
	pause             time.Duration
	// calls are the refused system calls, which matter only if it fails.
	denials, calls []Denial
	// denied, if set, hears of each at once.
	denied func(Denial)
}

// A part is a mark's changes since it was last cut.
type part struct {
	writer *writer
	author history.Author
	// draft is nil without history. using is held for reading while it is in use.
	draft  *history.Draft
	using  sync.RWMutex
	ending sync.Once
}

func newWrites() *writes { return &writes{writers: map[uint64]*writer{}, parts: map[uint64]*part{}} }

// brokers returns the mark under which the broker knows a command's changes.
func (w *writes) brokers(mark uint64) uint64 {
	if w.box == nil || !w.box.kind.Marks {
		return 0
	}
	return mark
}

// begin notes a new writer. Each change that follows must be kept afresh, so the parts that no call waits for end here.
func (w *writes) begin(mark uint64, fresh writer) {
	w.cutWhere(func(at uint64, p *part) bool { return p.writer.unattended || at == 0 })
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, other := range w.writers {
		other.alone, fresh.alone = false, fresh.alone && other.unattended
	}
	w.writers[mark], w.newest = &fresh, &fresh
}

// end seals a writer's changes, and returns what it was refused. lasts says that it has left processes behind.
func (w *writes) end(mark uint64, lasts bool) []Denial {
	w.cutWhere(func(at uint64, _ *part) bool { return at == w.brokers(mark) })
	w.mu.Lock()
	defer w.mu.Unlock()
	ended := w.writers[mark]
	denials := ended.denials
	if ended.unattended, ended.denials = true, nil; !lasts {
		delete(w.writers, mark)
	}
	if w.newest == ended && len(w.writers) > 0 {
		w.newest = w.writers[slices.Max(slices.Collect(maps.Keys(w.writers)))]
	}
	return denials
}

// refusedCalls returns the system calls that a command was refused.
func (w *writes) refusedCalls(mark uint64) []Denial {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.writers[mark].calls)
}

// attend puts a call behind a long-running process, until leave. Of several at once, the latest has its changes.
func (w *writes) attend(mark uint64, author *history.Author) (leave func() []Denial) {
	w.cutWhere(func(at uint64, p *part) bool { return p.writer.unattended || at == w.brokers(mark) })
	w.mu.Lock()
	defer w.mu.Unlock()
	process := w.writers[mark]
	if process == nil { // it has ended
		return func() []Denial { return nil }
	}
	process.author, process.unattended, process.alone, w.newest = author, false, len(w.writers) == 1, process
	return func() []Denial {
		w.cutWhere(func(at uint64, _ *part) bool { return at == w.brokers(mark) })
		w.mu.Lock()
		defer w.mu.Unlock()
		denials := process.denials
		process.denials, process.unattended = nil, process.unattended || process.author == author
		return denials
	}
}

// writerOf returns who is behind one of the broker's marks.
func (w *writes) writerOf(mark uint64) *writer {
	known := w.writers[mark]
	if !w.box.kind.Marks {
		known = w.newest
	}
	if known == nil {
		return &writer{unattended: true}
	}
	return known
}

// authorOf returns a writer's call, or else one that stands for the sandbox's own work.
func (w *writes) authorOf(from *writer) history.Author {
	if from.author == nil {
		own := w.options.Author
		own.ID = rand.Text()
		from.author = &own
	}
	return *from.author
}

// Settle seals the changes of the processes that no call waits for, so that history has them.
func (b *Box) Settle() {
	b.writes.cutWhere(func(_ uint64, p *part) bool { return p.writer.unattended })
}

func (w *writes) cutWhere(chosen func(mark uint64, p *part) bool) {
	w.mu.Lock()
	var parts map[uint64]*part
	if len(w.parts) > 0 {
		parts = maps.Clone(w.parts)
		maps.DeleteFunc(parts, func(mark uint64, p *part) bool { return !chosen(mark, p) })
	}
	w.mu.Unlock()
	for mark, p := range parts {
		w.cut(mark, p)
	}
}

// cut has the broker close a part, and seals it. A second caller waits for the first.
func (w *writes) cut(mark uint64, p *part) {
	w.mu.Lock()
	current := w.parts[mark] == p
	w.mu.Unlock()
	if current {
		_, _ = w.broker.Call(&wire.Message{Op: wire.OpCut, Target: mark}) // a broker that has gone writes no more
	}
	w.seal(mark, p)
}

func (w *writes) seal(mark uint64, p *part) {
	p.ending.Do(func() {
		p.using.Lock()
		defer p.using.Unlock()
		var sealed *history.Part
		var err error
		if p.draft != nil {
			sealed, err = p.draft.Seal()
		}
		if secrets := w.box.plan.Secrets(); secrets != nil {
			_ = secrets.Release(mark) // they are hidden then, which is safe
		}
		w.sealed.Store(true)
		if p.author.Wrote != nil && err == nil {
			p.author.Wrote(sealed)
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		if err != nil {
			p.writer.denials = append(p.writer.denials, Denial{Kind: "history", Target: "its changes", Hint: "they were made and kept, but cannot be listed yet: " + err.Error()})
		}
		if w.parts[mark] == p {
			delete(w.parts, mark)
		}
	})
}

// watch cuts a part that no call waits for, once its journal has stopped growing.
func (w *writes) watch(mark uint64, p *part, pause time.Duration, size int64) {
	time.AfterFunc(pause, func() {
		w.mu.Lock()
		open, unattended := w.parts[mark] == p, p.writer.unattended
		w.mu.Unlock()
		if now := p.draft.Size(); open && (now != size || !unattended) {
			w.watch(mark, p, pause, now)
		} else if open {
			w.cut(mark, p)
		}
	})
}

// close follows the end of all processes.
func (w *writes) close() {
	if w.broker == nil {
		return
	}
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.broker.Hangup()
	w.cutWhere(func(uint64, *part) bool { return true })
}
