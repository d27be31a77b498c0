package sqlite

import (
	"context"

	"github.com/mitten/mitten/internal/store"
)

// WriteOldChains has nothing to do, since each call prunes the only chain.
func (db *DB) WriteOldChains(context.Context, int64, func(store.Chain) error) error { return nil }

func (c *chain) DeleteThrough(seq int64) error {
	_, err := c.tx.ExecContext(context.Background(), "DELETE FROM audit WHERE seq <= ?", seq)
	return err
}

func (c *chain) CallsOf(user string) (int64, error) {
	return store.First(collect(context.Background(), c.tx, column[int64], "SELECT coalesce(max(calls), 0) FROM audit_users WHERE user = ?", user))
}

func (c *chain) DropCalls(user string, most, spare int64) (calls, entries int64, err error) {
	oldest, err := collect(context.Background(), c.tx, column[int64], `SELECT seq FROM audit INDEXED BY audit_by_user
		WHERE kind = 'call' AND user = ? AND seq <> ? ORDER BY time LIMIT ?`, user, spare, most)
	if err != nil {
		return 0, 0, err
	}
	emptied, err := collect(context.Background(), c.tx, column[int64], `WITH old(seq) AS (SELECT value FROM json_each(?))
		UPDATE audit SET kind = 'gap', call = 0, time = 0, user = '', tool = '', outcome = '', body = '' WHERE seq IN (
			SELECT seq FROM old
			UNION ALL SELECT seq FROM audit INDEXED BY audit_ends WHERE kind = 'end' AND call IN old
			UNION ALL SELECT seq FROM audit INDEXED BY audit_prunes WHERE kind = 'prune' AND seq < (SELECT max(seq) FROM old)
		) RETURNING seq`, jsonList(oldest))
	if err != nil {
		return 0, 0, err
	}
	_, err = c.tx.ExecContext(context.Background(), `DELETE FROM audit WHERE seq IN (
			SELECT value FROM json_each(?1) UNION ALL SELECT value - 1 FROM json_each(?1)
		) AND kind = 'gap' AND (SELECT kind FROM audit later WHERE later.seq > audit.seq ORDER BY later.seq LIMIT 1) = 'gap'`, jsonList(emptied))
	return int64(len(oldest)), int64(len(emptied)), err
}
