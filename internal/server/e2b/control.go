package e2b

import (
	"cmp"
	"net/http"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/mitten/mitten/internal/server/api"
)

// envdVersion tells the SDKs which features a sandbox has.
const envdVersion = "0.6.4"

func (a *API) routeControl(mux *http.ServeMux) {
	mux.HandleFunc("POST /v2/sandboxes", a.create)
	mux.HandleFunc("DELETE /sandboxes/{id}", a.kill)
}

func (a *API) create(w http.ResponseWriter, r *http.Request) {
	var asked struct {
		TemplateID        string
		Timeout           int32
		Metadata, EnvVars map[string]string
	}
	if err := decode(r, &asked); err != nil {
		fail(w, r, err)
		return
	}
	request := &api.CreateSessionRequest{
		Workdir: home, Env: asked.EnvVars, Labels: asked.Metadata, Ttl: durationpb.New(time.Duration(cmp.Or(asked.Timeout, 300)) * time.Second),
	}
	if asked.TemplateID != "base" && asked.TemplateID != "code-interpreter-v1" {
		request.Image = asked.TemplateID
	}
	made, err := a.host.Create(r.Context(), request, state{Template: asked.TemplateID}.encode())
	if err != nil {
		fail(w, r, err)
		return
	}
	t := tokenOf(r.Context())
	reply(w, http.StatusCreated, map[string]string{
		"sandboxID": sandboxID(made.ID), "templateID": asked.TemplateID, "clientID": "mitten", "envdVersion": envdVersion, "domain": a.Domain,
		"envdAccessToken": credential(t, made.ID, accessHeader), "trafficAccessToken": credential(t, made.ID, trafficHeader),
	})
}

func (a *API) kill(w http.ResponseWriter, r *http.Request) {
	found, err := a.own(r)
	if err == nil {
		_, err = a.host.CloseSession(r.Context(), &api.CloseSessionRequest{Session: found.ID})
	}
	if err != nil {
		fail(w, r, err)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}
