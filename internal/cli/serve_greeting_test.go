package cli

import (
	"net"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/server"
)

func TestTheGreetingNamesAnAddressThatAClientCanUse(t *testing.T) {
	everywhere, socket := &net.TCPAddr{IP: net.IPv6unspecified, Port: 8080}, &net.UnixAddr{Name: "/run/m.sock"}
	for _, c := range []struct {
		listening net.Addr
		serve     config.Serve
		want      string
	}{
		{everywhere, config.Serve{}, "http://127.0.0.1:8080"},
		{everywhere, config.Serve{Hosts: []string{"a.example"}}, "http://a.example:8080"},
		{socket, config.Serve{}, "unix:///run/m.sock"},
		{socket, config.Serve{URL: "https://a.example/"}, "https://a.example"},
	} {
		srv := &server.Server{Options: server.Options{Config: &config.Config{Serve: c.serve}}}
		text := greeting("secret", srv.Address(c.listening), "/srv/my state")
		if !strings.Contains(text, `mitten.Client("`+c.want+`"`) || !strings.Contains(text, "--role agent --state '/srv/my state'\n") {
			t.Errorf("for %s it is:%s", c.want, text)
		}
		// No MCP client takes a Unix socket.
		if strings.Contains(text, `"url": "`+c.want+`/mcp"`) == strings.HasPrefix(c.want, "unix") {
			t.Errorf("for %s the entry for MCP is wrong:%s", c.want, text)
		}
	}
}
