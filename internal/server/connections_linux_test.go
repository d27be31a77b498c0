package server

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

// A line is one HTTP/1.1 connection.
type line struct{ net.Conn }

func (r *rig) dial() line {
	conn := must(net.Dial("tcp", strings.TrimPrefix(r.url, "http://")))
	r.t.Cleanup(func() { conn.Close() })
	return line{conn}
}

// answers reports whether the connection still carries a request, under a token or none.
func (l line) answers(secret string) bool {
	fmt.Fprintf(l, "POST %s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}",
		api.MittenServiceGetIdentityProcedure, secret)
	reply, err := http.ReadResponse(bufio.NewReader(l), nil)
	if err != nil {
		return false
	}
	defer reply.Body.Close()
	return errorOf(io.Copy(io.Discard, reply.Body)) == nil
}

func TestAFloodOfConnectionsClosesOnlyItsOwn(t *testing.T) {
	r := start(t, anyCommand+"serve: {quotas: {sessions: 1, concurrent_calls: 1, queued_calls: 1}}", func(s *Server) { s.clients.anonymous.most = 5 })
	busy, calm := r.as("busy", token.Agent), r.as("calm", token.Agent)
	session, ended := busy.open(&api.CreateSessionRequest{}), make(chan error)
	go func() { ended <- errorOf(busy.CallTool(t.Context(), shell(session.Id, gated))) }()
	eventually(t, "it runs", ran(session.Workspace))
	bystander := r.dial()
	bystander.answers(calm.token)

	for secret, most := range map[string]int{"wrong": 5, busy.token: r.mostOpen()} {
		var flood []line
		for range most + 10 {
			l := r.dial()
			if flood = append(flood, l); !l.answers(secret) {
				t.Fatal("a newcomer was kept out")
			}
		}
		for i, l := range flood {
			if open := l.answers(secret); open != (i >= 10) {
				t.Errorf("of %d connections, with room for %d, number %d is open: %v", len(flood), most, i, open)
			}
			l.Close()
		}
	}
	if !bystander.answers(calm.token) {
		t.Error("another user's idle connection was closed")
	}
	release(t, session)
	succeed(t, <-ended)

	bystander.Close()
	eventually(t, "only the gRPC connection is remembered", func() bool {
		r.clients.mu.Lock()
		defer r.clients.mu.Unlock()
		return len(r.clients.all) == 1 && r.clients.anonymous.waiting.Len() == 0
	})
}
