package postgres

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/store"
)

// migrations[n] takes the schema from version n to n+1. Released ones never
// change: add another.
var migrations = []string{
	strings.Join([]string{
		refuseSchema,
		tokensSchema,
		replicasSchema,
		sessionsSchema,
		requestsSchema,
		approvalsSchema,
		grantsSchema,
		hostsSchema,
		sharedSchema,
		usageSchema,
		auditSchema,
		importSchema,
		checkpointsSchema,
		objectsSchema,
		copiesSchema,
	}, ""),
}

// migrationTimeout is for steps that rewrite a large table, and for the replicas that wait meanwhile.
const migrationTimeout = 10 * time.Minute

// migrate runs the steps that the database lacks, all or none.
func (db *DB) migrate(ctx context.Context, steps []string) error {
	encoding, err := store.First(query(ctx, db, column[string], `SELECT current_setting('server_encoding')`))
	if err != nil {
		return err
	} else if encoding != "UTF8" && encoding != "SQL_ASCII" {
		return hint.With(fmt.Errorf("cluster.database has the encoding %s, which cannot hold all text", encoding), "create the database with ENCODING 'UTF8'")
	}
	if version, err := schemaVersion(ctx, db, len(steps)); err != nil || version == len(steps) {
		return err
	}
	return db.write(ctx, func(tx *tx) error {
		if err := tx.allow(ctx, migrationTimeout); err != nil {
			return err
		}
		var b batch
		b.lock("schema")
		b.exec(`CREATE TABLE IF NOT EXISTS schema_versions (version integer PRIMARY KEY, applied timestamptz NOT NULL DEFAULT now())`)
		if err := tx.send(ctx, &b); err != nil {
			return err
		}
		// Another replica may have got here first.
		version, err := schemaVersion(ctx, tx, len(steps))
		for ; err == nil && version < len(steps); version++ {
			err = tx.script(ctx, fmt.Sprintf("%s; INSERT INTO schema_versions VALUES (%d)", steps[version], version+1))
		}
		return err
	})
}

func schemaVersion(ctx context.Context, from querier, newest int) (int, error) {
	exists, err := store.First(query(ctx, from, column[bool], `SELECT to_regclass('schema_versions') IS NOT NULL`))
	if err != nil || !exists {
		return 0, err
	}
	version, err := store.First(query(ctx, from, column[int], `SELECT coalesce(max(version), 0) FROM schema_versions`))
	if version > newest {
		return 0, hint.With(fmt.Errorf("cluster.database has schema version %d, and this Mitten knows up to %d", version, newest), "upgrade Mitten")
	}
	return version, err
}
