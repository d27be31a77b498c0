package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"net"
	"net/http"
	"net/url"
	"runtime"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/policy"
)

// envdVersion tells the SDKs which features a sandbox has.
const envdVersion = "0.6.4"

// A controlFunc returns the body of its answer, or nil for none.
type controlFunc func(w http.ResponseWriter, r *http.Request) (any, error)

// routeControl has the routes without /v2 for older SDKs.
func (a *API) routeControl(mux *http.ServeMux) {
	route := func(pattern string, code int, answer controlFunc) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if body, err := answer(w, r); err != nil {
				a.answer(w, r, err)
			} else if body == nil {
				w.WriteHeader(code)
			} else {
				reply(w, code, body)
			}
		})
	}
	one := func(answer func(*http.Request, record) (any, error)) controlFunc {
		return func(_ http.ResponseWriter, r *http.Request) (any, error) {
			found, err := a.own(r)
			if err != nil {
				return nil, err
			}
			return answer(r, found)
		}
	}
	route("POST /sandboxes", http.StatusCreated, a.create)
	route("POST /v2/sandboxes", http.StatusCreated, a.create)
	route("GET /v2/sandboxes", http.StatusOK, a.list)
	route("GET /sandboxes/{id}", http.StatusOK, one(a.get))
	route("DELETE /sandboxes/{id}", http.StatusNoContent, one(a.kill))
	route("POST /sandboxes/{id}/connect", http.StatusOK, one(a.connect))
	route("POST /v2/sandboxes/{id}/connect", http.StatusOK, one(a.connect))
	route("POST /sandboxes/{id}/timeout", http.StatusNoContent, one(a.setTimeout))
	route("POST /sandboxes/{id}/pause", http.StatusNoContent, one(a.pause))
	route("PUT /sandboxes/{id}/paused-retention", http.StatusNoContent, one(a.setRetention))
	route("POST /sandboxes/{id}/fork", http.StatusCreated, one(a.fork))
	route("POST /sandboxes/{id}/snapshots", http.StatusCreated, one(a.snapshot))
	route("GET /sandboxes/{id}/metrics", http.StatusOK, one(a.metrics))
	route("GET /snapshots", http.StatusOK, a.listSnapshots)
	route("DELETE /templates/{id}", http.StatusNoContent, a.deleteSnapshot)
}

// seconds is a time in a request.
type seconds int64

const defaultTimeout, maxSeconds seconds = 300, 365 * 24 * 60 * 60

func (s seconds) duration() time.Duration { return time.Duration(s) * time.Second }

func (s *seconds) UnmarshalJSON(text []byte) error {
	if err := json.Unmarshal(text, (*int64)(s)); err != nil || *s < 0 || *s > maxSeconds {
		return status(connect.CodeInvalidArgument, "%.40s is not a whole number of seconds from 0 to %d, which is 365 days", text, maxSeconds)
	}
	return nil
}

// description is a sandbox in every answer. A list has no tokens.
type description struct {
	SandboxID          string            `json:"sandboxID"`
	TemplateID         string            `json:"templateID"`
	ClientID           string            `json:"clientID"`
	EnvdVersion        string            `json:"envdVersion"`
	Domain             string            `json:"domain"`
	EnvdAccessToken    string            `json:"envdAccessToken,omitempty"`
	TrafficAccessToken string            `json:"trafficAccessToken,omitempty"`
	State              string            `json:"state"`
	PauseMode          string            `json:"pauseMode,omitempty"`
	StartedAt          time.Time         `json:"startedAt"`
	EndAt              time.Time         `json:"endAt"`
	ExpiresAt          *time.Time        `json:"expiresAt"`
	Retention          *seconds          `json:"pausedRetentionSeconds"`
	CPUCount           int               `json:"cpuCount"`
	MemoryMB           int64             `json:"memoryMB"`
	DiskSizeMB         int64             `json:"diskSizeMB"`
	Metadata           map[string]string `json:"metadata,omitempty"`
	Internet           *bool             `json:"allowInternetAccess"`
	Network            network           `json:"network"`
	Lifecycle          struct {
		AutoResume bool   `json:"autoResume"`
		OnTimeout  string `json:"onTimeout"`
	} `json:"lifecycle"`
}

func (a *API) describe(r *http.Request, found record) description {
	limits := a.host.Limits(found.Session)
	d := description{
		SandboxID: sandboxID(found.ID), TemplateID: found.Template, ClientID: "mitten", EnvdVersion: envdVersion, Domain: a.domainFor(r),
		State: found.phase(), StartedAt: found.Created.UTC(), EndAt: found.end().UTC(), Retention: found.Retention,
		CPUCount: cpusOf(limits), MemoryMB: int64(limits.Memory / policy.MiB), DiskSizeMB: int64(a.Disk / policy.MiB),
		Metadata: found.Labels, Internet: found.Internet, Network: found.Network,
	}
	d.Network.AllowPublicTraffic = new(a.isPublic(found))
	if d.Lifecycle.AutoResume, d.Lifecycle.OnTimeout = found.AutoResume, "kill"; found.AutoPause {
		d.Lifecycle.OnTimeout = "pause"
	}
	if found.paused() {
		d.PauseMode = "filesystem"
		if !found.Expires.IsZero() {
			d.ExpiresAt = new(found.Expires.UTC())
		}
	}
	return d
}

func cpusOf(l policy.Limits) int { return cmp.Or(int(math.Ceil(l.CPUs)), runtime.NumCPU()) }

// domainFor has the server's port too. Without a domain, an SDK would make host names beneath E2B's own.
func (a *API) domainFor(r *http.Request) string {
	server := &url.URL{Host: r.Host}
	if a.URL != "" {
		server, _ = url.Parse(a.URL) // the config has checked it
	}
	if server.Port() == "" {
		return a.Domain
	}
	return net.JoinHostPort(a.Domain, server.Port())
}

func (a *API) withTokens(r *http.Request, found record) description {
	t, d := tokenOf(r.Context()), a.describe(r, found)
	d.EnvdAccessToken, d.TrafficAccessToken = credential(t, found.ID, accessHeader), credential(t, found.ID, trafficHeader)
	return d
}

// handOver describes a sandbox that a client is about to use.
func (a *API) handOver(r *http.Request, found record) (description, error) {
	_, err := a.open(r.Context(), tokenOf(r.Context()), found)
	return a.withTokens(r, found), err
}

func (a *API) get(r *http.Request, found record) (any, error) { return a.withTokens(r, found), nil }

func (a *API) kill(r *http.Request, found record) (any, error) {
	return nil, a.remove(r.Context(), found.ID)
}

func (a *API) remove(ctx context.Context, id string) error {
	_, err := a.host.CloseSession(context.WithoutCancel(ctx), &api.CloseSessionRequest{Session: id})
	return err
}
