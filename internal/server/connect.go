package server

import (
	"net"

	"mvdan.cc/sh/v3/syntax"

	"github.com/mitten/mitten/internal/server/token"
)

// Address is the URL to give a client of the server that listens there.
func (s *Server) Address(listening net.Addr) string {
	if socket, ok := listening.(*net.UnixAddr); ok && s.Config.Serve.URL == "" {
		return "unix://" + socket.Name
	}
	base := s.baseURL(listening)
	return base.String()
}

// TokenCommand is the command line that makes an agent's token for a user. It
// always names the state folder, since the operator's shell may have another default.
func TokenCommand(state, user string) string {
	quoted, _ := syntax.Quote(state, syntax.LangBash) // it fails only on a NUL, which no path holds
	return "mitten token create --user " + user + " --role " + token.Agent + " --state " + quoted
}

// tokenCommandFor is empty for an agent, and on a private server, whose tokens no command makes.
func (s *Server) tokenCommandFor(c caller) string {
	if !c.mayApprove() || s.Workspace != "" {
		return ""
	}
	return TokenCommand(s.State, c.name)
}
