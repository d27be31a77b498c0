package cli

import (
	"os"
	"strings"
	"testing"
)

func TestTheGreetingNamesAnAddressThatAClientCanUse(t *testing.T) {
	name, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ url, hosts, want string }{
		{"http://127.0.0.1:7420", "a.example", "http://127.0.0.1:7420"},
		{"http://[::]:80", "", "http://localhost:80"},
		{"https://0.0.0.0:8443", "", "https://" + name + ":8443"},
		{"https://[::]:8443", "a.example b.example", "https://a.example:8443"},
		{"unix:///run/m.sock", "a.example", "unix:///run/m.sock"},
	} {
		text := greeting("secret", reachable(c.url, strings.Fields(c.hosts)), "/srv/my state")
		if !strings.Contains(text, `mitten.Client("`+c.want+`"`) || !strings.Contains(text, "--role agent --state '/srv/my state'\n") {
			t.Errorf("%s gives:%s", c.url, text)
		}
		// No MCP client takes a Unix socket.
		if strings.Contains(text, `"url": "`+c.want+`/mcp"`) == strings.HasPrefix(c.url, "unix") {
			t.Errorf("%s gives the wrong entry for MCP:%s", c.url, text)
		}
	}
}
