package e2b

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/store"
)

const envdPort, interpreterPort = 49983, 49999

// A target is what a request is for: one port of a sandbox, or with no id the control API.
type target struct{ id, port string }

// targetOf reads the host name, and else the headers that the SDKs send to a single address.
func (a *API) targetOf(r *http.Request) (_ target, ours bool) {
	host := strings.ToLower(strings.TrimSuffix((&url.URL{Host: r.Host}).Hostname(), "."))
	if label, domain, _ := strings.Cut(host, "."); domain == a.Domain {
		port, id, _ := strings.Cut(label, "-")
		if _, err := strconv.Atoi(port); err == nil && id != "" {
			return target{id, port}, true
		} else if port == "port" { // a page of Mitten's own published ports
			return target{}, false
		}
	}
	if id := r.Header.Get("E2b-Sandbox-Id"); id != "" {
		return target{id, r.Header.Get("E2b-Sandbox-Port")}, true
	}
	first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	return target{}, isSigned(r) || first == "v2" || first == "sandboxes" || r.Header.Get("X-Api-Key") != "" && first != "ports" && first != "link"
}

// Takes reports whether a request is for this API.
func (a *API) Takes(r *http.Request) bool {
	_, ours := a.targetOf(r)
	return ours
}

// Route returns the credentials of a request to a sandbox's port, and the sandbox. It checks neither.
func (a *API) Route(r *http.Request) (credentials, sandbox string) {
	to, _ := a.targetOf(r)
	if isSigned(r) {
		return "", ""
	}
	return r.Header.Get(accessHeader) + r.Header.Get(trafficHeader), to.id
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	to, _ := a.targetOf(r)
	switch {
	case isSigned(r) && (to.id == "" || to.port == strconv.Itoa(envdPort)):
		a.serveSigned(w, r, to.id)
	case to.id == "":
		a.serveControl(w, r)
	default:
		a.serveSandbox(w, r, to)
	}
}

type tokenKey struct{}

func tokenOf(ctx context.Context) store.Token { return ctx.Value(tokenKey{}).(store.Token) }

func (a *API) serveControl(w http.ResponseWriter, r *http.Request) {
	t, err := a.checkKey(r)
	if err != nil {
		a.refuse(w, r, err)
		return
	}
	ctx, leave, err := a.host.Enter(r, t)
	if err != nil {
		fail(w, r, err)
		return
	}
	defer leave()
	a.host.LimitBody(a.control).ServeHTTP(w, r.WithContext(context.WithValue(ctx, tokenKey{}, t)))
}

func (a *API) serveSandbox(w http.ResponseWriter, r *http.Request, to target) {
	port, err := strconv.ParseUint(to.port, 10, 16)
	if err != nil || port == 0 {
		a.refuse(w, r, status(connect.CodeInvalidArgument, "%.20q is not a port", to.port))
		return
	}
	found, err := a.load(r.Context(), to.id)
	if connect.CodeOf(err) == connect.CodeNotFound {
		err = gone(to.id, "it was killed, or its time was over")
	}
	if err == nil && port != envdPort && port != interpreterPort && a.isPublic(found) {
		a.servePort(w, r, found, int(port), true)
		return
	}
	var t store.Token
	if err == nil {
		t, err = a.checkAccess(r, found, int(port))
	}
	if err != nil {
		a.refuse(w, r, err)
		return
	}
	a.serveOwner(w, r, t, found, int(port))
}

// serveOwner answers a request that has shown a credential which comes from t.
func (a *API) serveOwner(w http.ResponseWriter, r *http.Request, t store.Token, found record, port int) {
	ctx, leave, err := a.host.Enter(r, t)
	if err != nil {
		fail(w, r, err)
		return
	}
	defer leave()
	if found.paused() && found.AutoResume {
		found, err = a.resume(ctx, found, defaultTimeout)
	} else if found.paused() {
		err = gone(sandboxID(found.ID), "it is paused")
	}
	var sb *sandbox
	if err == nil {
		sb, err = a.open(ctx, t, found)
	}
	if err != nil {
		a.answer(w, r, err)
		return
	}
	r = r.WithContext(context.WithValue(ctx, sandboxKey{}, sb))
	switch {
	case port == envdPort && r.URL.Path == "/files": // the disk quota bounds it
		// A browser may open a signed URL, and must not take the file for a page of this origin.
		w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'")
		a.envd.ServeHTTP(w, r)
	case port == envdPort && r.URL.Path == streamInputPath: // each message is bounded
		a.envd.ServeHTTP(w, r)
	case port == envdPort:
		a.host.LimitBody(a.envd).ServeHTTP(w, r)
	case port == interpreterPort:
		a.host.LimitBody(a.interpreter).ServeHTTP(w, r)
	default:
		a.servePort(w, r, found, port, false)
	}
}

// refuse answers a request that has shown no good credential.
func (a *API) refuse(w http.ResponseWriter, r *http.Request, err error) {
	if !a.host.Divert(r.Context(), err) && a.host.AdmitAnonymous(w, r) {
		fail(w, r, err)
	}
}
