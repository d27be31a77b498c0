package main

import (
	"context"

	"github.com/mitten/mitten/internal/cluster/oidc"
	"github.com/mitten/mitten/internal/server"
	"github.com/mitten/mitten/internal/session"
)

// offerSignIn leaves out a private server, which has no console that a browser could reach.
func offerSignIn(_ context.Context, o *server.Options, _ *session.Options) (func() error, error) {
	if o.Config.Serve.OIDC == nil {
		return nil, nil
	}
	provider, err := oidc.New(o.Config.Serve, o.Logger)
	if err == nil && o.Workspace == "" {
		o.SignIn = provider
	}
	return nil, err
}
