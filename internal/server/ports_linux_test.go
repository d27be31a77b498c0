package server

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

// A site is testdata/site.py, running in a user's default session with its port published.
type site struct{ process, session, link string }

func (r *rig) site(c *client) site {
	r.t.Helper()
	source := string(must(os.ReadFile("testdata/site.py")))
	started := c.output(request("", "process:start", object{"command": "python3", "args": []string{"-c", source}, "publish": []int{8000}}))
	session := must(c.GetSession(r.t.Context(), &api.GetSessionRequest{})).Session.Id
	eventually(r.t, "the site answers", func() bool {
		code, _ := c.fetch(http.MethodGet, r.url+portPath+session+"/8000/", "")
		return code == http.StatusOK
	})
	return site{started["id"].(string), session, started["ports"].(object)["8000"].(string)}
}

func (c *client) presentLink() string {
	return c.output(request("", "process:list", object{}))["processes"].([]any)[0].(object)["ports"].(object)["8000"].(string)
}

// browser keeps cookies, and finds the server under any name.
func (r *rig) browser() *client {
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("tcp", strings.TrimPrefix(r.url, "http://"))
	}}
	r.t.Cleanup(transport.CloseIdleConnections)
	return &client{t: r.t, web: &http.Client{Transport: transport, Jar: must(cookiejar.New(nil))}}
}

// navigate returns the last reply, after any redirects, and its body.
func (c *client) navigate(address string) (from *url.URL, header http.Header, body string) {
	c.t.Helper()
	request := must(http.NewRequestWithContext(c.t.Context(), http.MethodGet, address, nil))
	request.Header.Set("Accept", "text/html")
	reply, err := c.web.Do(request)
	succeed(c.t, err)
	defer reply.Body.Close()
	return reply.Request.URL, reply.Header, string(must(io.ReadAll(reply.Body)))
}

// upgrade opens a WebSocket's connection, which the site then echoes on.
func (r *rig) upgrade(path, secret string) net.Conn {
	r.t.Helper()
	conn := r.dial()
	fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", path, secret)
	lines := bufio.NewReader(conn)
	reply, err := http.ReadResponse(lines, nil)
	succeed(r.t, err)
	defer reply.Body.Close()
	fmt.Fprint(conn, "ping\n")
	succeed(r.t, conn.SetReadDeadline(time.Now().Add(time.Minute)))
	if echo, err := lines.ReadString('\n'); reply.StatusCode != http.StatusSwitchingProtocols || echo != "ping\n" {
		r.t.Fatalf("the upgrade gives %s, and then %q: %v", reply.Status, echo, err)
	}
	return conn
}

func wantEnd(t *testing.T, conn net.Conn) {
	t.Helper()
	if _, err := io.ReadAll(conn); os.IsTimeout(err) {
		t.Error("the connection stays open")
	}
}

func TestAPublishedPortNeedsItsOwnersCredential(t *testing.T) {
	underEachKind(t, aPublishedPortNeedsItsOwnersCredential)
}

func aPublishedPortNeedsItsOwnersCredential(t *testing.T, k kind) {
	r := start(t, k.config+anyCommand)
	owner, stranger, admin, nobody := r.as("owner", token.Agent), r.as("other", token.Approver), r.as("operator", token.Admin), r.with("")
	s := r.site(owner)
	byToken := r.url + portPath + s.session + "/8000/"
	if !strings.HasPrefix(s.link, r.url+linkPath) {
		t.Fatalf("the port is at %s", s.link)
	}
	for _, try := range []struct {
		who     *client
		url     string
		headers []string
		want    int
	}{
		{owner, byToken, nil, 200}, {owner, r.url + portPath + "default/8000/", nil, 200}, {nobody, s.link, nil, 200}, {owner, s.link, nil, 200},
		{nobody, byToken, nil, 401}, {stranger, byToken, nil, 404}, {admin, byToken, nil, 404}, {r.as("owner", token.Metrics), byToken, nil, 403},
		{owner, r.url + portPath + s.session + "/8001/", nil, 404},
		{nobody, strings.TrimSuffix(s.link, "/") + "A/", nil, 401}, {nobody, r.url + linkPath, nil, 401},
		{nobody, s.link, []string{"Host", "rebound.example.com"}, 403},
	} {
		code, body := try.who.fetch(http.MethodGet, try.url, "", try.headers...)
		if code != try.want || strings.Contains(body, "GET / ") != (try.want == 200) {
			t.Errorf("%s %s gives %d, want %d: %s", try.url, try.headers, code, try.want, body)
		}
		if strings.Contains(body, token.Prefix) {
			t.Errorf("a token reached the sandbox: %s", body)
		}
	}

	for who, base := range map[*client]string{owner: byToken, nobody: s.link} {
		_, body := who.fetch(http.MethodPut, base+"a%2Fb/c%20d?x=1;y", strings.Repeat("x", maxMessage+1), "Cookie", "other=program")
		wantWords(t, body, "PUT /a%2Fb/c%20d?x=1;y ", "Host: localhost:8000", fmt.Sprint(maxMessage+1, " bytes"))
		if strings.Contains(body, "other=program") {
			t.Errorf("a cookie of the server's host reached the sandbox: %s", body)
		}
		for _, to := range []string{"/there", "http://localhost:8000/there"} {
			_, body = who.fetch(http.MethodGet, base+"redirect?"+to, "")
			wantWords(t, body, "GET /there ")
		}
	}
	_, body := nobody.fetch(http.MethodGet, s.link, "", "Authorization", "Bearer the-apps-own")
	wantWords(t, body, "the-apps-own")

	sockets := []net.Conn{r.upgrade(strings.TrimPrefix(byToken, r.url), owner.token), r.upgrade(strings.TrimPrefix(s.link, r.url), "")}
	owner.output(request("", "process:stop", object{"id": s.process}))
	for _, conn := range sockets {
		wantEnd(t, conn)
	}
	if code, _ := nobody.fetch(http.MethodGet, s.link, ""); code != http.StatusUnauthorized {
		t.Errorf("the link of a process that has ended gives %d", code)
	}

	silent := owner.output(request("", "process:start", object{"command": "sleep 300", "publish": []int{9000}}))["ports"].(object)["9000"].(string)
	if code, body := nobody.fetch(http.MethodGet, silent, ""); code != http.StatusBadGateway || !strings.Contains(body, "port 9000") {
		t.Errorf("a port on which nothing listens gives %d: %s", code, body)
	}
}

func TestABrowserGetsEachPortAtAnOriginOfItsOwn(t *testing.T) {
	for settings, domain := range map[string]string{"": "localhost", "serve: {url: 'http://mitten.test', ports_domain: ports.test}": "ports.test"} {
		r := start(t, anyCommand+settings)
		mine, theirs, browser := r.site(r.as("one", token.Agent)), r.site(r.as("two", token.Agent)), r.browser()
		at, _, body := browser.navigate(mine.link + "page?q=1")
		if !strings.HasSuffix(at.Hostname(), "."+domain) || at.RequestURI() != "/page?q=1" {
			t.Fatalf("the link leads to %s: %s", at, body)
		}
		origin := "http://" + at.Host
		if other, _, _ := browser.navigate(theirs.link); other.Host == at.Host {
			t.Errorf("two ports share %s", at.Host)
		}
		// Not even the server's own paths are the server's there.
		for _, path := range []string{"/assets/x.js", "/console/main.js", "/metrics"} {
			_, body := browser.fetch(http.MethodGet, origin+path, "")
			if wantWords(t, body, "GET "+path+" ", "Cookie: site=1\n"); strings.Contains(body, linkCookie) {
				t.Errorf("the link's cookie reached the sandbox: %s", body)
			}
		}
		if to, _, _ := browser.navigate(mine.link + "/elsewhere.test/"); to.Host != at.Host {
			t.Errorf("a doubled slash leads to %s", to)
		}
		for headers, want := range map[[2]string]int{
			{"Origin", origin}: 200, {"Sec-Fetch-Site", "same-origin"}: 200,
			{"Origin", "http://port-x." + domain}: 403, {"Origin", "null"}: 403, {"Sec-Fetch-Site", "same-site"}: 403,
		} {
			if code, _ := browser.fetch(http.MethodGet, origin, "", headers[:]...); code != want {
				t.Errorf("%s gives %d", headers, code)
			}
		}
		key := func(s site) string {
			return linkCookie + "=" + strings.Trim(strings.SplitAfter(s.link, linkPath)[1], "/")
		}
		for cookie, want := range map[string]int{"": 401, key(theirs): 401, key(theirs) + "; " + key(mine): 200} {
			if code, _ := r.browser().fetch(http.MethodGet, origin, "", "Cookie", cookie); code != want {
				t.Errorf("the cookie %q gives %d", cookie, code)
			}
		}
	}
}

func TestWithNoDomainAPageIsSandboxed(t *testing.T) {
	r := start(t, anyCommand+"serve: {url: 'http://mitten.test/'}")
	s := r.site(r.as("bot", token.Agent))
	at, header, body := r.browser().navigate(strings.TrimSuffix(s.link, "/"))
	if wantWords(t, body, "GET / "); at.String() != s.link || at.Host != "mitten.test" {
		t.Errorf("%s leads to %s", s.link, at)
	}
	if !slices.Contains(header.Values("Content-Security-Policy"), pagePolicy) || header.Get("Set-Cookie") != "" {
		t.Errorf("the page comes with %v", header)
	}
}

func TestLinksExpire(t *testing.T) {
	r := start(t, anyCommand+"serve: {link_lifetime: 3s}")
	owner, nobody := r.as("bot", token.Agent), r.with("")
	r.site(owner)
	works := func(link string) bool {
		reply, err := nobody.web.Do(must(http.NewRequestWithContext(t.Context(), http.MethodGet, link, nil)))
		// One that expires midway is cut off.
		return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
	}
	var link string
	for range 2 {
		eventually(t, "the present link works", func() bool { link = owner.presentLink(); return works(link) })
		eventually(t, "it expires", func() bool { return !works(link) })
	}
}

func TestProcessesAndPortsEndWithTheLastToken(t *testing.T) {
	r := start(t, anyCommand)
	first, last, calm, nobody := r.as("bot", token.Agent), r.as("bot", token.Approver), r.as("calm", token.Agent), r.with("")
	r.as("bot", token.Metrics)
	s, bystander := r.site(first), r.site(calm)
	wantCode := func(link string, want int) {
		t.Helper()
		if code, _ := nobody.fetch(http.MethodGet, link, ""); code != want {
			t.Errorf("%s gives %d, want %d", link, code, want)
		}
	}
	running := func(user string) bool {
		return slices.ContainsFunc(r.inUse(everyone), func(one *userSession) bool { return one.user.name == user && one.busy() })
	}

	socket := r.upgrade(strings.TrimPrefix(s.link, r.url), "")
	succeed(t, r.Own.RevokeToken(t.Context(), token.ID(first.token)))
	wantEnd(t, socket)
	wantCode(s.link, 401)
	fresh := last.presentLink()
	wantCode(fresh, 200)

	succeed(t, r.Own.RevokeToken(t.Context(), token.ID(last.token)))
	eventually(t, "the process ends", func() bool { return !running("bot") })
	wantCode(fresh, 401)
	wantCode(bystander.link, 200)

	// The token that started the process is taken away at once, which leaves one that expires.
	again := r.as("bot", token.Agent)
	again.output(request("", "process:start", object{"command": "sleep 300"}))
	_, brief, err := token.Issue(t.Context(), r.Own, "bot", token.Agent, 3*time.Second)
	succeed(t, err)
	succeed(t, r.Own.RevokeToken(t.Context(), token.ID(again.token)))
	eventually(t, "the process ends", func() bool { return !running("bot") })
	if time.Now().Before(brief.Expires.Truncate(time.Second)) || !running("calm") {
		t.Error("a process ended while its user had a token")
	}
}

func TestAPrivateServerKeepsThePlainPort(t *testing.T) {
	r := start(t, anyCommand, func(s *Server) { s.Workspace = t.TempDir() })
	started := r.as("me", token.Agent).output(request("", "process:start", object{"command": "python3 -m http.server 8000", "publish": []int{8000}}))
	eventually(t, "the port answers", func() bool {
		reply, err := http.Get("http://" + started["ports"].(object)["8000"].(string))
		return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
	})
}

func TestLinksBeginWithTheServersAddress(t *testing.T) {
	secure := config.TLS{Cert: "cert.pem"}
	for _, try := range []struct {
		settings config.Serve
		ip, want string
	}{
		{config.Serve{}, "::1", "http://[::1]:7420"},
		{config.Serve{}, "::", "http://127.0.0.1:7420"},
		{config.Serve{TLS: secure}, "::", "https://" + must(os.Hostname()) + ":7420"},
		{config.Serve{TLS: secure, Hosts: []string{"a.test"}}, "::", "https://a.test:7420"},
		{config.Serve{URL: "https://a.test/mitten/"}, "127.0.0.1", "https://a.test/mitten"},
	} {
		s := &Server{Options: Options{Config: &config.Config{Serve: try.settings}}}
		if got := s.baseURL(&net.TCPAddr{IP: net.ParseIP(try.ip), Port: 7420}); got.String() != try.want {
			t.Errorf("got %s, want %s", &got, try.want)
		}
	}
}
