package gateway

import (
	"bufio"
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"
	"unsafe"
)

const value, placeholder = "sk-real-0123456789", "mitten-placeholder-for-token"

func withSecret(t *testing.T, rootFile string) *Gateway {
	o := pinnedOptions()
	o.Secrets = []Secret{{Name: "TOKEN", Value: value, Placeholder: placeholder, Hosts: destinations("svc.test localhost:*")}}
	o.Getenv = env("SSL_CERT_FILE", rootFile)
	return newGateway(t, o)
}

// site is an HTTPS server behind a gateway that holds a secret for svc.test.
type site struct {
	*door
	gateway *Gateway
	target  Target
	config  *tls.Config
}

func newSite(t *testing.T, host string, handler http.HandlerFunc) *site {
	port, rootFile := serveTLS(t, host, handler)
	return siteAt(t, Target{host, port}, rootFile)
}

func siteAt(t *testing.T, target Target, rootFile string) *site {
	g, roots := withSecret(t, rootFile), x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(must(g.TrustBundle())))
	return &site{newDoor(t, g, target), g, target, &tls.Config{RootCAs: roots, ServerName: target.Host}}
}

func (s *site) dial(t *testing.T) *tls.Conn { return tls.Client(connect(t, s.port), s.config) }

// ways returns each way in which a request can pass through the gateway.
func (s *site) ways(t *testing.T) map[string]http.RoundTripper {
	var h2 http.Protocols
	h2.SetHTTP2(true)
	relayed := func(protocols *http.Protocols) http.RoundTripper {
		return &http.Transport{
			TLSClientConfig: s.config.Clone(), DisableCompression: true, Protocols: protocols,
			DialContext: func(context.Context, string, string) (net.Conn, error) { return connect(t, s.port), nil },
		}
	}
	return map[string]http.RoundTripper{"http1": relayed(nil), "http2": relayed(&h2), "supervisor": s.gateway.Transport(nil)}
}

func (s *site) request(method, path string, body io.Reader) *http.Request {
	req := must(http.NewRequest(method, "https://"+s.target.String()+path, body))
	req.Header.Set("X-Token", "Bearer "+placeholder)
	return req
}

// fetch returns a whole reply as text.
func fetch(via http.RoundTripper, req *http.Request) (string, error) {
	reply, err := via.RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return fmt.Sprintf("%s %v %d %s %v", reply.Status, reply.Header, reply.ContentLength, body, reply.Trailer), err
}

func TestOnlyASecretsHostsGetItsValue(t *testing.T) {
	for host, want := range map[string]string{"svc.test": value, "localhost": value, "other.test": placeholder} {
		seen := make(chan string, 1)
		s := newSite(t, host, func(w http.ResponseWriter, r *http.Request) {
			_, password, _ := r.BasicAuth()
			seen <- fmt.Sprintf("%s %s %s %s", r.Header.Get("X-Token"), password, r.URL.RawQuery, must(io.ReadAll(r.Body)))
		})
		for way, via := range s.ways(t) {
			req := s.request(http.MethodPost, "/?a;"+placeholder, io.MultiReader(strings.NewReader(placeholder)))
			req.SetBasicAuth("user", placeholder)
			must(fetch(via, req))
			if got := <-seen; got != fmt.Sprintf("Bearer %s %[1]s a;%s %[2]s", want, placeholder) {
				t.Errorf("%s by %s received %s", host, way, got)
			}
			if req.Header.Get("X-Token") != "Bearer "+placeholder {
				t.Errorf("%s changed the caller's request", way)
			}
		}
		s.wantRefusal(t, "")
	}
}

func TestRepliesAreRedacted(t *testing.T) {
	basic := func(password string) string { return base64.StdEncoding.EncodeToString([]byte("user:" + password)) }
	s := newSite(t, "svc.test", func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/header":
			w.Header().Set("Echo", value)
		case "/trailer":
			w.Header().Set("Trailer", "Echo")
			fmt.Fprint(w, "text")
			w.Header().Set("Echo", value)
		case "/short":
			fmt.Fprint(w, value)
		case "/long":
			w.Header().Set("Content-Length", strconv.Itoa(maxBuffered+len(value)))
			fmt.Fprint(w, strings.Repeat(".", maxBuffered), value)
		case "/basic":
			fmt.Fprint(w, r.Header.Get("Authorization"))
		case "/split":
			for _, c := range value {
				fmt.Fprintf(w, "%c", c)
				w.(http.Flusher).Flush()
			}
		case "/gzip":
			w.Header().Set("Content-Encoding", r.Header.Get("Accept-Encoding"))
			zipped := gzip.NewWriter(w)
			fmt.Fprint(zipped, value)
			zipped.Close()
		case "/br":
			w.Header().Set("Content-Encoding", "br")
			fmt.Fprint(w, "unreadable")
		}
	})
	for way, via := range s.ways(t) {
		for path, want := range map[string]string{
			"/header": placeholder, "/trailer": "text map[Echo:[" + placeholder, "/long": "." + placeholder, "/split": placeholder,
			"/short": fmt.Sprint(len(placeholder), " ", placeholder), "/basic": basic(placeholder), "/gzip": placeholder,
		} {
			req := s.request(http.MethodGet, path, nil)
			req.SetBasicAuth("user", placeholder)
			req.Header.Set("Accept-Encoding", "br, gzip, zstd")
			got, err := fetch(via, req)
			if err != nil || !strings.Contains(got, want) || strings.Contains(got, value) || strings.Contains(got, basic(value)) {
				t.Errorf("%s by %s: got %.300s, %v", path, way, got, err)
			}
		}
		if got, _ := fetch(via, s.request(http.MethodGet, "/br", nil)); strings.Contains(got, "unreadable") {
			t.Errorf("%s passed on a reply that it could not search", way)
		}
	}
	s.wantRefusal(t, "encoded as br")
}

func TestInterimAndMalformedRepliesAreRedacted(t *testing.T) {
	s := newSite(t, "svc.test", func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := w.(http.Hijacker).Hijack()
		defer conn.Close()
		fmt.Fprintf(conn, "HTTP/1.1 103 Early Hints\r\nLink: %s\r\n\r\n%[1]s\r\n\r\n", value)
	})
	conn := s.dial(t)
	send(t, conn, "GET / HTTP/1.1\r\nHost: svc.test\r\n\r\n")
	if got := string(must(io.ReadAll(conn))); strings.Count(got, placeholder) != 2 || strings.Contains(got, value) {
		t.Errorf("got %s", got)
	}
}

func TestASecretNeedsAVerifiedServerAndItsOwnHost(t *testing.T) {
	seen := make(chan string, 10)
	port, rootFile := serveTLS(t, "svc.test", func(_ http.ResponseWriter, r *http.Request) { seen <- r.Host })
	_, otherRoot := serveTLS(t, "svc.test", http.NotFound)
	trusted, untrusted := siteAt(t, Target{"svc.test", port}, rootFile), siteAt(t, Target{"svc.test", port}, otherRoot)
	for way, via := range trusted.ways(t) {
		req := trusted.request(http.MethodGet, "/", nil)
		must(fetch(via, req))
		<-seen
		_, unverified := fetch(untrusted.ways(t)[way], req)
		req.Host = "other.test"
		if _, err := fetch(via, req); way == "supervisor" {
			wantRefused(t, err, "other.test")
			wantRefused(t, unverified, "cannot be verified")
		}
	}
	trusted.wantRefusal(t, "other.test")
	untrusted.wantRefusal(t, "cannot be verified")
	if len(seen) > 0 {
		t.Errorf("a request for %s got through", <-seen)
	}
}

func TestASecretNeverTravelsInTheClear(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(must(httputil.DumpRequest(r, false))) }))
	defer server.Close()
	s := siteAt(t, Target{"svc.test", portOfListener(server.Listener)}, "")
	req, ways := s.request(http.MethodGet, "/", nil), s.ways(t)
	req.URL.Scheme = "http"
	if got := must(fetch(ways["http1"], req)); !strings.Contains(got, placeholder) {
		t.Errorf("got %s", got)
	}
	s.wantRefusal(t, "plain HTTP")
	_, err := fetch(ways["supervisor"], req)
	wantRefused(t, err, "plain HTTP")
	req.Header = http.Header{}
	must(fetch(ways["supervisor"], req))
	req.URL.Host = "unlisted.test"
	_, err = fetch(ways["supervisor"], req)
	wantRefused(t, err, "allowlist")
}

func TestTerminatedRequestsStream(t *testing.T) {
	s := newSite(t, "svc.test", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/deny" {
			http.Error(w, "no", http.StatusUnauthorized)
			return
		}
		_ = http.NewResponseController(w).EnableFullDuplex()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); w.(http.Flusher).Flush() {
			fmt.Fprintln(w, lines.Text())
		}
		fmt.Fprint(w, r.Trailer.Get("Sum"))
	})
	conn := s.dial(t)
	replies := bufio.NewReader(conn)
	next := func(status int) io.Reader {
		t.Helper()
		for {
			reply, err := http.ReadResponse(replies, nil)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { conn.Close(); reply.Body.Close() })
			if reply.StatusCode == status {
				return reply.Body
			} else if reply.StatusCode != http.StatusContinue {
				t.Fatalf("got %s, want %d", reply.Status, status)
			}
		}
	}
	const head = " HTTP/1.1\r\nHost: svc.test\r\nExpect: 100-continue\r\nTrailer: Sum\r\nTransfer-Encoding: chunked\r\n\r\n"
	send(t, conn, "POST /"+head)
	next(http.StatusContinue)
	send(t, conn, "2\r\na\n\r\n")
	body := next(http.StatusOK)
	expect(t, body, "a\n")
	send(t, conn, "2\r\nb\n\r\n0\r\nSum: 7\r\n\r\n")
	if rest := string(must(io.ReadAll(body))); rest != "b\n7" {
		t.Errorf("got %q", rest)
	}
	// A refusal must arrive although the body is never sent.
	conn = s.dial(t)
	replies.Reset(conn)
	send(t, conn, "POST /deny"+head)
	expect(t, next(http.StatusUnauthorized), "no\n")
}

func TestUpgradedConnectionsAreRedacted(t *testing.T) {
	for _, c := range []struct{ header, sent, want string }{
		{"", value + "\n", placeholder + "\n"},
		// A value in two fragments around a ping, then a message that ends as the value begins.
		{
			"Sec-WebSocket-Accept: x\r\n", "\x01\x03" + value[:3] + "\x89\x00\x80\x0f" + value[3:] + "\x81\x02sk",
			"\x89\x00\x81\x1c" + placeholder + "\x81\x02sk",
		},
	} {
		const upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n"
		s := newSite(t, "svc.test", func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := w.(http.Hijacker).Hijack()
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 OK\r\n"+upgrade+c.header+"\r\n")
			_, _ = io.Copy(conn, conn)
		})
		conn := s.dial(t)
		send(t, conn, "GET / HTTP/1.1\r\nHost: svc.test\r\n"+upgrade+"\r\n")
		replies := bufio.NewReader(conn)
		for line := ""; line != "\r\n"; {
			line = must(replies.ReadString('\n'))
		}
		send(t, conn, c.sent)
		expect(t, replies, c.want)
		_ = conn.CloseWrite()
		must(io.ReadAll(replies))
	}
}

func TestAuthorityIsConstrainedAndRenews(t *testing.T) {
	a := must(newAuthority([]secret{{hosts: must(newRules(destinations("*.example.com")))}}))
	roots, now := x509.NewCertPool(), time.Now()
	roots.AddCert(a.cert)
	for _, at := range []time.Time{now, now.Add(2 * leafLife)} {
		for host, valid := range map[string]bool{"a.example.com": true, "example.org": false, "192.0.2.1": false} {
			if _, err := must(a.leaf(host, at)).Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host, CurrentTime: at}); (err == nil) != valid {
				t.Errorf("%s: got %v", host, err)
			}
		}
	}
}

func TestStrictPythonTrustsTheAuthority(t *testing.T) {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip(err)
	}
	for _, host := range []string{"svc.test", "localhost"} {
		s := newSite(t, host, http.NotFound)
		out, err := exec.Command("python3", "-c", `import socket, ssl, sys
c = ssl.create_default_context(cafile=sys.argv[1])
c.verify_flags |= ssl.VERIFY_X509_STRICT
c.wrap_socket(socket.create_connection(("127.0.0.1", int(sys.argv[2]))), server_hostname=sys.argv[3])`,
			writeFile(t, []byte(must(s.gateway.TrustBundle()))), strconv.Itoa(s.port), host).CombinedOutput()
		if err != nil {
			t.Errorf("%s: %v: %s", host, err, out)
		}
	}
}

func TestTrustBundle(t *testing.T) {
	_, rootFile := serveTLS(t, "svc.test", http.NotFound)
	root := must(os.ReadFile(rootFile))
	withKey := writeFile(t, append(root, "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"...))
	for _, c := range [][3]string{{"full", withKey, string(root)}, {"full", "", ""}, {"", withKey, ""}} {
		g := newGateway(t, Options{Network: network(c[0]), Getenv: env("SSL_CERT_FILE", c[1])})
		if got := must(g.TrustBundle()); got != c[2] {
			t.Errorf("%q: got %q", c, got)
		}
	}
	bundle := func() *byte {
		return unsafe.StringData(must(newGateway(t, Options{Network: network("full"), Getenv: env("SSL_CERT_FILE", rootFile)}).TrustBundle()))
	}
	if first, second := bundle(), bundle(); first != second {
		t.Error("each gateway holds a copy of the roots")
	}
}

func TestAPauseDoesNotConfirmAGuess(t *testing.T) {
	s := newSite(t, "svc.test", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "stored: ", r.URL.RawQuery)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	for way, via := range s.ways(t) {
		for _, guess := range []string{value[:5], value[:4] + "Q"} {
			reply, err := via.RoundTrip(s.request(http.MethodGet, "/?"+guess, nil))
			if err != nil {
				t.Fatal(err)
			}
			got := make([]byte, 64)
			if got = got[:must(reply.Body.Read(got))]; string(got) != "stored: " {
				t.Errorf("by %s, the guess %s gave %q before the pause", way, guess, got)
			}
			reply.Body.Close()
		}
	}
}

func TestAnExpiredAuthoritySaysWhatToDo(t *testing.T) {
	s := newSite(t, "svc.test", func(http.ResponseWriter, *http.Request) {})
	must(s.gateway.authority()).cert.NotAfter = time.Now().Add(-time.Minute)
	if err := s.dial(t).Handshake(); err == nil {
		t.Error("the handshake succeeded")
	}
	s.wantRefusal(t, "lasts 30 days")
}
