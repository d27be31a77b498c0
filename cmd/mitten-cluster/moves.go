package main

import (
	"context"

	"github.com/mitten/mitten/internal/cluster/moves"
	"github.com/mitten/mitten/internal/cluster/objects"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/server"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/store/postgres"
)

// useObjects gives a replica the object store. It starts without one, since the sessions on its volume need none.
func useObjects(ctx context.Context, o *server.Options, _ *session.Options) (func() error, error) {
	db, clustered := o.Own.(*postgres.DB)
	if !clustered {
		return nil, nil
	}
	bucket, err := objects.Open(o.Config.Cluster.Objects)
	if err != nil {
		return nil, err
	}
	go func() {
		if err := bucket.Check(ctx); err != nil && ctx.Err() == nil {
			o.Logger.Error("sessions cannot move, and checkpoints cannot be made", "error", hint.Text(err))
		}
	}()
	o.Moves, err = moves.New(db, bucket, o.State)
	return nil, err
}
