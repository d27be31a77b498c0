package history

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/history/journal"
)

// The kinds of Change.
const (
	Created  = "created"
	Modified = "modified"
	Deleted  = "deleted"
	Renamed  = "renamed"
	Mode     = "mode"
)

// Change is what became of one path. A folder is listed only if it was renamed, is empty, or changed its mode.
type Change struct {
	// Path starts at the workspace, and so does From, where a renamed file was.
	Path string `json:"path"`
	Kind string `json:"kind"`
	From string `json:"from,omitempty"`
}

// A step is one path across several parts: before the first, and after the last.
type step struct {
	Slot
	// oldIn and newIn hold the contents.
	oldIn, newIn *Part
	// breaks holds each pair of slots in turn, between which something else may have changed the path.
	breaks []handover
}

type handover struct {
	from, to     Slot
	fromIn, toIn *Part
}

type placed struct {
	*Slot
	in *Part
}

// inOrder lists the slots of parts by when each path first changed, since calls can overlap.
func inOrder(parts []*Part) (all []placed) {
	for _, p := range parts {
		for i := range p.Slots {
			all = append(all, placed{&p.Slots[i], p})
		}
	}
	if len(parts) > 1 {
		slices.SortStableFunc(all, func(a, b placed) int {
			return cmp.Compare(max(a.At, a.in.began.UnixNano()), max(b.At, b.in.began.UnixNano()))
		})
	}
	return all
}

// compose lays parts over each other, and returns the steps by path.
func compose(parts []*Part) []*step {
	var steps []*step
	byPath := map[string]*step{}
	// A file that was only moved has its content kept by the next part that changes it.
	lacking := map[journal.ID][]*step{}
	for _, next := range inOrder(parts) {
		p, slot := next.in, *next.Slot
		s := byPath[slot.Path]
		if s == nil {
			s = &step{Slot: slot, oldIn: p, newIn: p}
			if steps, byPath[slot.Path] = append(steps, s), s; slot.Before.Type() == journal.Regular && slot.Old.File == "" {
				lacking[slot.Before.ID] = append(lacking[slot.Before.ID], s)
			}
		} else if !slot.Same { // one that changed nothing must not vouch for what it found
			s.breaks = append(s.breaks, handover{s.Slot, slot, s.newIn, p})
			// Of two that overlap, the one that was sealed last saw what is left. An interrupted one is sealed at any time.
			if s.Same, s.Foreign = false, s.Foreign || slot.Foreign; s.newIn.Interrupted || !p.Ended.Before(s.newIn.Ended) {
				s.After, s.New, s.Listing, s.newIn, s.Seen = slot.After, slot.New, slot.Listing, p, slot.Seen
			}
		}
		if slot.Old.File == "" {
			continue
		}
		for _, waiting := range lacking[slot.Before.ID] {
			waiting.Old, waiting.oldIn = slot.Old, p
		}
		delete(lacking, slot.Before.ID)
	}
	slices.SortFunc(steps, func(a, b *step) int { return strings.Compare(a.Path, b.Path) })
	return steps
}

// kind is "" for a path that is as it was.
func (s *step) kind() string {
	switch before, after := s.Before, s.After; {
	case s.Same, before.Type() == 0 && after.Type() == 0:
		return ""
	case before.Type() == 0:
		return Created
	case after.Type() == 0:
		return Deleted
	case before.Type() != after.Type(), before.Target != after.Target, before.Type() == journal.Regular && (before.ID != after.ID || s.Old.File != ""):
		return Modified
	case before.Mode != after.Mode:
		return Mode
	}
	return ""
}

// origins maps each step whose file came from another path, which it has left, to the step of that path.
func origins(steps []*step) map[*step]*step {
	left, from := map[journal.ID]*step{}, map[*step]*step{}
	for _, s := range steps {
		if s.Before.Type() != 0 && s.Before.ID != s.After.ID {
			left[s.Before.ID] = s
		}
	}
	for _, s := range steps {
		// Without a birth time, a new file may have the number of one that has gone.
		if origin := left[s.After.ID]; origin != nil && origin != s && s.After.ID != s.Before.ID && origin.Before.Type() == s.After.Type() {
			from[s] = origin
			delete(left, s.After.ID)
		}
	}
	return from
}

func shorten(workspace, file string) string {
	if file == workspace {
		return "."
	}
	return strings.TrimPrefix(file, workspace+"/")
}

// Changes lists what some parts came to.
func Changes(workspace string, parts ...*Part) []Change { return changesOf(workspace, compose(parts)) }

func changesOf(workspace string, steps []*step) []Change {
	from, moved, movedTo, holds := origins(steps), map[*step]bool{}, map[string]string{}, map[string]bool{}
	for s, origin := range from {
		moved[origin], movedTo[origin.Path] = true, s.Path
	}
	for _, s := range steps {
		if s.kind() != "" {
			holds[path.Dir(s.Path)] = true
		}
	}
	changes := []Change{}
	for _, s := range steps {
		c := Change{Path: shorten(workspace, s.Path), Kind: s.kind()}
		switch origin := from[s]; {
		case origin != nil && movedTo[path.Dir(origin.Path)]+"/"+path.Base(origin.Path) == s.Path: // it went with its folder
			if c.Kind = ""; origin.Before.Version() != s.After.Version() && s.After.Type() == journal.Regular {
				c.Kind = Modified
			}
		case origin != nil:
			c.Kind, c.From = Renamed, shorten(workspace, origin.Path)
		case moved[s] && c.Kind == Deleted, holds[s.Path] && (c.Kind == Created || c.Kind == Deleted):
			c.Kind = ""
		}
		if c.Kind != "" {
			changes = append(changes, c)
		}
	}
	// What git did for itself comes last.
	slices.SortStableFunc(changes, func(a, b Change) int { return cmp.Compare(rank(a.Path), rank(b.Path)) })
	return changes
}

func rank(file string) int {
	if inGit(file) {
		return 1
	}
	return 0
}

func inGit(file string) bool { return strings.Contains("/"+file, "/.git/") }

// HeldNote says so if these parts hold much that was deleted, perhaps in order to make room.
func HeldNote(parts ...*Part) string {
	var bytes int64
	for _, p := range parts {
		for _, s := range p.Slots {
			if s.After.Type() == 0 && s.Before.Links == 1 {
				bytes += s.Old.Size
			}
		}
	}
	if bytes < 32<<20 {
		return ""
	}
	return "history holds the " + Size(bytes) + " that was deleted, so the disk has no more room yet; a person can free it with mitten prune --history"
}
