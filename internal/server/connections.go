package server

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"syscall"
)

// maxAnonymous bounds the connections that have shown no good token.
func maxAnonymous() int {
	limit := syscall.Rlimit{Cur: 1 << 20}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // it fails only for an unknown resource
	return int(min(1024, limit.Cur/8))
}

// connections keeps idle clients from using up the descriptors that sandboxes
// need. A connection with no request open waits in a lobby: that of anonymous clients, or
// that of the user it last served.
type connections struct {
	mu        sync.Mutex
	all       map[net.Conn]*connection
	anonymous lobby
}

// A lobby that overflows closes the connection that has waited longest, so a
// flood cannot keep a newcomer out.
type lobby struct {
	most    int
	waiting list.List
}

type connection struct {
	net.Conn
	requests int
	lobby    *lobby
	place    *list.Element
}

// arrive is an [http.Server.ConnContext].
func (cs *connections) arrive(ctx context.Context, conn net.Conn) context.Context {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := &connection{Conn: conn}
	cs.all[conn] = c
	c.wait(&cs.anonymous)
	return caller{conn: c}.in(ctx)
}

// changed is an [http.Server.ConnState].
func (cs *connections) changed(conn net.Conn, state http.ConnState) {
	if state != http.StateClosed && state != http.StateHijacked {
		return
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.all[conn].leave()
	delete(cs.all, conn)
}

// use keeps a request's connection open until done is called. It then waits in the lobby after.
func (cs *connections) use(r *http.Request, after *lobby) (done func()) {
	c := callerOf(r.Context()).conn
	if c == nil { // another replica has it
		return func() {}
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c.leave()
	c.requests++
	return func() {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		// Under HTTP/2, a handler can outlast its connection.
		if c.requests--; c.requests == 0 && cs.all[c.Conn] != nil {
			c.wait(after)
		}
	}
}

func (c *connection) wait(in *lobby) {
	c.lobby, c.place = in, in.waiting.PushBack(c)
	if in.waiting.Len() <= in.most {
		return
	}
	oldest := in.waiting.Front().Value.(*connection)
	oldest.leave()
	conn := oldest.Conn
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn() // saying goodbye would wait for a client that does not read
	}
	conn.Close()
}

func (c *connection) leave() {
	if c.lobby != nil {
		c.lobby.waiting.Remove(c.place)
		c.lobby = nil
	}
}
