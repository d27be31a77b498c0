package history

import (
	"bytes"
	"io"
	"strings"

	"github.com/mitten/mitten/internal/box/plan/gitmeta"
	"github.com/mitten/mitten/internal/history/journal"
)

// Any git status, such as an editor's, may rewrite git's index with nothing but newer times in it. That is no conflict.

func isIndex(file string) bool { return strings.HasSuffix(file, "/.git/index") }

func (c *checker) isRefreshedIndex(s *step, now journal.State) bool {
	if !isIndex(s.Path) {
		return false
	}
	left, first := read(s.After, func() (content, error) { return s.newIn.open(s.New) })
	found, second := read(now, func() (content, error) { return c.disk.open(s.Path, now) })
	return first == nil && second == nil && gitmeta.SameIndex(left, found)
}

func (h handover) isRefreshedIndex() bool {
	if !isIndex(h.to.Path) {
		return false
	}
	if h.from.Same {
		h.from.New = h.from.Old
	}
	left, first := read(h.from.After, func() (content, error) { return h.fromIn.open(h.from.New) })
	found, second := read(h.to.Before, func() (content, error) { return h.toIn.open(h.to.Old) })
	return first == nil && second == nil && gitmeta.SameIndex(left, found)
}

// sameSpans reports whether two small contents are known to be equal.
func sameSpans(p *Part, a span, q *Part, b span) bool {
	text := func(p *Part, s span) []byte {
		c, err := p.open(s)
		if err != nil {
			return nil
		}
		defer c.close()
		all, _ := io.ReadAll(c)
		return all
	}
	if a.File == "" || b.File == "" || a.Size != b.Size {
		return false
	}
	first := text(p, a)
	return int64(len(first)) == a.Size && bytes.Equal(first, text(q, b))
}
