package postgres

import (
	"context"
	"time"

	"github.com/mitten/mitten/internal/store"
)

// A workspace's path may be too long for a B-tree, so a lock keeps the rows distinct.
const hostsSchema = `
CREATE TABLE hosts (
	workspace text COLLATE "C" NOT NULL,
	username  text COLLATE "C" NOT NULL,
	host      text COLLATE "C" NOT NULL,
	granter   text NOT NULL,
	given     bigint NOT NULL,
	added     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY
);
CREATE INDEX hosts_by_workspace ON hosts USING hash (workspace);
`

const (
	selectHosts = `SELECT workspace, username, host, granter, given FROM hosts `
	deleteHost  = `DELETE FROM hosts WHERE workspace = $1 AND username = $2 AND host = $3`
)

func (db *DB) RememberHosts(ctx context.Context, hosts []store.Host) error {
	var b batch
	b.lock("hosts")
	for _, h := range hosts {
		replaceHost(&b, h)
		b.exec(`SELECT refuse('too many hosts') FROM hosts WHERE workspace = $1 AND username = $2 HAVING count(*) > $3`, h.Workspace, h.User, store.MaxHosts)
	}
	return db.send(ctx, &b)
}

func replaceHost(b *batch, h store.Host) {
	b.exec(deleteHost, h.Workspace, h.User, h.Host)
	b.exec(`INSERT INTO hosts VALUES ($1, $2, $3, $4, $5)`, h.Workspace, h.User, h.Host, h.By, h.Given.UnixMilli())
}

func (db *DB) RememberedHosts(ctx context.Context, user, workspace string) ([]store.Host, error) {
	scan := func(r row) (h store.Host, err error) {
		var given int64
		err = r.Scan(&h.Workspace, &h.User, &h.Host, &h.By, &given)
		h.Given = time.UnixMilli(given)
		return h, err
	}
	if user == "" && workspace == "" {
		return query(ctx, db, scan, selectHosts+`ORDER BY workspace, username, host`)
	}
	return query(ctx, db, scan, selectHosts+`WHERE workspace = $1 AND username = $2 ORDER BY host`, workspace, user)
}

func (db *DB) ForgetHost(ctx context.Context, h store.Host) error {
	var b batch
	b.lock("hosts")
	b.exec(deleteHost, h.Workspace, h.User, h.Host)
	return db.send(ctx, &b)
}
