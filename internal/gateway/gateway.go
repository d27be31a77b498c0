// Package gateway is a sandbox's only way out. It checks each target against
// the policy, resolves names itself, dials only addresses that it has vetted,
// and puts secrets into requests that go to their own hosts.
//
// It runs in the supervisor and treats every byte from a sandbox as hostile.
package gateway

import (
	"context"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync"
	"unique"

	"github.com/mitten/mitten/internal/secrets/redact"
	"github.com/mitten/mitten/policy"
)

// Options configure a [Gateway].
type Options struct {
	Network policy.Network
	// Hosts pins names to addresses. A pin allows nothing by itself.
	Hosts   map[string]string
	Secrets []Secret
	// InPath maps the placeholder of a secret that is a part of a URL's path to the path before it. It is put nowhere else.
	InPath map[string]string
	// Opened adds to Network while the gateway runs.
	Opened *Opened
	// Mirrors are where the user's packages come from. They only make hints exact.
	Mirrors []policy.Destination
	// Owner says whose published ports it may reach: see [Gateway.Reserve].
	Owner string

	// Resolve, Dial and Getenv replace the system's, when set.
	Resolve func(ctx context.Context, name string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, network, address string) (net.Conn, error)
	Getenv  func(name string) string
}

// Target is where a sandbox wants to connect.
type Target struct {
	// Host is a normalised name, a literal address, or localhost for the
	// host's loopback.
	Host string
	Port int
}

func (t Target) String() string { return net.JoinHostPort(t.Host, strconv.Itoa(t.Port)) }

// Refusal says what was blocked and how to allow it. Its fields are safe to print.
type Refusal struct {
	Target, Reason, Hint string
}

func (r *Refusal) Error() string { return "blocked a connection to " + r.Target + ": " + r.Reason }

// Gateway enforces one network policy. It is safe for concurrent use.
type Gateway struct {
	full    bool
	allow   rules
	opened  *Opened
	mirrors []policy.Destination
	pins    map[string]netip.Addr
	secrets []secret
	owner   string

	resolve func(context.Context, string) ([]netip.Addr, error)
	dial    func(context.Context, string, string) (net.Conn, error)
	getenv  func(string) string

	// Most sandboxes never connect anywhere, so all of these wait for first use.
	proxy     func() (*proxy, error)
	rootsPEM  func() (unique.Handle[string], error)
	roots     func() (*x509.CertPool, error)
	authority func() (*authority, error)
	redactor  func() *redact.Redactor
	pool      func() (*http.Transport, error)

	life context.Context
	end  context.CancelFunc
}

// New checks the options. It does no I/O and makes no keys.
func New(o Options) (*Gateway, error) {
	g := &Gateway{
		full: o.Network.Full, opened: o.Opened, mirrors: o.Mirrors, owner: o.Owner, pins: make(map[string]netip.Addr, len(o.Hosts)),
		resolve: o.Resolve, dial: o.Dial, getenv: o.Getenv,
	}
	var err error
	if g.allow, err = newRules(o.Network.Allow); err != nil {
		return nil, fmt.Errorf("network: %w", err)
	}
	for name, address := range o.Hosts {
		host, ok := normalHost(name)
		addr, err := netip.ParseAddr(address)
		if !ok || err != nil {
			return nil, fmt.Errorf("hosts: cannot pin %q to %q; give a name and an IP address", name, address)
		}
		g.pins[host] = addr.Unmap()
	}
	for _, s := range o.Secrets {
		checked, err := newSecret(s)
		if err != nil {
			return nil, fmt.Errorf("secret %s: %w", s.Name, err)
		}
		checked.after = o.InPath[s.Placeholder]
		g.secrets = append(g.secrets, checked)
	}
	// One placeholder may begin with another, and must then be tried first.
	slices.SortStableFunc(g.secrets, func(a, b secret) int { return len(b.placeholder) - len(a.placeholder) })

	if g.resolve == nil {
		g.resolve = func(ctx context.Context, name string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
		}
	}
	if g.dial == nil {
		g.dial = new(net.Dialer).DialContext
	}
	if g.getenv == nil {
		g.getenv = os.Getenv
	}
	g.proxy = sync.OnceValues(func() (*proxy, error) { return proxyFromEnv(g.getenv) })
	g.rootsPEM = sync.OnceValues(g.shareRoots)
	g.roots = sync.OnceValues(g.parseRoots)
	g.authority = sync.OnceValues(func() (*authority, error) { return newAuthority(g.secrets) })
	g.redactor = sync.OnceValue(func() *redact.Redactor { return redact.New(g.pairs()...) })
	g.pool = sync.OnceValues(g.sharedTransport)
	g.life, g.end = context.WithCancel(context.Background())
	return g, nil
}

// Close ends all relays and dials, and drops idle connections.
func (g *Gateway) Close() { g.end() }

// bound returns a context that also ends when the gateway closes.
func (g *Gateway) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(g.life, cancel)
	return ctx, func() { stop(); cancel() }
}
