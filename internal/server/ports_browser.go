package server

import (
	"cmp"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"connectrpc.com/connect"
)

// A browser that opens a link is sent on to a host name of that port's own. There
// absolute paths work, and the browser keeps the page from the console and from other ports.
const (
	labelPrefix = "port-"
	// linkCookie holds the link's key there.
	linkCookie = "mitten-link"
)

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// portsDomain is the parent of those names. Browsers resolve all beneath localhost by themselves.
func (s *Server) portsDomain() string {
	return strings.ToLower(cmp.Or(s.Config.Serve.PortsDomain, "localhost"))
}

// originOf returns a port's own origin, or "" if this client could not reach it.
func (s *Server) originOf(p *port, r *http.Request) string {
	server := s.ports.base
	if s.Config.Serve.URL == "" {
		server.Host = r.Host // its port may be a tunnel's
	}
	if s.Config.Serve.PortsDomain == "" && (server.Scheme != "http" || !isLoopback(server.Hostname())) {
		return ""
	}
	return strings.TrimSuffix(server.Scheme+"://"+p.label+"."+s.portsDomain()+":"+server.Port(), ":")
}

// labelOf returns the label of the port whose origin a request is for, or "".
func (s *Server) labelOf(r *http.Request) string {
	label, domain, _ := strings.Cut(strings.ToLower(hostOf(r)), ".")
	if !strings.HasPrefix(label, labelPrefix) || domain != s.portsDomain() {
		return ""
	}
	return label
}

// serveOrigin answers every path at a port's own origin.
func (s *Server) serveOrigin(w http.ResponseWriter, r *http.Request, label string) {
	if err := s.seekPort(r.Context(), label); err != nil {
		s.refuseAnonymous(w, r, err)
		return
	}
	linkOf := func(key string) *link {
		if l := s.ports.link(key); l != nil && l.port.label == label {
			return l
		}
		return nil
	}
	if rest, ok := strings.CutPrefix(r.URL.RequestURI(), linkPath); ok {
		if key, path, _ := strings.Cut(rest, "/"); linkOf(key) != nil {
			http.SetCookie(w, &http.Cookie{
				Name: linkCookie, Value: key, Path: "/", HttpOnly: true, SameSite: http.SameSiteLaxMode, Secure: s.ports.base.Scheme == "https",
			})
			// A second slash would name another host.
			w.Header().Set("Location", "/"+strings.TrimLeft(path, `/\`))
			w.WriteHeader(http.StatusFound)
			return
		}
	}
	if fromAnotherPage(r) {
		s.refuseAnonymous(w, r, status(connect.CodePermissionDenied, "requests from another site or port are refused"))
		return
	}
	// A neighbour under the same domain can add cookies of this name.
	for _, cookie := range r.CookiesNamed(linkCookie) {
		if l := linkOf(cookie.Value); l != nil {
			s.visit(w, r, l, "")
			return
		}
	}
	s.refuseAnonymous(w, r, errNoLink)
}

// fromAnotherPage reports whether a page of another origin made the request, other than by leading here.
// Under one domain the browser would send the cookie with it, and dev servers often allow any origin.
func fromAnotherPage(r *http.Request) bool {
	if given := r.Header.Get("Origin"); given != "" && r.Header.Get("Sec-Fetch-Site") == "" {
		origin, err := url.Parse(given)
		return err != nil || !strings.EqualFold(origin.Host, r.Host)
	}
	leadsHere := r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document"
	return !leadsHere && !slices.Contains([]string{"", "none", "same-origin"}, r.Header.Get("Sec-Fetch-Site"))
}

// dropLinkCookie leaves the other cookies as they were written, which net/http's parser would not.
func dropLinkCookie(header http.Header) {
	kept := slices.DeleteFunc(strings.Split(strings.Join(header.Values("Cookie"), "; "), ";"), func(pair string) bool {
		return strings.HasPrefix(strings.TrimSpace(pair), linkCookie+"=")
	})
	header.Del("Cookie")
	if len(kept) > 0 {
		header.Set("Cookie", strings.TrimSpace(strings.Join(kept, ";")))
	}
}
