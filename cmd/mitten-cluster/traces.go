package main

import (
	"context"

	"github.com/mitten/mitten/internal/cluster/traces"
	"github.com/mitten/mitten/internal/server"
	"github.com/mitten/mitten/internal/session"
)

// exportTraces comes after joinCluster, which names the replica.
func exportTraces(ctx context.Context, o *server.Options, _ *session.Options) (func() error, error) {
	replica := ""
	if o.Ownership != nil {
		replica = o.Ownership.Name()
	}
	exporter, err := traces.Start(ctx, replica, o.Version, o.Logger)
	if exporter == nil {
		return nil, err
	}
	o.Trace = exporter.Export
	return exporter.Close, nil
}
