package scope

import (
	"fmt"
	"slices"
	"sync"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/tool"
)

// Place is the workspace, as history knows it.
func (s *Scope) Place() history.Workspace { return s.place }

// History returns the user's history of the workspace, or one session's, with all that background processes have changed so far.
func (s *Scope) History(session string) history.View {
	for _, sb := range s.boxes(false) {
		sb.Settle()
	}
	return history.View{Store: s.Store, Workspace: s.place, User: s.User, Session: session, Hidden: box.Withholds(s.Policy, s.State(), s.Origin.Workdir)}
}

// AskAbout words a refusal as a question. No rule can answer it, and for a protected path a yes holds once.
func AskAbout(r protect.Refusal) tool.Ask {
	ask := tool.Ask{Required: true, Each: r.Kind == protect.Protected}
	if ask.Reason = r.Why; r.Kind == protect.Ruled {
		ask.Scope = "every write that " + r.Key + " asks about"
	}
	return ask
}

// Clear says that the call's Inspect has asked about these refusals, so that its Run, if it comes to that, has a yes.
func (c *Call) Clear(keys []string) { c.cleared.Store(&keys) }

// IsCleared reports whether key is among them.
func (c *Call) IsCleared(key string) bool {
	keys := c.cleared.Load()
	return keys != nil && slices.Contains(*keys, key)
}

// maxSeen bounds Seen.
const maxSeen = 10_000

// Seen holds, by its path on the host, the version of each file that the model knows: as it read it, or as the session has changed it since.
type Seen struct {
	mu       sync.Mutex
	versions map[string]string
}

// Read notes a version, in the form that file operations give it.
func (s *Seen) Read(file, version string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.versions == nil || len(s.versions) >= maxSeen {
		s.versions = map[string]string{}
	}
	s.versions[file] = version
}

// Version is "" for a file that the model has not read.
func (s *Seen) Version(file string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.versions[file]
}

// Follow takes in the session's own changes. Without history they are not known, so all is forgotten.
func (s *Seen) Follow(p *history.Part) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p == nil {
		s.versions = nil
		return
	}
	spell := func(state journal.State) string { return fmt.Sprint(state.Size, state.Modified) }
	for _, slot := range p.Touched {
		if known := s.versions[slot.Path]; known == spell(slot.Before) || known != "" && slot.Before.Type() == 0 {
			s.versions[slot.Path] = spell(slot.After)
		}
	}
}
