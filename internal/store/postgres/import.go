package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/store"
)

// audit_imports has the head at which each chain was copied, since pruning moves the chain's own.
const importSchema = `
CREATE TABLE audit_imports (name text PRIMARY KEY, seq bigint NOT NULL, hash text NOT NULL);
`

// maxImportBatch bounds the bytes that an import holds in memory.
const maxImportBatch = 4 << 20

// Imported counts the rows of a source, all of which are now in the database.
type Imported struct {
	Tokens, Approvals, Grants, Hosts, Requests, AuditEntries int
	// Chain names the audit chain, if the source has any entry.
	Chain string
}

var errTokenTaken = hint.With(errors.New("a token has the same id as another token of the cluster"), "compare what mitten token list prints for each")

// Import copies a single server's rows, all or none, but for its sessions and the documents of their tools. Rows that
// are here already stay as they are, so it can be run again.
func (db *DB) Import(ctx context.Context, from store.Source) (Imported, error) {
	m := &importer{from: from}
	err := from.ReadChains(ctx, func(source store.Chain) (err error) {
		if m.Chain, err = db.importedChain(ctx, source); err != nil {
			return err
		}
		return db.write(ctx, func(tx *tx) error {
			m.tx = tx
			if err := tx.allow(ctx, migrationTimeout); err != nil {
				return err
			}
			// Reading a long source leaves the transaction idle.
			if err := exec(ctx, tx, `SELECT set_config('idle_in_transaction_session_timeout', current_setting('statement_timeout'), true)`); err != nil {
				return err
			}
			// The trail is the longest and the approvals are in use, so this order holds up running replicas least.
			if err := m.copyChain(ctx, source); err != nil {
				return err
			}
			for _, step := range []func(context.Context) error{m.copyRequests, m.copyTokens, m.copyHosts, m.copyApprovals, m.copyGrants} {
				if err := step(ctx); err != nil {
					return err
				}
			}
			return tx.send(ctx, &m.batch)
		})
	})
	if err != nil {
		return Imported{}, err
	}
	return m.Imported, nil
}

// importedChain returns the name of the chain that an earlier import of source made, or starts one.
func (db *DB) importedChain(ctx context.Context, source store.Chain) (string, error) {
	head := *source.Head()
	if head.Seq == 0 {
		return "", nil
	}
	earlier, err := query(ctx, db, func(r row) (c chainRow, err error) {
		err = r.Scan(&c.name, &c.head.Seq, &c.head.Hash)
		return c, err
	}, `SELECT name, seq, hash FROM audit_imports ORDER BY seq DESC`)
	if err != nil {
		return "", err
	}
	for _, c := range earlier {
		if held, err := source.Holds(c.head.Seq, c.head.Hash); held || err != nil {
			return c.name, err
		}
	}
	// Starting it apart from the copying lets replicas start theirs meanwhile.
	name := fmt.Sprintf("state.db %.16s", head.Hash)
	_, err = db.writeLocked(ctx, name, func(store.Chain) error { return nil })
	return name, err
}

type importer struct {
	Imported
	from  store.Source
	tx    *tx
	batch batch
	size  int
}

// add sends the batch when it is full. size is that of the statement's large arguments.
func (m *importer) add(ctx context.Context, size int, statement string, args ...any) error {
	m.batch.exec(statement, args...)
	if m.size += size + maxImportBatch/pageSize; m.size < maxImportBatch {
		return nil
	}
	full := m.batch
	m.batch, m.size = batch{}, 0
	return m.tx.send(ctx, &full)
}

// copyChain replaces an earlier copy whole, since the source may have pruned as well as grown.
func (m *importer) copyChain(ctx context.Context, source store.Chain) error {
	if m.Chain == "" {
		return nil
	}
	before, err := lockChain(ctx, m.tx, m.Chain)
	if err != nil {
		return err
	}
	c := &chain{chainRow: before, db: m.tx.db, ctx: ctx, tx: m.tx}
	c.head = *source.Head()
	moved, err := query(ctx, m.tx, column[string], `INSERT INTO audit_imports AS i VALUES ($1, $2, $3)
		ON CONFLICT (name) DO UPDATE SET seq = $2, hash = $3 WHERE i.seq < $2 RETURNING name`, m.Chain, c.head.Seq, c.head.Hash)
	if err != nil {
		return err
	} else if len(moved) == 0 {
		return source.Walk(func(store.Entry) bool { m.AuditEntries++; return true })
	}
	if err := c.DeleteThrough(before.head.Seq); err != nil {
		return err
	}
	unread := source.Walk(func(e store.Entry) bool {
		m.AuditEntries++
		if c.entries = append(c.entries, e); len(c.entries) == pageSize {
			err = c.send(ctx, new(batch))
		}
		return err == nil
	})
	if err := errors.Join(err, unread); err != nil {
		return err
	}
	return m.tx.send(ctx, c.commit(before.head))
}

func (m *importer) copyRequests(ctx context.Context) error {
	return m.from.EachRequest(ctx, func(r store.Request, seq int64) error {
		m.Requests++
		return m.add(ctx, len(r.Reply), `INSERT INTO requests (session, seq, id, hash, reply)
			VALUES ($1, $2, $3, $4, CASE WHEN $5 THEN coalesce($6::bytea, '') END) ON CONFLICT DO NOTHING`, r.Session, seq, r.ID, r.Hash, r.Ended, r.Reply)
	})
}

// copyTokens leaves revoked a token that either side has revoked.
func (m *importer) copyTokens(ctx context.Context) error {
	tokens, err := m.from.Tokens(ctx)
	for i := 0; i < len(tokens) && err == nil; i++ {
		t := tokens[i]
		err = m.add(ctx, 0, `INSERT INTO tokens AS t (id, hash, username, role, created, expires, revoked) VALUES ($1, $2, $3, $4, $5, $6, $7)
			ON CONFLICT (id) DO UPDATE SET revoked = CASE WHEN t.hash = $2 THEN t.revoked OR $7 ELSE refuse('token taken') END,
				ended = CASE WHEN $7 AND NOT t.revoked THEN now() ELSE t.ended END`,
			t.ID, t.Hash, t.User, t.Role, t.Created.UnixMilli(), store.ExpiryColumn(t.Expires), t.Revoked)
	}
	m.Tokens = len(tokens)
	return err
}

func (m *importer) copyHosts(ctx context.Context) error {
	hosts, err := m.from.RememberedHosts(ctx, "", "")
	m.batch.lock("hosts")
	for i := 0; i < len(hosts) && err == nil; i++ {
		h := hosts[i]
		err = m.add(ctx, 0, `INSERT INTO hosts SELECT $1, $2, $3, $4, $5 WHERE NOT EXISTS (SELECT FROM hosts WHERE workspace = $1 AND username = $2 AND host = $3)`,
			h.Workspace, h.User, h.Host, h.By, h.Given.UnixMilli())
	}
	m.Hosts = len(hosts)
	return err
}

func (m *importer) copyApprovals(ctx context.Context) error {
	return m.from.EachApproval(ctx, func(a store.Approval, lifetime time.Duration) error {
		m.Approvals++
		if a.Awaited && a.Ended == "" {
			a.Ended = store.Withdrawn // its call does not come along
		}
		keys, scopes := scopeColumns(a.Scopes)
		return m.add(ctx, len(a.Content), `INSERT INTO approvals (`+approvalColumns+`, content, keys, scopes, lifetime)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15) ON CONFLICT DO NOTHING`,
			a.ID, a.Binding, a.Call, a.User, a.Session, a.Request, a.Answer, a.Awaited, a.Implied, a.Ended, a.Expires.UnixMilli(), a.Content, keys, scopes, lifetime.Milliseconds())
	})
}

func (m *importer) copyGrants(ctx context.Context) error {
	return m.from.EachGrant(ctx, func(session string, g store.Grant, given time.Time) error {
		m.Grants++
		return m.add(ctx, 0, `INSERT INTO grants VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING`, session, g.Key, g.Scope, g.Answer, given.UnixMilli(), g.Run)
	})
}
