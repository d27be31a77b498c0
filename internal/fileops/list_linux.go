package fileops

import (
	"context"
	"errors"
	"math"
	"path"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"
)

// budget is what a reply may still hold.
type budget struct{ results, bytes int }

func newBudget(r Request) budget {
	if r.MaxResults <= 0 {
		r.MaxResults = math.MaxInt
	}
	return budget{results: r.MaxResults, bytes: r.Limit}
}

// take says whether one more result of this size fits.
func (b *budget) take(size int) bool {
	// About what its punctuation and numbers add.
	const overhead = 16
	b.results--
	b.bytes -= size + overhead
	return b.results >= 0 && b.bytes >= 0
}

func (s *Server) list(ctx context.Context, p *place, r Request) (Reply, error) {
	var reply Reply
	room := newBudget(r)
	w := walker{server: s, levels: max(r.Depth, 1), takeIgnored: r.Depth <= 1, visit: func(f found) error {
		e := Entry{Name: f.rel, IsDir: f.kind == unix.S_IFDIR}
		var st unix.Stat_t
		if f.kind == unix.S_IFLNK {
			e.Link, _ = readlink(f.dir, f.name)
		} else if f.kind == unix.S_IFREG && unix.Fstatat(f.dir, f.name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil {
			e.Size, e.Hidden = st.Size, isStandIn(&st)
		}
		if f.ignoredFolder() {
			reply.Ignored++
		}
		if reply.Truncated = !room.take(len(e.Name) + len(e.Link)); reply.Truncated {
			return errEnough
		}
		reply.Entries = append(reply.Entries, e)
		return nil
	}}
	err := w.walk(ctx, p)
	reply.Unreadable = w.unreadable
	return reply, err
}

func (s *Server) glob(ctx context.Context, p *place, r Request) (Reply, error) {
	if err := checkGlob(r.Pattern); err != nil {
		return Reply{}, err
	}
	// The pattern's literal start is a path like any other: it is checked
	// against the roots, and saves walking all that lies beside it.
	trimmed := strings.TrimRight(r.Pattern, "/")
	foldersOnly := trimmed != r.Pattern
	base, pattern := doublestar.SplitPattern(trimmed)
	if base != "." && p.last().is(unix.S_IFDIR) {
		if !path.IsAbs(base) {
			base = join(p.path(), base)
		}
		var err error
		if p, err = s.resolve(base, lookup{}); err != nil {
			return Reply{}, err
		}
		defer p.close()
		if last := p.last(); errors.Is(last.err, unix.ENOENT) || errors.Is(last.err, unix.ENOTDIR) || last.is(unix.S_IFREG) {
			return Reply{Path: p.path()}, nil
		}
	}

	if err := r.checkExpected(p); err != nil {
		return Reply{}, err
	}
	reply := Reply{Path: p.path()}
	room := newBudget(r)
	w := walker{server: s, levels: math.MaxInt, takeIgnored: r.Ignored, visit: func(f found) error {
		wanted := !foldersOnly
		if f.kind == unix.S_IFDIR {
			wanted = foldersOnly || r.Folders
		}
		wanted = wanted && f.name != ".git" && doublestar.MatchUnvalidated(pattern, f.rel)
		if f.ignored && wanted || f.ignoredFolder() {
			reply.Ignored++
		}
		if f.ignored || !wanted {
			return nil
		}
		name := s.name(f.path)
		if reply.Truncated = !room.take(len(name)); reply.Truncated {
			return errEnough
		}
		reply.Paths = append(reply.Paths, name)
		return nil
	}}
	if !strings.Contains(pattern, "**") {
		w.levels = strings.Count(pattern, "/") + 1
	}
	err := w.walk(ctx, p)
	reply.Unreadable = w.unreadable
	return reply, err
}

func checkGlob(pattern string) error {
	if pattern == "" || !doublestar.ValidatePattern(pattern) {
		return failure(Invalid, "%q is not a valid glob", pattern).
			hint(`write it like **/*.go or src/*.{ts,tsx}; close each [ and {, or put \ before it`)
	}
	// Matching tries every combination of alternatives, and cannot be cancelled.
	const maxLength, maxCombinations = 1024, 4096
	combinations := 1
	for _, group := range strings.Split(pattern, "{")[1:] {
		combinations = min(combinations*(strings.Count(group, ",")+1), maxCombinations+1)
	}
	if len(pattern) > maxLength || combinations > maxCombinations {
		return failure(Invalid, "the glob is too long or has too many alternatives").hint("split it over several calls")
	}
	return nil
}
