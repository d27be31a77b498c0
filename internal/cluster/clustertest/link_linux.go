package clustertest

import (
	"net"
	"net/url"
	"sync"
	"testing"
)

// A Link stands between clients and a server, as a network that a test can stall or cut.
type Link struct {
	// URL is the server's, with the link's address in it.
	URL string

	server  string
	mu      sync.Mutex
	changed *sync.Cond
	state   linkState
	held    int
	conns   map[net.Conn]bool
}

type linkState int

const (
	flowing linkState = iota
	stalled
	cut
)

// NewLink puts a link before the server of a URL from Database or Objects.
func NewLink(t testing.TB, server string) *Link {
	t.Helper()
	u, err := url.Parse(server)
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	l := &Link{server: u.Host, conns: map[net.Conn]bool{}}
	l.changed = sync.NewCond(&l.mu)
	u.Host = listener.Addr().String()
	l.URL = u.String()
	t.Cleanup(func() {
		listener.Close()
		l.Cut()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go l.serve(client)
		}
	}()
	return l
}

// Stall holds back all data, in both directions, until Resume delivers it.
func (l *Link) Stall() { l.set(stalled) }

// Cut closes every connection, and each new one until Resume.
func (l *Link) Cut() { l.set(cut) }

// Resume ends a stall or a cut.
func (l *Link) Resume() { l.set(flowing) }

// Held counts the connections whose data is being held back.
func (l *Link) Held() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held
}

func (l *Link) set(state linkState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state = state
	if state == cut {
		for conn := range l.conns {
			conn.Close()
		}
	}
	l.changed.Broadcast()
}

func (l *Link) serve(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", l.server)
	if err != nil {
		return
	}
	defer server.Close()
	l.mu.Lock()
	if l.state == cut {
		l.mu.Unlock()
		return
	}
	l.conns[client] = true
	l.mu.Unlock()

	go l.copy(server, client)
	l.copy(client, server)

	l.mu.Lock()
	delete(l.conns, client)
	l.mu.Unlock()
}

func (l *Link) copy(to, from net.Conn) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if !l.await(n > 0) {
			return
		}
		if _, failed := to.Write(buffer[:n]); failed != nil || err != nil {
			return
		}
	}
}

// await waits out a stall, and reports whether data may then pass.
func (l *Link) await(holding bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if holding {
		l.held++
		defer func() { l.held-- }()
	}
	for l.state == stalled {
		l.changed.Wait()
	}
	return l.state == flowing
}
