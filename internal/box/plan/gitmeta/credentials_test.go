//go:build unix

package gitmeta

import (
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/hostfs"
)

func TestScrub(t *testing.T) {
	for _, c := range []struct{ config, want string }{
		{"[remote \"o\"]\nurl = git@example.com:a.git\npushurl = ssh://git@example.com/a\n[user]\nemail = a@example.com", ""},
		{"[remote \"o\"]\nurl = https://ada@example.com/a", ""},
		{"[remote \"o\"]\nurl = http://ada:CANARY@p@example.com/a@b", "remote.o.url=http://example.com/a@b"},
		{"[remote \"o\"]\nurl = https://ada:CAN\\\nARY%21@example.com/a", "remote.o.url=https://<ada:CANARY!,example.com:443>@example.com/a"},
		{"[remote \"o\"]\nurl = http://CANARY0123456789abcdefgh@example.com/a", "remote.o.url=http://example.com/a"},
		{"[url \"http://x:CANARY@example.com/\"]\ninsteadOf = e:", "url.http://example.com/.insteadof=e:"},
		{"[http]\nextraHeader = A: CANARY\nproxy = ada:CANARY@example.com:3128", "http.proxy=example.com:3128"},
		{"[http \"https://example.com:8443\"]\nextraHeader = A: b c", "http.https://example.com:8443.extraheader=A: <b c,example.com:8443>"},
		{"[credential]\nhelper = !echo password=CANARY\n[github]\ntoken = CANARY\nuser = ada", "github.user=ada"},
		{"[a]\n# url = https://ada:CANARY@example.com\nb", "a.b=true"},
	} {
		dir := tempDir(t)
		write(t, dir+"/config", c.config+"\n")
		got := Scrub(new(hostfs.Reader), dir+"/config", func(c Credential) string { return "<" + c.Value + "," + strings.Join(c.Hosts, ",") + ">" })
		write(t, dir+"/copy", got.Text)
		if listed := git(t, dir, "config", "-l", "-f", "copy"); got.Found != (c.want != "") || got.Found && strings.TrimSpace(listed) != c.want {
			t.Errorf("%s\nfound %v, and git reads %q; want %q", c.config, got.Found, listed, c.want)
		}
	}
}
