package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/session/jobs"
)

const (
	// linkPath begins the URL that is its own credential, and portPath the one that needs the owner's token.
	linkPath, portPath = "/link/", "/ports/"

	defaultLinkLifetime = 12 * time.Hour
)

// A port is one port of a sandbox, which the server passes requests on to. Nothing listens for it on the host.
type port struct {
	session *userSession
	number  int
	// label begins the host name that gives its pages an origin of their own. It is no credential: DNS and other sites see it.
	label     string
	transport *http.Transport
	// life ends with the process that published it.
	life context.Context
	// newest is guarded by the lock of [ports].
	newest *link
}

// A link lets whoever knows its key use one port.
type link struct {
	port *port
	key  string
	// life ends when it expires, is withdrawn, or its port closes.
	life context.Context
	end  context.CancelFunc
}

// ports are all that are published.
type ports struct {
	// base is where clients reach the server. It is set before the first request.
	base url.URL

	mu    sync.Mutex
	open  map[*port]bool
	links map[string]*link
}

// baseURL prefers serve.url, since a server behind a proxy cannot know its own.
func (s *Server) baseURL(listening net.Addr) url.URL {
	c := s.Config.Serve
	if c.URL != "" {
		given, _ := url.Parse(c.URL) // the config has checked it
		given.Path = strings.TrimSuffix(given.Path, "/")
		return *given
	}
	base := url.URL{Scheme: "http", Host: "localhost"}
	tcp, ok := listening.(*net.TCPAddr)
	if !ok {
		return base
	}
	if c.TLS.Cert != "" {
		base.Scheme = "https"
	}
	host := tcp.IP.String()
	switch {
	case len(c.Hosts) > 0 && !tcp.IP.IsLoopback():
		host = c.Hosts[0]
	case tcp.IP.IsUnspecified() && c.TLS.Cert != "":
		host, _ = os.Hostname() // it does not fail on Linux
	case tcp.IP.IsUnspecified():
		host = "127.0.0.1" // plain HTTP answers to no name that is not listed
	}
	base.Host = net.JoinHostPort(host, strconv.Itoa(tcp.Port))
	return base
}

// publish is a session's [jobs.Table.Publish].
func (one *userSession) publish(sb *box.Box, number int) (address func() string, stop func(), err error) {
	if err := sb.CheckPorts(); err != nil {
		return nil, nil, err
	}
	s := one.user.server
	life, end := context.WithCancel(s.draining)
	p := &port{session: one, number: number, label: labelPrefix + strings.ToLower(rand.Text()) + s.tag(), life: life}
	p.transport = &http.Transport{
		DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return sb.DialInside(ctx, number) },
		DisableCompression: true, IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: 256 << 10,
	}
	s.ports.mu.Lock()
	defer s.ports.mu.Unlock()
	s.ports.open[p] = true
	return func() string { return s.linkTo(p) }, func() {
		end()
		p.transport.CloseIdleConnections()
		s.ports.mu.Lock()
		defer s.ports.mu.Unlock()
		delete(s.ports.open, p)
	}, nil
}

// linkTo returns a URL with at least half of its lifetime left.
func (s *Server) linkTo(p *port) string {
	lifetime := cmp.Or(s.Config.Serve.LinkLifetime, defaultLinkLifetime)
	s.ports.mu.Lock()
	defer s.ports.mu.Unlock()
	if p.newest == nil || p.newest.left() < lifetime/2 {
		l := &link{port: p, key: rand.Text() + s.tag()}
		l.life, l.end = context.WithTimeout(p.life, lifetime)
		p.newest, s.ports.links[l.key] = l, l
		context.AfterFunc(l.life, func() {
			s.ports.mu.Lock()
			defer s.ports.mu.Unlock()
			delete(s.ports.links, l.key)
		})
	}
	return s.ports.base.String() + linkPath + p.newest.key + "/"
}

func (l *link) left() time.Duration {
	if l.life.Err() != nil {
		return 0
	}
	deadline, _ := l.life.Deadline()
	return time.Until(deadline)
}

// link returns the one with that key if it still holds, or nil.
func (ps *ports) link(key string) *link {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if l := ps.links[key]; l != nil && l.left() > 0 {
		return l
	}
	return nil
}

// withdrawLinks ends a user's links, with the requests that use them. The ports stay, and get new ones.
func (ps *ports) withdrawLinks(u *user) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, l := range ps.links {
		if l.port.session.user == u {
			l.end()
		}
	}
}

// find returns a session's port by its number, or nil.
func (ps *ports) find(one *userSession, number string) *port {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for p := range ps.open {
		if p.session == one && strconv.Itoa(p.number) == number {
			return p
		}
	}
	return nil
}

// addressesOf lists a job's ports for the caller. An admin may not act in
// another's session, and so gets the URLs that need its owner's token.
func (s *Server) addressesOf(ctx context.Context, one *userSession, j *jobs.Job) map[string]string {
	if !j.Running() {
		return nil
	}
	addresses := j.Addresses()
	if callerOf(ctx).user != one.user {
		for number := range addresses {
			addresses[number] = s.ports.base.String() + portPath + one.record.ID + "/" + number + "/"
		}
	}
	return addresses
}
