package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/mitten/mitten/internal/cluster"
	"github.com/mitten/mitten/internal/cluster/forward"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/server"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/postgres"
)

// databaseStart is how long a replica waits for a database that may be starting too.
const databaseStart = 30 * time.Second

var errNoCluster = hint.With(errors.New("the config names no cluster"), "name the replicas' config with --config FILE")

func openStore(ctx context.Context, c *config.Config, state string, replica bool) (store.Store, error) {
	o, patience := postgres.Options{URL: c.Cluster.Database, Folder: state}, time.Now()
	if replica {
		id, err := cluster.Identify(c.Cluster, state)
		if err != nil {
			return nil, err
		}
		o.Replica, patience = id.Name, patience.Add(databaseStart)
	}
	for said := false; ; said = true {
		db, err := postgres.Open(ctx, o)
		if err == nil {
			return db, nil
		} else if !errors.Is(err, store.ErrUnavailable) || time.Now().After(patience) {
			return nil, err
		} else if !said {
			slog.New(slog.NewJSONHandler(os.Stderr, nil)).Warn("waiting for the database", "error", err)
		}
		time.Sleep(250 * time.Millisecond)
	}
}

// joinCluster makes a server a replica. A private one only writes to the cluster's audit trail and approvals.
func joinCluster(ctx context.Context, o *server.Options, _ *session.Options) (func() error, error) {
	db, clustered := o.Own.(*postgres.DB)
	if !clustered {
		return nil, nil
	}
	if len(o.Config.Serve.Folders) > 0 {
		return nil, hint.With(errors.New("a cluster has no sessions in host folders: one path is another folder on each replica, and cannot move with its session"),
			"leave out serve.folders and --workspace, and upload or clone the files into a session")
	}
	channel, err := forward.Listen(cluster.PeerListen(o.Config))
	if err != nil {
		return nil, err
	}
	replica, err := cluster.Join(ctx, cluster.Options{
		Config: o.Config.Cluster, State: o.State, DB: db, Address: channel.Addr().String(), Key: channel.Key(), Logger: o.Logger,
	})
	if err != nil {
		channel.Close()
		return nil, err
	}
	o.Ownership, o.Meter = replica, db
	o.Peers = channel.Join(replica.Name(), func(ctx context.Context) (peers []forward.Replica, err error) {
		rows, err := db.Replicas(ctx)
		for _, r := range rows {
			peers = append(peers, forward.Replica{Name: r.Name, Address: r.Address, Key: r.Key, Live: r.Live})
		}
		return peers, err
	}, o.Logger)
	return func() error {
		channel.Close()
		return replica.Close()
	}, nil
}
