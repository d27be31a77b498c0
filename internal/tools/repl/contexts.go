package repl

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

// maxContexts does not count each language's own context, which has the language's name and is always there.
const maxContexts = 16

var contextName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w.-]+$`) })

const maxContextName = 64

// contexts holds one session's slots by name.
type contexts struct {
	mu    sync.Mutex
	slots map[string]*slot
}

type contextsKey struct{}

func contextsOf(call *scope.Call) *contexts {
	fresh := &contexts{slots: map[string]*slot{}}
	for name := range languages {
		fresh.slots[name] = newSlot(call, name, name, "")
	}
	stored, _ := call.Values.LoadOrStore(contextsKey{}, fresh)
	return stored.(*contexts)
}

func newSlot(call *scope.Call, name, language, cwd string) *slot {
	s := &slot{name: name, language: language, cwd: cwd, turn: make(chan struct{}, 1)}
	if call.Jobs.Resumed() {
		s.lost = "the session was interrupted, as by its idle timeout or a restart of the server"
	}
	return s
}

// lookup returns the slot that a call would use, and changes nothing.
func (c *contexts) lookup(call *scope.Call, in runInput) (*slot, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.choose(call, in)
}

// add is lookup that keeps a new slot.
func (c *contexts) add(call *scope.Call, in runInput) (*slot, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, err := c.choose(call, in)
	if err == nil {
		c.slots[s.name] = s
	}
	return s, err
}

func (c *contexts) choose(call *scope.Call, in runInput) (*slot, error) {
	name := cmp.Or(in.Context, in.Language)
	switch s := c.slots[name]; {
	case s != nil && in.Cwd != "" && hostfs.Anchor(call.Workdir(), in.Cwd) != s.folder(call):
		return nil, tool.Errorf(tool.InvalidArguments, "the context %s has the folder %s", name, display.Name(s.folder(call))).
			WithHint("leave cwd out, or name a new context")
	case s != nil:
		return s, s.speaks(in.Language)
	case len(name) > maxContextName || !contextName().MatchString(name):
		return nil, tool.Errorf(tool.InvalidArguments, "%.80q cannot name a context", name).
			WithHint("use up to %d letters, digits, dots, dashes and underscores", maxContextName)
	case len(c.slots) >= maxContexts+len(languages):
		return nil, tool.Errorf(tool.LimitExceeded, "the session has %d named contexts, which is the most", maxContexts).
			WithHint("remove one with repl:reset")
	}
	return newSlot(call, name, in.Language, in.Cwd), nil
}

// existing returns a slot by its name. language may be empty.
func (c *contexts) existing(name, language string) (*slot, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.slots[name]
	if s == nil {
		return nil, tool.Errorf(tool.NotFound, "there is no context %.80q", name).WithHint("see repl:list")
	}
	return s, s.speaks(cmp.Or(language, s.language))
}

// take waits for the turn of the slot that find returns. The caller must release it.
func (c *contexts) take(ctx context.Context, find func() (*slot, error)) (*slot, error) {
	for ctx.Err() == nil {
		s, err := find()
		if err != nil {
			return nil, err
		}
		select {
		case s.turn <- struct{}{}:
			if !s.removed {
				return s, nil
			}
			s.release()
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// remove forgets a named slot that has no interpreter. It must be the caller's turn.
func (c *contexts) remove(s *slot) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.name != s.language {
		s.removed = true
		delete(c.slots, s.name)
	}
}

func (s *slot) speaks(language string) error {
	if language != s.language {
		return tool.Errorf(tool.InvalidArguments, "the context %s runs %s, not %s", s.name, s.language, language).WithHint("name another context")
	}
	return nil
}

func (s *slot) folder(call *scope.Call) string {
	return hostfs.Anchor(call.Workdir(), cmp.Or(s.cwd, "."))
}

// Context is one entry of a [Listing].
type Context struct {
	Name     string `json:"name"`
	Language string `json:"language"`
	// Cwd is where its interpreter starts. The code may have moved on.
	Cwd string `json:"cwd"`
}

// Listing is the output of repl:list.
type Listing struct {
	Contexts []Context `json:"contexts"`
}

// Render gives a line for each context.
func (l Listing) Render() string {
	var lines []string
	for _, c := range l.Contexts {
		lines = append(lines, fmt.Sprintf("%s: %s in %s", c.Name, c.Language, display.Name(c.Cwd)))
	}
	return strings.Join(lines, "\n")
}

func list(_ context.Context, call *scope.Call, _ struct{}) (all Listing, _ error) {
	c := contextsOf(call)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(c.slots)) {
		s := c.slots[name]
		all.Contexts = append(all.Contexts, Context{Name: name, Language: s.language, Cwd: s.folder(call)})
	}
	return all, nil
}
