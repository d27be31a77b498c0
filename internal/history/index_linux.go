package history

import (
	"bytes"
	"io"
	"path"
	"strings"

	"github.com/mitten/mitten/internal/box/plan/gitmeta"
	"github.com/mitten/mitten/internal/history/journal"
)

// Any git status, such as an editor's, may rewrite git's index with nothing but newer times in it. That is no conflict.

func isIndex(file string) bool {
	return path.Base(file) == "index" && (strings.Contains(file, ".git/") || strings.Contains(file, "/.bare/"))
}

// listing is "" for an index that cannot be read.
func listing(index content, err error) string {
	if err != nil {
		return ""
	}
	defer index.close()
	return gitmeta.Listing(index)
}

// listingAfter returns that of the index which a slot left, from whatever its part has kept.
func (s Slot) listingAfter(p *Part) string {
	switch {
	case s.Same && s.Old.File != "":
		return listing(p.open(s.Old))
	case s.New.File != "":
		return listing(p.open(s.New))
	}
	return s.Listing
}

func (c *checker) isRefreshedIndex(s *step, now journal.State) bool {
	if !isIndex(s.Path) {
		return false
	}
	left := s.listingAfter(s.newIn)
	return left != "" && left == listing(c.disk.open(s.Path, now))
}

func (h handover) isRefreshedIndex() bool {
	if !isIndex(h.to.Path) || h.to.Old.File == "" {
		return false
	}
	left := h.from.listingAfter(h.fromIn)
	return left != "" && left == listing(h.toIn.open(h.to.Old))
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
