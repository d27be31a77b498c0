package main

import (
	"context"
	"errors"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/server"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/store"
)

func openStore(context.Context, *config.Config, string) (store.Store, error) {
	return nil, errors.New("this build has no PostgreSQL store")
}

func joinCluster(context.Context, *server.Options, *session.Options) (func() error, error) {
	return nil, nil
}

func checks(context.Context, *config.Config, string) []box.Check { return nil }
