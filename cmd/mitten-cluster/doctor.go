package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/cluster/objects"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/store/postgres"
)

func checks(ctx context.Context, c *config.Config, state string) []box.Check {
	if c.Cluster == nil {
		return nil
	}
	detail, err := checkDatabase(ctx, c.Cluster, state)
	return []box.Check{checkOf("database", detail, err), checkOf("objects", "the bucket answers", checkObjects(ctx, c.Cluster))}
}

func checkOf(name, detail string, err error) box.Check {
	if err == nil {
		return box.Check{Name: name, Status: "ok", Detail: detail}
	}
	detail, fix := hint.Split(err)
	return box.Check{Name: name, Status: "failed", Detail: detail, Fix: fix}
}

func checkDatabase(ctx context.Context, c *config.Cluster, state string) (string, error) {
	db, err := postgres.Open(ctx, postgres.Options{URL: c.Database, Folder: state})
	if err != nil {
		return "", err
	}
	all, err := db.Replicas(ctx)
	live := 0
	for _, r := range all {
		if r.Live {
			live++
		}
	}
	return fmt.Sprintf("PostgreSQL answers; %d of %d replicas hold a lease", live, len(all)), errors.Join(err, db.Close())
}

func checkObjects(ctx context.Context, c *config.Cluster) error {
	bucket, err := objects.Open(c.Objects)
	if err != nil {
		return err
	}
	return bucket.Check(ctx)
}
