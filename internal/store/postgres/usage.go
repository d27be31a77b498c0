package postgres

import (
	"context"
	"maps"
	"slices"

	"github.com/mitten/mitten/internal/store"
)

// usage is rewritten every second, so it is worth no log. A session's size goes
// with the session and not its replica, so that a move needs no report to be counted right.
const usageSchema = `
CREATE UNLOGGED TABLE usage (
	replica  text NOT NULL REFERENCES replicas ON DELETE CASCADE,
	username text NOT NULL,
	running  bigint NOT NULL,
	waiting  bigint NOT NULL,
	agents   bigint NOT NULL,
	people   bigint NOT NULL,
	visitors bigint NOT NULL,
	reported timestamptz NOT NULL,
	PRIMARY KEY (replica, username)
);
CREATE INDEX usage_by_user ON usage (username);
CREATE TABLE session_sizes (
	session text PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
	bytes   bigint NOT NULL
);
`

// ExchangeUsage is for a replica, and takes one round trip. A report counts for 5 s, so a dead replica's soon frees its share.
func (db *DB) ExchangeUsage(ctx context.Context, mine map[string]store.Usage) (map[string]store.Usage, error) {
	var busy []string
	var running, waiting, agents, people, visitors []int
	for user, u := range mine {
		if u != (store.Usage{}) {
			busy, running, waiting = append(busy, user), append(running, u.Running), append(waiting, u.Waiting)
			agents, people, visitors = append(agents, u.Agents), append(people, u.People), append(visitors, u.Visitors)
		}
	}
	var b batch
	var users []string
	others, replica := map[string]store.Usage{}, db.holder.Load().name
	b.exec(`DELETE FROM usage WHERE replica = $1`, replica)
	b.exec(`INSERT INTO usage SELECT $1, *, now() FROM unnest($2::text[], $3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[], $7::bigint[])`,
		replica, busy, running, waiting, agents, people, visitors)
	collect(&b, &users, func(r row) (user string, err error) {
		var u store.Usage
		err = r.Scan(&user, &u.Running, &u.Waiting, &u.Agents, &u.People, &u.Visitors)
		others[user] = u
		return user, err
	}, `SELECT username, sum(running)::bigint, sum(waiting)::bigint, sum(agents)::bigint, sum(people)::bigint, sum(visitors)::bigint FROM usage
		WHERE username = ANY($2) AND replica <> $1 AND reported > now() - interval '5 seconds' GROUP BY username`, replica, slices.Collect(maps.Keys(mine)))
	return others, db.send(ctx, &b)
}

// ReportDisk is for a replica. It writes only the sizes that have changed.
func (db *DB) ReportDisk(ctx context.Context, sizes map[string]int64) error {
	var ids []string
	var bytes []int64
	for id, size := range sizes {
		ids, bytes = append(ids, id), append(bytes, size)
	}
	return exec(ctx, db, `INSERT INTO session_sizes SELECT id, m.bytes FROM unnest($2::text[], $3::bigint[]) m (id, bytes)
			JOIN sessions s USING (id) LEFT JOIN session_sizes z ON z.session = id
			WHERE owner = $1 AND away = '' AND z.bytes IS DISTINCT FROM m.bytes FOR KEY SHARE OF s
		ON CONFLICT (session) DO UPDATE SET bytes = excluded.bytes`, db.holder.Load().name, ids, bytes)
}

// DiskElsewhere counts once a layer that several checkpoints or resting sessions share.
func (db *DB) DiskElsewhere(ctx context.Context, user string, here []string, freeHistory int64) (int64, error) {
	return store.First(query(ctx, db, column[int64], `SELECT coalesce(sum(bytes) + greatest(sum(history) - $3::bigint, 0), 0)::bigint FROM (
		(SELECT DISTINCT ON (coalesce(nullif(layer, ''), key)) bytes, history `+usedBy+`)
		UNION ALL SELECT bytes, 0 FROM sessions JOIN session_sizes ON session = id WHERE username = $1 AND away = '' AND id NOT IN (SELECT unnest($2::text[]))
	) parts`, user, here, freeHistory))
}
