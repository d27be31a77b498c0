package secrets

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/internal/secrets/redact"
	"github.com/mitten/mitten/policy"
)

// SearchKey is the variable that holds the key of web:search.
const SearchKey = "BRAVE_API_KEY"

// Set is the secrets of one session. It is safe for concurrent use.
type Set struct {
	sources  []Source
	writable writable
	redactor atomic.Pointer[redact.Redactor]

	mu  sync.Mutex
	own []redact.Pair
	// concealed holds, by name, the latest values that Conceal was given.
	concealed map[string][]string

	// turn is a lock that a caller can give up waiting for.
	turn     chan struct{}
	resolved []gateway.Secret // of the first sources
}

// New returns a Set for work under p, and fetches nothing yet. own holds, by
// name, the keys that only Mitten uses: they are redacted, and get no placeholder.
func New(sources []Source, p policy.Policy, own map[string]string) *Set {
	s := &Set{sources: sources, turn: make(chan struct{}, 1)}
	if len(sources) > 0 {
		s.writable = writableUnder(p)
	}
	for name, value := range own {
		if value = strings.TrimSpace(value); len(value) >= shortest {
			s.own = append(s.own, pair(name, value))
		}
	}
	s.redactor.Store(redact.New(s.own...))
	return s
}

func pair(name, value string) redact.Pair {
	return redact.Pair{Value: value, With: "[redacted " + name + "]"}
}

// Resolve returns the secrets, with placeholders. Each is fetched once; one
// that failed is tried again by the next call.
func (s *Set) Resolve(ctx context.Context) ([]gateway.Secret, error) {
	if len(s.sources) == 0 {
		return nil, nil
	}
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for _, source := range s.sources[len(s.resolved):] {
		value, err := source.fetch(ctx, s.writable)
		if err != nil {
			return nil, fmt.Errorf("the secret %s: %w", source.Name, err)
		}
		// Letters, digits and _ pass through shells, URLs and JSON unchanged.
		placeholder := "mitten_" + strings.ToLower(rand.Text()+rand.Text()[:7])
		s.resolved = append(s.resolved, gateway.Secret{Name: source.Name, Value: value, Placeholder: placeholder, Hosts: source.Hosts})
		s.mu.Lock()
		s.own = append(s.own, pair(source.Name, value))
		s.rebuild()
		s.mu.Unlock()
	}
	return s.resolved, nil
}

// maxConcealed bounds the values of one name, since each costs time in every redaction.
const maxConcealed = 32

// Conceal adds values that Mitten has come by since the session began, such as the tokens of a
// login. They are redacted, and get no placeholder. The oldest of a name make way for new ones.
func (s *Set) Conceal(name string, values ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	known, fresh := s.concealed[name], false
	for _, value := range values {
		if len(value) >= shortest {
			fresh = fresh || !slices.Contains(known, value)
			known = append(slices.DeleteFunc(known, func(old string) bool { return old == value }), value)
		}
	}
	if s.concealed == nil {
		s.concealed = map[string][]string{}
	}
	s.concealed[name] = known[max(0, len(known)-maxConcealed):]
	if fresh {
		s.rebuild()
	}
}

func (s *Set) rebuild() {
	pairs := slices.Clone(s.own)
	for name, values := range s.concealed {
		for _, value := range values {
			pairs = append(pairs, pair(name, value))
		}
	}
	s.redactor.Store(redact.New(pairs...))
}

// Redactor replaces the values that are known so far. It is nil if there are none.
func (s *Set) Redactor() *redact.Redactor { return s.redactor.Load() }

// Protected lists the code of the secrets' commands, which no sandbox may change.
func (s *Set) Protected() (files []string, err error) {
	for _, source := range s.sources {
		if source.Command != nil {
			c := source.command(s.writable)
			files, err = append(files, c.files...), cmp.Or(err, c.unseen)
		}
	}
	return files, err
}

// A Warning is a setting that will not do what it seems to.
type Warning struct{ Message, Hint string }

func (w Warning) String() string { return w.Message + "; " + w.Hint }

// Confine returns p with the secrets' files hidden, and without their variables.
// A variable that a pattern matches is dropped later, by its value, as the
// sandbox starts. forTools names the secrets that tools use over networks of
// their own, whose hosts p need not allow.
func (s *Set) Confine(p policy.Policy, forTools ...string) (policy.Policy, []Warning) {
	p = p.Clone()
	var warnings []Warning
	for _, source := range s.sources {
		if source.File != "" && s.writable.checkLinks(source.File) == nil {
			p = p.Hide(source.File)
		}
		if source.Env != "" && slices.ContainsFunc(p.EnvPassthrough, func(pattern string) bool {
			prefix, wild := strings.CutSuffix(pattern, "*")
			return pattern == source.Env || wild && strings.HasPrefix(source.Env, prefix)
		}) {
			p.EnvPassthrough = slices.DeleteFunc(p.EnvPassthrough, func(name string) bool { return name == source.Env })
			warnings = append(warnings, Warning{
				Message: fmt.Sprintf("not passing %s in, because it holds the secret %s", source.Env, source.Name),
				Hint:    fmt.Sprintf("commands get a placeholder in %s; leave %s out of --env and policy.env_passthrough", source.Name, source.Env),
			})
		}
		for _, host := range source.Hosts {
			if !slices.Contains(forTools, source.Name) && !Reaches(p.Network, host) {
				warnings = append(warnings, Warning{
					Message: fmt.Sprintf("the secret %s is for %s, which the policy does not allow", source.Name, host),
					Hint:    fmt.Sprintf("allow it with --net %s, or under policy.network", host),
				})
			}
		}
	}
	return p, warnings
}

// Reaches reports whether n allows any part of d.
func Reaches(n policy.Network, d policy.Destination) bool {
	// The gateway gives a secret to any allowed port of a host that names none.
	if d.Port == policy.WebPorts {
		d.Port = policy.AnyPort
	}
	addr, err := netip.ParseAddr(d.Host)
	if n.Full && d.Host != "localhost" && (err != nil || addr.IsGlobalUnicast() && !addr.IsPrivate()) {
		return true
	}
	return slices.ContainsFunc(n.Allow, func(rule policy.Destination) bool {
		return (coversHost(rule.Host, d.Host) || coversHost(d.Host, rule.Host)) && (coversPort(rule.Port, d.Port) || coversPort(d.Port, rule.Port))
	})
}

func coversHost(rule, host string) bool {
	if addr, err := netip.ParseAddr(host); err == nil {
		prefix, err := netip.ParsePrefix(rule)
		return rule == host || rule == "localhost" && addr.IsLoopback() || err == nil && prefix.Contains(addr)
	}
	suffix, wild := strings.CutPrefix(rule, "*")
	return rule == host || wild && strings.HasSuffix(host, suffix)
}

func coversPort(rule, port int) bool {
	return rule == port || rule == policy.AnyPort || rule == policy.WebPorts && (port == 80 || port == 443)
}
