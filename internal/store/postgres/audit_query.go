package postgres

import (
	"context"
	"fmt"

	"github.com/mitten/mitten/internal/store"
)

const callColumns = `SELECT c.chain, c.seq, c.time, c.username, c.tool, coalesce(e.outcome, c.outcome), c.body, coalesce(e.body, '')`

func (db *DB) Calls(ctx context.Context, f store.CallFilter, limit int, visit func(store.Call) error) error {
	if limit == 0 {
		return db.walkCalls(ctx, f, false, pageSize, func(c store.Call) (bool, error) { return true, visit(c) })
	}
	var newest []store.Call
	err := db.walkCalls(ctx, f, true, min(limit, pageSize), func(c store.Call) (bool, error) {
		newest = append(newest, c)
		return len(newest) < limit, nil
	})
	for i := len(newest) - 1; i >= 0 && err == nil; i-- {
		err = visit(newest[i])
	}
	return err
}

// walkCalls passes visit the calls that f picks, until it wants no more. What no index
// can pick is left out here and not in SQL, so that no statement searches the whole trail.
func (db *DB) walkCalls(ctx context.Context, f store.CallFilter, backwards bool, size int, visit func(store.Call) (more bool, err error)) error {
	last := store.Call{Time: f.Since}
	if backwards {
		last.Time = f.Until
	}
	for ; ctx.Err() == nil; size = pageSize {
		var b batch
		var page []store.Call
		// The best index depends on how common the user and the tools are.
		b.exec(`SELECT set_config('plan_cache_mode', 'force_custom_plan', true), set_config('jit', 'off', true)`)
		statement, args := callsAfter(f, last, backwards, size)
		collect(&b, &page, scanCall, statement, args...)
		if err := db.send(ctx, &b); err != nil {
			return err
		}
		for _, last = range page {
			if f.Open && last.Outcome != "" || f.Outcome == "ok" && last.Outcome != "ok" || f.Keep != nil && !f.Keep(last) {
				continue
			}
			if more, err := visit(last); err != nil || !more {
				return err
			}
		}
		if len(page) < size {
			return nil
		}
	}
	return ctx.Err()
}

// callsAfter returns the query for the page that follows last, in the order of time, chain and seq.
func callsAfter(f store.CallFilter, last store.Call, backwards bool, size int) (statement string, args []any) {
	arg := func(value any) string {
		args = append(args, value)
		return fmt.Sprintf("$%d", len(args))
	}
	asOf := "(" + arg([]int64(f.AsOf)) + "::bigint[])[c.chain]"
	end := ` LEFT JOIN LATERAL (SELECT outcome, body FROM audit WHERE kind = 'end' AND chain = c.chain AND call = c.seq AND seq <= ` + asOf + ` LIMIT 1) e ON true`
	from, key := ` FROM audit c`+end+` WHERE true`, []any{"c.time", "c.chain", "c.seq"}
	if !f.Open && f.Outcome != "" && f.Outcome != "ok" {
		// A failure may be rare, so start from the entries that have it.
		from = ` FROM audit o JOIN audit c ON c.chain = o.chain AND c.seq = o.call` + end +
			` WHERE o.outcome = ` + arg(f.Outcome) + ` AND o.outcome <> '' AND o.outcome <> 'ok' AND o.seq <= ` + asOf
		key = []any{"o.time", "o.chain", "o.call"}
	}
	from += ` AND c.kind = 'call' AND c.seq <= ` + asOf
	if f.User != "" {
		from += ` AND c.username = ` + arg(f.User)
	}
	if len(f.Tools) == 1 {
		// Only with an equality is the index in order of time.
		from += ` AND c.tool = ` + arg(f.Tools[0])
	} else if f.Tools != nil {
		from += ` AND c.tool = ANY (` + arg(f.Tools) + `)`
	}
	order, bound := ` AND (%[1]s, %[2]s, %[3]s) > (%[4]s, %[5]s, %[6]s) AND %[1]s < %[7]s ORDER BY %[1]s, %[2]s, %[3]s`, f.Until
	if backwards {
		order, bound = ` AND (%[1]s, %[2]s, %[3]s) < (%[4]s, %[5]s, %[6]s) AND %[1]s >= %[7]s ORDER BY %[1]s DESC, %[2]s DESC, %[3]s DESC`, f.Since
	}
	statement = callColumns + from + fmt.Sprintf(order, append(key, arg(last.Time), arg(last.Chain), arg(last.Seq), arg(bound))...) + ` LIMIT ` + arg(size)
	return statement, args
}

func (db *DB) CallsSettled(ctx context.Context, chain int, after, through int64, begun bool) ([]store.Call, error) {
	return query(ctx, db, scanCall, callColumns+` FROM audit o
		CROSS JOIN LATERAL (SELECT * FROM audit WHERE chain = o.chain AND seq = o.call AND kind = 'call' LIMIT 1) c
		LEFT JOIN LATERAL (SELECT o.outcome, o.body WHERE o.kind = 'end') e ON true
		WHERE o.chain = $1 AND o.seq > $2 AND o.seq <= $3 AND (o.outcome = '') = $4 ORDER BY o.seq`, chain, after, through, begun)
}

func scanCall(r row) (c store.Call, err error) {
	err = r.Scan(&c.Chain, &c.Seq, &c.Time, &c.User, &c.Tool, &c.Outcome, &c.Body, &c.EndBody)
	return c, err
}

// LastEntries looks at the entries themselves, so that a call is listed even if its chain has lost its head.
func (db *DB) LastEntries(ctx context.Context) (store.Position, error) {
	return query(ctx, db, column[int64], `SELECT coalesce((SELECT seq FROM audit WHERE chain = n ORDER BY seq DESC LIMIT 1), 0)
		FROM generate_series(1, (SELECT max(chain) FROM audit)) AS n ORDER BY n`)
}

func (db *DB) CalledTools(ctx context.Context) ([]string, error) {
	// Hopping from name to name spares a look at every call.
	return query(ctx, db, column[string], `WITH RECURSIVE names(name) AS (
		SELECT min(tool) FROM audit WHERE kind = 'call'
		UNION ALL
		SELECT (SELECT min(tool) FROM audit WHERE kind = 'call' AND tool > name) FROM names WHERE name IS NOT NULL
	) SELECT name FROM names WHERE name IS NOT NULL`)
}
