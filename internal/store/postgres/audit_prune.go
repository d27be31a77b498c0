package postgres

import (
	"context"

	"github.com/mitten/mitten/internal/store"
)

func (db *DB) WriteOldChains(ctx context.Context, before int64, f func(store.Chain) error) error {
	old, err := query(ctx, db, scanHead, selectHeads+`WHERE calls > 0 AND oldest < $1 ORDER BY chain`, before)
	for i := 0; i < len(old) && err == nil; i++ {
		_, err = db.writeLocked(ctx, old[i].name, f)
	}
	return err
}

func (c *chain) DeleteThrough(seq int64) error {
	return exec(c.ctx, c, `WITH gone AS (DELETE FROM audit WHERE chain = $1 AND seq <= $2 RETURNING kind, username)
		UPDATE audit_users u SET calls = u.calls - g.calls FROM (SELECT username, count(*) AS calls FROM gone WHERE kind = 'call' GROUP BY username) g
		WHERE u.chain = $1 AND u.username = g.username`, c.id, seq)
}

// CallsOf needs no lock, since every call to a long chain asks: if the count is stale, so is the head, and the commit is refused.
func (c *chain) CallsOf(user string) (int64, error) {
	var from querier = c.db
	if c.tx != nil {
		from = c.tx
	}
	calls, err := store.First(query(c.ctx, from, column[int64], `SELECT coalesce((SELECT calls FROM audit_users WHERE chain = $1 AND username = $2), 0)`, c.id, user))
	for _, e := range c.entries {
		if e.Kind == store.KindCall && e.User == user {
			calls++
		}
	}
	return calls, err
}

func (c *chain) DropCalls(user string, most, spare int64) (calls, entries int64, err error) {
	oldest, err := query(c.ctx, c, column[int64], `SELECT seq FROM audit
		WHERE kind = 'call' AND chain = $1 AND username = $2 AND seq <> $3 ORDER BY time, seq LIMIT $4`, c.id, user, spare, most)
	if err != nil {
		return 0, 0, err
	}
	emptied, err := query(c.ctx, c, column[int64], `UPDATE audit SET kind = 'gap', call = 0, time = 0, username = '', tool = '', outcome = '', body = ''
		WHERE chain = $1 AND seq = ANY ($2::bigint[] || ARRAY(
			SELECT seq FROM audit WHERE kind = 'end' AND chain = $1 AND call = ANY ($2)
			UNION ALL SELECT seq FROM audit WHERE kind = 'prune' AND chain = $1 AND seq < (SELECT max(seq) FROM unnest($2) AS seq)
		)) RETURNING seq`, c.id, oldest)
	if err != nil {
		return 0, 0, err
	}
	var b batch
	b.exec(`UPDATE audit_users SET calls = calls - $3 WHERE chain = $1 AND username = $2`, c.id, user, len(oldest))
	b.exec(`DELETE FROM audit WHERE chain = $1 AND seq = ANY ($2::bigint[] || ARRAY(SELECT seq - 1 FROM unnest($2) AS seq))
		AND kind = 'gap' AND (SELECT kind FROM audit later WHERE later.chain = $1 AND later.seq > audit.seq ORDER BY later.seq LIMIT 1) = 'gap'`, c.id, emptied)
	return int64(len(oldest)), int64(len(emptied)), c.send(c.ctx, &b)
}
