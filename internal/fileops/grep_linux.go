package fileops

import (
	"cmp"
	"context"
	"math"
	"path"
	"runtime"
	"strings"
	"sync"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"
)

const (
	maxWorkers = 8
	batchSize  = 32
	// maxPending bounds the batches under way, each of which holds a descriptor.
	maxPending = 32
)

// batch is some files of one folder, which one worker searches.
type batch struct {
	dir    int
	folder string
	names  []string

	done    chan struct{}
	matches []Match
	skipped Skipped
	err     error
}

// grep searches files in parallel while the walk goes on, but takes the
// results in the walk's order, so that a bounded search always gives the same ones.
func (s *Server) grep(ctx context.Context, p *place, r Request) (Reply, error) {
	m, err := newMatcher(r)
	if err != nil {
		return Reply{}, err
	}
	wanted, err := s.fileFilter(r.Only)
	if err != nil {
		return Reply{}, err
	}
	if !p.last().is(unix.S_IFDIR) {
		return s.grepFile(ctx, p, m, r)
	}

	searching, stop := context.WithCancel(ctx)
	defer stop()
	work, ordered := make(chan *batch, maxPending), make(chan *batch, maxPending)
	var running sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), maxWorkers) {
		running.Go(func() {
			worker := searcher{matcher: m}
			for b := range work {
				s.searchBatch(searching, &worker, b, r)
			}
		})
	}
	var reply Reply
	var failed error
	running.Go(func() {
		room := newBudget(r)
		for b := range ordered {
			<-b.done
			if reply.Truncated {
				continue
			}
			reply.include(b.skipped)
			failed = cmp.Or(failed, b.err)
			for _, match := range b.matches {
				if !reply.add(match, &room) {
					stop()
					break
				}
			}
		}
	})
	skipped, err := s.batches(searching, p, r, wanted, work, ordered)
	running.Wait()
	if reply.Truncated {
		// How far the walk had come by then is a matter of chance.
		return reply, failed
	}
	reply.include(skipped)
	return reply, cmp.Or(failed, err, ctx.Err())
}

// add appends a match if there is room for it.
func (r *Reply) add(m Match, room *budget) bool {
	if r.Truncated = !room.take(len(m.Path) + len(m.Text)); !r.Truncated {
		r.Matches = append(r.Matches, m)
	}
	return !r.Truncated
}

// batches walks the tree at p, sends each batch of wanted files to both channels, and closes them.
func (s *Server) batches(ctx context.Context, p *place, r Request, wanted func(found) bool, work, ordered chan<- *batch) (skipped Skipped, err error) {
	defer close(work)
	defer close(ordered)
	var b *batch
	send := func() {
		if b != nil {
			ordered <- b
			work <- b
			b = nil
		}
	}
	defer send()
	w := walker{server: s, levels: math.MaxInt, takeIgnored: r.Ignored, visit: func(f found) error {
		switch {
		case f.name == ".git", f.kind != unix.S_IFDIR && !wanted(f):
			return nil
		case f.ignored:
			skipped.Ignored++
			return nil
		case f.kind == unix.S_IFLNK:
			skipped.Links++
			return nil
		case f.kind != unix.S_IFREG:
			return nil
		}
		folder := f.path[:len(f.path)-len(f.name)]
		if b == nil || b.folder != folder || len(b.names) == batchSize {
			send()
			dir, err := unix.FcntlInt(uintptr(f.dir), unix.F_DUPFD_CLOEXEC, 0)
			if err != nil {
				return explain(f.path, err)
			}
			b = &batch{dir: dir, folder: folder, done: make(chan struct{})}
		}
		b.names = append(b.names, f.name)
		return nil
	}}
	err = w.walk(ctx, p)
	skipped.Unreadable = w.unreadable
	return skipped, err
}

func (s *Server) searchBatch(ctx context.Context, worker *searcher, b *batch, r Request) {
	defer close(b.done)
	defer unix.Close(b.dir)
	defer survive(&b.err)
	room, more := newBudget(r), true
	for _, name := range b.names {
		if !more || ctx.Err() != nil {
			return
		}
		f, err := openRegular(changer{}, b.dir, name, unix.O_RDONLY)
		if err == nil {
			// The match that does not fit is kept, to show that there were more.
			err = worker.search(ctx, f, r, &b.skipped, func(line int64, text string) bool {
				m := Match{Path: s.name(b.folder + name), Line: line, Text: text}
				b.matches = append(b.matches, m)
				more = room.take(len(m.Path) + len(m.Text))
				return more
			})
			f.close()
		}
		if err != nil {
			b.skipped.Unreadable++
		}
	}
}

// grepFile searches a file that the request named, whatever git thinks of it.
func (s *Server) grepFile(ctx context.Context, p *place, m *matcher, r Request) (reply Reply, err error) {
	f, err := p.openFile(unix.O_RDONLY)
	if err != nil {
		return reply, err
	}
	defer f.close()
	if _, err := f.asText(p.path(), r); err != nil {
		return reply, err
	}
	room, worker := newBudget(r), searcher{matcher: m}
	err = worker.search(ctx, f, r, &reply.Skipped, func(line int64, text string) bool {
		return reply.add(Match{Path: s.name(p.path()), Line: line, Text: text}, &room)
	})
	return reply, explain(p.path(), err)
}

// fileFilter turns grep's glob into a test. A glob with no slash is for a
// file's name, and another for its path from the searched folder or the workspace.
func (s *Server) fileFilter(glob string) (func(found) bool, error) {
	if glob == "" {
		return func(found) bool { return true }, nil
	}
	glob, negated := strings.CutPrefix(glob, "!")
	if err := checkGlob(glob); err != nil {
		return nil, err
	}
	byName := !strings.Contains(glob, "/")
	glob = strings.TrimPrefix(glob, "./")
	return func(f found) bool {
		switch {
		case byName:
			return doublestar.MatchUnvalidated(glob, f.name) != negated
		case path.IsAbs(glob):
			return doublestar.MatchUnvalidated(glob, f.path) != negated
		}
		return (doublestar.MatchUnvalidated(glob, f.rel) || doublestar.MatchUnvalidated(glob, s.name(f.path))) != negated
	}, nil
}
