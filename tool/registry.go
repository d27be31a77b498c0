package tool

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/mitten/mitten/internal/display"
)

// Entry is a registered tool.
type Entry struct {
	Tool
	// Advertised is the name shown to a model, such as fs_read_file. Every
	// vendor accepts it, and it never passes to another tool.
	Advertised string

	schema *schema
}

// Registry holds tools under both of their names. It is safe for concurrent
// use, and the zero value is empty and ready.
type Registry struct {
	mu      sync.RWMutex
	entries map[string]Entry // by canonical name
	// owners maps advertised names to canonical ones. It outlives a removal,
	// so that a model with an old list never reaches a different tool.
	owners       map[string]string
	restrictions [][]string
	watchers     map[*func()]bool

	beneath  *Registry // of an overlay
	families []string
}

// Overlay returns a registry that shows r's tools and restrictions, as they
// change, beside tools of its own. It cannot replace or remove r's. families
// lists the prefixes that its names will have before their colon, so that two
// which could clash get the same advertised names in whatever order they come.
func (r *Registry) Overlay(families ...string) *Registry {
	return &Registry{beneath: r, families: families}
}

// rlock locks the registry and those beneath it for reading.
func (r *Registry) rlock() (unlock func()) {
	if r == nil {
		return func() {}
	}
	r.mu.RLock()
	below := r.beneath.rlock()
	return func() {
		below()
		r.mu.RUnlock()
	}
}

// owner returns the canonical name behind an advertised one.
func (r *Registry) owner(advertised string) (string, bool) {
	if r == nil {
		return "", false
	}
	if name, ok := r.beneath.owner(advertised); ok {
		return name, true
	}
	name, ok := r.owners[advertised]
	return name, ok
}

func (r *Registry) entry(name string) (Entry, bool) {
	if r == nil {
		return Entry{}, false
	}
	if entry, ok := r.beneath.entry(name); ok {
		return entry, true
	}
	entry, ok := r.entries[name]
	return entry, ok
}

func (r *Registry) allRestrictions() [][]string {
	if r == nil {
		return nil
	}
	return slices.Concat(r.beneath.allRestrictions(), r.restrictions)
}

// Register adds a tool. It fails if the name is taken or the schema is unsound.
func (r *Registry) Register(t Tool) error { return r.add(t, prepare, false) }

// RegisterLazily is Register for a schema that is known to be sound. It is
// compiled at the first call, which fails as [Internal] if it is not.
func (r *Registry) RegisterLazily(t Tool) error { return r.add(t, newEntry, false) }

// Replace adds a tool, in place of any with the same canonical name. Calls in
// progress finish on the old one, and if Replace fails the old one stays.
func (r *Registry) Replace(t Tool) error { return r.add(t, prepare, true) }

func (r *Registry) add(t Tool, enter func(Tool) (Entry, error), replace bool) error {
	entry, err := enter(t)
	if err != nil {
		return fmt.Errorf("tool %q: %w", clip(t.Name), err)
	}
	r.mu.Lock()
	unlockBeneath := r.beneath.rlock()
	_, shadows := r.beneath.entry(t.Name)
	if _, taken := r.entries[t.Name]; taken && !replace || shadows {
		unlockBeneath()
		r.mu.Unlock()
		if shadows {
			return fmt.Errorf("the name %q belongs to another tool: choose another", t.Name)
		}
		return fmt.Errorf("tool %q is already registered: choose another name, or use Replace", t.Name)
	}
	if r.entries == nil {
		r.entries, r.owners = map[string]Entry{}, map[string]string{}
	}
	attempt := 0
	// a_b:c could clash with a:b_c, which may come later.
	if family, _, ok := strings.Cut(t.Name, ":"); ok && slices.ContainsFunc(r.families, func(other string) bool { return strings.HasPrefix(family, other+"_") }) {
		attempt++
	}
	for ; ; attempt++ {
		entry.Advertised = advertise(t.Name, attempt)
		if owner, taken := r.owner(entry.Advertised); !taken || owner == t.Name {
			break
		}
	}
	unlockBeneath()
	r.entries[t.Name], r.owners[entry.Advertised] = entry, t.Name
	r.unlockAndNotify()
	return nil
}

// prepare returns an entry whose schemas have been compiled.
func prepare(t Tool) (Entry, error) {
	entry, err := newEntry(t)
	if err != nil {
		return Entry{}, err
	}
	field := "parameters"
	if len(entry.Accepts) > 0 && !bytes.Equal(t.Accepts, t.Parameters) {
		t.Accepts = nil
		if _, err := prepare(t); err != nil {
			return Entry{}, err
		}
		field = "accepts"
	}
	c, err := entry.schema.checker()
	if err != nil {
		return Entry{}, fmt.Errorf("%s: %w", field, err)
	}
	entry.schema.idle.Put(c)
	return entry, nil
}

func newEntry(t Tool) (Entry, error) {
	const maxName = 256
	odd := func(c rune) bool { return c == ' ' || c == utf8.RuneError || !unicode.IsPrint(c) }
	if t.Name == "" || len(t.Name) > maxName || strings.ContainsFunc(t.Name, odd) {
		return Entry{}, fmt.Errorf("a name is 1 to %d bytes of printable text without spaces, such as db:query", maxName)
	}
	if t.Run == nil && t.Unavailable == "" {
		return Entry{}, fmt.Errorf("it has no Run function: set one, or say why in Unavailable")
	}
	t.Parameters = bytes.TrimSpace(t.Parameters)
	if len(t.Parameters) == 0 {
		t.Parameters = json.RawMessage(`{"type":"object","properties":{},"additionalProperties":false}`)
	}
	s, typed, err := readSchema(t.Parameters)
	if err != nil {
		return Entry{}, fmt.Errorf("parameters: %w", err)
	}
	t.Parameters = typed
	if t.Accepts = bytes.Clone(t.Accepts); len(t.Accepts) > 0 {
		if s, _, err = readSchema(t.Accepts); err != nil {
			return Entry{}, fmt.Errorf("accepts: %w", err)
		}
	}
	return Entry{Tool: t, schema: s}, nil
}

// advertise returns a name that matches ^[A-Za-z_][A-Za-z0-9_-]{0,63}$. A name
// that loses more than its first colon always carries a hash, so that it does
// not depend on which other tools exist, or on which came first.
func advertise(name string, attempt int) string {
	const maxLength, suffix = 64, len("_0123abcd")
	plain := strings.Replace(name, ":", "_", 1)
	legal := strings.Map(func(c rune) rune {
		if c == '-' || c < utf8.RuneSelf && (unicode.IsLetter(c) || unicode.IsDigit(c)) {
			return c
		}
		return '_'
	}, plain)
	if legal[0] == '-' || unicode.IsDigit(rune(legal[0])) {
		legal = "_" + legal
	}
	if attempt == 0 && legal == plain && len(legal) <= maxLength {
		return legal
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %s", attempt, name))
	return fmt.Sprintf("%s_%x", legal[:min(len(legal), maxLength-suffix)], sum[:4])
}

// Remove takes a tool away, and reports whether there was one. A canonical
// name is tried before an advertised one.
func (r *Registry) Remove(name string) bool {
	r.mu.Lock()
	entry, ok := r.entries[name]
	if !ok {
		entry, ok = r.entries[r.owners[name]]
	}
	if !ok {
		r.mu.Unlock()
		return false
	}
	delete(r.entries, entry.Name)
	r.unlockAndNotify()
	return true
}

// Lookup finds a tool by either name. Its error is an [*Error] that names the
// nearest tool.
func (r *Registry) Lookup(name string) (Entry, error) {
	defer r.rlock()()
	canonical, advertised := r.owner(name)
	if !advertised {
		canonical = name
	}
	entry, ok := r.entry(canonical)
	if ok && r.enabled(entry) {
		return entry, nil
	}
	unknown := Errorf(UnknownTool, "there is no tool named %q", clip(name))
	if ok {
		return Entry{}, unknown.WithHint("%s is switched off: add it to enabled_tools", entry.Name)
	}
	usable := slices.DeleteFunc(r.list(), func(e Entry) bool { return e.Unavailable != "" })
	if len(usable) == 0 {
		return Entry{}, unknown.WithHint("no tool is enabled: see enabled_tools")
	}
	if near := nearest(clip(name), usable); near != "" {
		return Entry{}, unknown.WithHint("did you mean %s?", near)
	}
	return Entry{}, unknown.WithHint("the tools are %s", clip(strings.Join(spellings(name, usable), ", ")))
}

// spellings lists the tools' names in the style that the caller used.
func spellings(given string, entries []Entry) []string {
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Advertised
		if strings.Contains(given, ":") {
			names[i] = e.Name
		}
	}
	return names
}

func nearest(given string, entries []Entry) string {
	names := spellings(given, entries)
	// Models often leave the family out, and ask for read_file or shell.
	if i := slices.IndexFunc(entries, func(e Entry) bool { return strings.HasSuffix(e.Name, ":"+given) }); i >= 0 {
		return names[i]
	}
	return display.Nearest(given, names)
}

// List returns the enabled tools, unavailable ones included, by canonical name.
func (r *Registry) List() []Entry {
	defer r.rlock()()
	return r.list()
}

func (r *Registry) list() []Entry {
	return slices.DeleteFunc(r.all(), func(e Entry) bool { return !r.enabled(e) })
}

func (r *Registry) all() []Entry {
	entries := map[string]Entry{}
	for layer := r; layer != nil; layer = layer.beneath {
		maps.Copy(entries, layer.entries)
	}
	return slices.SortedFunc(maps.Values(entries), func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
}

// Restrict leaves only the tools that match one of the globs by either name;
// with no globs it leaves none. Other tools, now or later, can be registered
// but are neither listed nor found. Nothing lifts a restriction.
func (r *Registry) Restrict(globs ...string) error {
	for _, glob := range globs {
		if !doublestar.ValidatePattern(glob) {
			return fmt.Errorf("%q is not a glob: write a tool's name, or a pattern such as fs:*", glob)
		}
	}
	r.mu.Lock()
	r.restrictions = append(r.restrictions, slices.Clone(globs))
	r.unlockAndNotify()
	return nil
}

// Unmatched returns an error for each glob of [Registry.Restrict] that matches
// no tool registered so far.
func (r *Registry) Unmatched() []*Error {
	defer r.rlock()()
	var unmatched []*Error
	all := r.all()
	for _, glob := range slices.Concat(r.allRestrictions()...) {
		if slices.ContainsFunc(all, func(e Entry) bool { return e.Matches(glob) }) {
			continue
		}
		err := Errorf(UnknownTool, "%q matches no tool", glob)
		if near := nearest(glob, all); near != "" {
			err = err.WithHint("did you mean %s?", near)
		} else {
			err = err.WithHint("the tools are %s", clip(strings.Join(spellings(":", all), ", ")))
		}
		unmatched = append(unmatched, err)
	}
	return unmatched
}

func (r *Registry) enabled(e Entry) bool {
	for _, globs := range r.allRestrictions() {
		if !slices.ContainsFunc(globs, e.Matches) {
			return false
		}
	}
	return true
}

// Matches reports whether a glob, such as fs:*, matches either of the tool's names.
func (e Entry) Matches(glob string) bool {
	// A name is not a path: a star must match its slashes too.
	flat := func(s string) string { return strings.ReplaceAll(s, "/", "\x00") }
	return doublestar.MatchUnvalidated(flat(glob), flat(e.Name)) || doublestar.MatchUnvalidated(glob, e.Advertised)
}

// Watch calls changed after each change, on the goroutine that made it, until
// stop is called. changed may use the registry.
func (r *Registry) Watch(changed func()) (stop func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.watchers == nil {
		r.watchers = map[*func()]bool{}
	}
	r.watchers[&changed] = true
	stopBeneath := func() {}
	if r.beneath != nil {
		stopBeneath = r.beneath.Watch(changed)
	}
	return func() {
		stopBeneath()
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.watchers, &changed)
	}
}

func (r *Registry) unlockAndNotify() {
	watchers := slices.Collect(maps.Keys(r.watchers))
	r.mu.Unlock()
	for _, changed := range watchers {
		(*changed)()
	}
}
