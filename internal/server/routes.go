package server

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"connectrpc.com/grpcreflect"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/console"
	"github.com/mitten/mitten/internal/server/token"
)

// A route is one pattern of the server's mux.
type route struct {
	pattern string
	handler http.Handler
	// roles are those of the tokens that may use it. With none it needs no token, and must show nothing of any user.
	roles []string
}

func (s *Server) routes() []route {
	options := connect.WithHandlerOptions(
		connect.WithReadMaxBytes(maxMessage), connect.WithInterceptors(rpcEnd{s}),
		// Packed, a small body could stand for a large one.
		connect.WithCompression("gzip", nil, nil),
		connect.WithCodec(binaryCodec{}), connect.WithCodec(jsonCodec("json")), connect.WithCodec(jsonCodec("json; charset=utf-8")),
	)
	private := func(pattern string, handler http.Handler) route {
		return route{pattern, handler, []string{token.Agent, token.Approver, token.Admin}}
	}
	small := connect.WithHandlerOptions(connect.WithReadMaxBytes(1<<10), connect.WithCompression("gzip", nil, nil))
	reflector := grpcreflect.NewStaticReflector(api.MittenServiceName, grpchealth.HealthV1ServiceName)
	healthPath, health := grpchealth.NewHandler(healthChecker{s}, small)
	servicePath, service := api.NewMittenServiceHandler(s, options)
	pages := s.limitAnonymous(kindConsole, console.Pages{SignIn: s.SignIn != nil})
	return append(s.signInRoutes(), []route{
		private(servicePath, explainMediaType(service)),
		private(grpcreflect.NewHandlerV1(reflector, small)),
		private(grpcreflect.NewHandlerV1Alpha(reflector, small)),
		private("/mcp", http.HandlerFunc(s.serveMCP)),
		private("GET "+filesPath+"{session}/{path...}", http.HandlerFunc(s.getFile)),
		private("PUT "+filesPath+"{session}/{path...}", http.HandlerFunc(s.putFile)),
		private(portPath+"{session}/{port}/", http.HandlerFunc(s.servePort)),
		{"GET /metrics", promhttp.HandlerFor(s.metrics.registry, promhttp.HandlerOpts{}), []string{token.Admin, token.Metrics}},
		private(healthPath, health),
		{healthPath + "Check", s.limitAnonymous(kindHealth, health), nil},
		{"GET /healthz", s.limitAnonymous(kindHealth, http.HandlerFunc(s.healthz)), nil},
		{"GET /readyz", s.limitAnonymous(kindHealth, http.HandlerFunc(s.readyz)), nil},
		{"GET /{$}", pages, nil},
		{"GET " + console.Assets, pages, nil},
	}...)
}

// explainMediaType gives a body to connect's 415, which has only a header.
func explainMediaType(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r)
		if accepted := w.Header().Get("Accept-Post"); strings.Contains(accepted, "application/json") {
			_, _ = io.WriteString(w, "send the header Content-Type: application/json\n")
		} else if accepted != "" {
			_, _ = io.WriteString(w, "this method is a stream: use gRPC, or the Connect protocol's frames as application/connect+json\n")
		}
	})
}

func (s *Server) handler() http.Handler {
	mux := http.NewServeMux()
	for _, r := range s.routes() {
		if r.roles == nil {
			mux.Handle(r.pattern, s.limitBody(r.handler))
		} else {
			mux.Handle(r.pattern, s.authenticate(r.roles, s.limitBody(r.handler)))
		}
	}
	e2bAPI := s.e2bAPI()
	sameOrigin := http.NewCrossOriginProtection()
	here := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w, r, done := s.pace(w, r)
		defer done()
		setCommonHeaders(w.Header())
		if e2bAPI != nil && e2bAPI.Takes(r) {
			e2bAPI.ServeHTTP(w, r)
			return
		}
		label := s.labelOf(r)
		if label == "" {
			keepFilePath(r)
		}
		_, pattern := mux.Handler(r)
		switch {
		case label != "":
			s.serveOrigin(w, r, label)
		case !s.knownHost(r) && r.URL.Path != "/healthz" && r.URL.Path != "/readyz":
			s.refuseAnonymous(w, r, status(connect.CodePermissionDenied, "this server is not known as %.100q: list that name under serve.hosts", r.Host))
		case strings.HasPrefix(r.URL.Path, linkPath): // its key is in the URL, so another site has nothing to borrow
			s.serveLink(w, r)
		case sameOrigin.Check(r) != nil:
			s.refuseAnonymous(w, r, status(connect.CodePermissionDenied, "requests from another site are refused"))
		case pattern != "" || s.admitAnonymous(w, r, kindRefused):
			mux.ServeHTTP(w, r)
		}
	})
	if s.Peers == nil {
		return here
	}
	return &forwarder{Server: s, here: here, e2b: e2bAPI}
}

func setCommonHeaders(header http.Header) {
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
}

// knownHost stops DNS rebinding, in which another site's name leads here. Under
// TLS the certificate does that, and no browser reaches a Unix socket.
func (s *Server) knownHost(r *http.Request) bool {
	if _, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr); unix || r.TLS != nil {
		return true
	}
	host := hostOf(r)
	is := func(name string) bool { return strings.EqualFold(name, host) }
	_, err := netip.ParseAddr(host)
	return err == nil || is("localhost") || is(s.ports.base.Hostname()) || slices.ContainsFunc(s.Config.Serve.Hosts, is)
}

func hostOf(r *http.Request) string {
	return strings.TrimSuffix((&url.URL{Host: r.Host}).Hostname(), ".")
}

func (s *Server) healthz(w http.ResponseWriter, _ *http.Request) {
	if s.draining.Err() != nil {
		http.Error(w, "shutting down", http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n")
}

type healthChecker struct{ server *Server }

func (h healthChecker) Check(_ context.Context, r *grpchealth.CheckRequest) (*grpchealth.CheckResponse, error) {
	switch {
	case r.Service != "" && r.Service != api.MittenServiceName:
		return nil, status(connect.CodeNotFound, "there is no service %.100q", r.Service)
	case h.server.draining.Err() != nil:
		return &grpchealth.CheckResponse{Status: grpchealth.StatusNotServing}, nil
	}
	return &grpchealth.CheckResponse{Status: grpchealth.StatusServing}, nil
}
