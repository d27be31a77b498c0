package server

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/token"
)

// pagePolicy lacks allow-same-origin, so a page gets an origin that equals no other, and not the console's.
const pagePolicy = "sandbox allow-scripts allow-forms allow-modals allow-popups allow-downloads allow-pointer-lock"

// originHeaders act on a whole origin or host, which beneath a path is the console's and every user's.
var originHeaders = []string{
	"Set-Cookie", "Clear-Site-Data", "Service-Worker-Allowed", "Strict-Transport-Security", "Alt-Svc", "Accept-Ch",
	"Nel", "Report-To", "Www-Authenticate", "Access-Control-Allow-Credentials",
}

var errNoLink = status(connect.CodeUnauthenticated,
	"this link is not known, has expired, or its process has ended: process:list and the console give a port's present link")

// servePort answers beneath /ports/SESSION/PORT/, for the owner's token.
func (s *Server) servePort(w http.ResponseWriter, r *http.Request) {
	ref, number := r.PathValue("session"), r.PathValue("port")
	one, err := s.find(r.Context(), ref)
	if err == nil && one.user != callerOf(r.Context()).user { // not even an admin acts in another's session
		err = noSession(ref)
	}
	if err != nil {
		s.refuse(w, r, err)
		return
	}
	p := s.ports.find(one, number)
	if p == nil {
		s.refuse(w, r, status(connect.CodeNotFound, "the session has not published port %.20q: list it under publish in process:start", number))
		return
	}
	s.forward(p.life, w, r, p, portPath+ref+"/"+number)
}

// serveLink answers beneath /link/KEY/, on the server's own address.
func (s *Server) serveLink(w http.ResponseWriter, r *http.Request) {
	key, _, slash := strings.Cut(strings.TrimPrefix(r.URL.Path, linkPath), "/")
	l := s.ports.link(key)
	if l == nil {
		s.refuseAnonymous(w, r, cmp.Or(s.seekPort(r.Context(), key), errNoLink))
		return
	}
	origin := s.originOf(l.port, r)
	switch {
	case !slash:
		http.Redirect(w, r, s.ports.base.Path+linkPath+key+"/", http.StatusFound)
	case origin != "" && r.Method == http.MethodGet && strings.Contains(r.Header.Get("Accept"), "text/html"):
		http.Redirect(w, r, origin+r.URL.RequestURI(), http.StatusFound)
	default:
		s.visit(w, r, l, linkPath+key)
	}
}

// visit counts a link's requests apart, so that a busy page uses up nothing that its user's tokens need.
func (s *Server) visit(w http.ResponseWriter, r *http.Request, l *link, prefix string) {
	u := l.port.session.user
	defer s.clients.use(r, &u.visitors.idle)()
	leave, err := u.request(&u.visitors, count(r.Context()))
	if err != nil {
		s.refuse(w, r, err)
		return
	}
	defer leave()
	s.forward(l.life, w, r, l.port, prefix)
}

// forward passes a request into the sandbox, WebSockets too, until life ends.
// prefix is the path at which the port lies, or "" at an origin of its own.
func (s *Server) forward(life context.Context, w http.ResponseWriter, r *http.Request, p *port, prefix string) {
	s.vacate(r.Context(), p.session) // a WebSocket would hold up every drain
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(life, cancel)()
	inside := "localhost:" + strconv.Itoa(p.number)
	proxy := &httputil.ReverseProxy{
		Transport: p.transport, FlushInterval: -1, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelInfo),
		Rewrite: func(pr *httputil.ProxyRequest) {
			to := pr.Out.URL
			to.Scheme, to.Host, to.RawQuery = "http", inside, pr.In.URL.RawQuery
			to.Path, to.RawPath = strings.TrimPrefix(to.Path, prefix), strings.TrimPrefix(to.RawPath, prefix)
			if strings.Contains(strings.Join(pr.Out.Header.Values("Authorization"), " "), token.Prefix) {
				pr.Out.Header.Del("Authorization")
			}
			if prefix == "" {
				dropLinkCookie(pr.Out.Header)
				pr.Out.Header.Set("X-Forwarded-Proto", s.ports.base.Scheme)
			} else {
				// Any cookie of this host is another program's.
				pr.Out.Header.Del("Cookie")
				pr.Out.Host = inside
			}
		},
		ModifyResponse: func(reply *http.Response) error {
			reply.Header.Add("Cache-Control", "private")
			if prefix == "" {
				relocate(reply.Header, p.number, "")
			} else {
				relocate(reply.Header, p.number, s.ports.base.Path+prefix)
				confinePage(reply.Header)
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, "no HTTP server answers on port "+strconv.Itoa(p.number)+" of the sandbox: "+err.Error(), http.StatusBadGateway)
		},
	}
	clear(w.Header()) // the API's, which would change what the page's own mean
	proxy.ServeHTTP(w, r.WithContext(ctx))
}

// confinePage keeps a reply from having any say over the address that it shares with the console.
func confinePage(header http.Header) {
	for _, name := range originHeaders {
		header.Del(name)
	}
	header.Add("Content-Security-Policy", pagePolicy)
	header.Set("Referrer-Policy", "no-referrer")
	// To such a page even its own files are another origin's. The credential is in the URL, so this opens nothing.
	header.Set("Access-Control-Allow-Origin", "*")
}

// relocate makes a redirect within the sandbox's server lead back through the same door.
func relocate(header http.Header, number int, prefix string) {
	to, err := url.Parse(header.Get("Location"))
	if err != nil {
		return
	}
	if isLoopback(to.Hostname()) && to.Port() == strconv.Itoa(number) {
		to.Scheme, to.Host, to.Path, to.RawPath = "", "", "/"+strings.TrimLeft(to.Path, "/"), "/"+strings.TrimLeft(to.EscapedPath(), "/")
	}
	if to.Scheme == "" && to.Host == "" && strings.HasPrefix(to.Path, "/") {
		header.Set("Location", prefix+to.String())
	}
}
