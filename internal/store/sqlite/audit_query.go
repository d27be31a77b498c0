package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"math"

	"github.com/mitten/mitten/internal/store"
)

// pageSize bounds a read. A long one, as when the output goes to a pager,
// would keep the write-ahead log from being reused.
const pageSize = 512

const callColumns = `SELECT c.seq, c.time, c.user, c.tool, coalesce(e.outcome, c.outcome), c.body, coalesce(e.body, '')`

func (db *DB) Calls(ctx context.Context, f store.CallFilter, limit int, visit func(store.Call) error) error {
	byTool, err := db.startsFromTools(ctx, f)
	if err != nil {
		return err
	}
	from, position, args := clauses(f, byTool)
	since, after := f.Since, int64(math.MinInt64)
	// The test of time alone is what lets SQLite seek in an index.
	from += " AND " + position[0] + " >= :since AND " + position[0] + " < :until AND (" + position[0] + " > :since OR " + position[1] + " > :after)"
	bounds := func() []any {
		return append(args, sql.Named("since", since), sql.Named("after", after), sql.Named("until", f.Until))
	}
	if limit > 0 && f.Keep != nil {
		kept, err := db.newestKept(ctx, from, position, args, f, limit)
		for i := len(kept) - 1; i >= 0 && err == nil; i-- {
			err = visit(kept[i])
		}
		return err
	} else if limit > 0 {
		// Start just after the newest call that the limit leaves out, if there is one.
		query := "SELECT c.time, c.seq" + from + " ORDER BY " + position[0] + " DESC, " + position[1] + " DESC LIMIT 1 OFFSET :skip"
		err := db.sql.QueryRowContext(ctx, query, append(bounds(), sql.Named("skip", limit))...).Scan(&since, &after)
		if err != nil && !errors.Is(err, sql.ErrNoRows) {
			return db.failure("read", err)
		}
	}
	query := callColumns + from + " ORDER BY " + position[0] + ", " + position[1] + " LIMIT :page"
	for {
		page, err := db.calls(ctx, query, append(bounds(), sql.Named("page", pageSize))...)
		if err != nil {
			return err
		}
		for _, c := range page {
			since, after = c.Time, c.Seq
			if f.Keep != nil && !f.Keep(c) {
				continue
			}
			if err := visit(c); err != nil {
				return err
			}
		}
		if len(page) < pageSize {
			return nil
		}
	}
}

// newestKept walks back through the calls of a query until f.Keep has picked limit of them.
func (db *DB) newestKept(ctx context.Context, from string, position [2]string, args []any, f store.CallFilter, limit int) (kept []store.Call, err error) {
	// Each page lowers :until, since SQLite seeks by one upper bound alone.
	query := callColumns + from + " AND (" + position[0] + " < :until - 1 OR " + position[1] + " < :before)" +
		" ORDER BY " + position[0] + " DESC, " + position[1] + " DESC LIMIT :page"
	args = append(args, sql.Named("since", f.Since), sql.Named("after", int64(math.MinInt64)), sql.Named("page", pageSize))
	for until, before := f.Until, int64(math.MaxInt64); ; {
		page, err := db.calls(ctx, query, append(args, sql.Named("until", until), sql.Named("before", before))...)
		for _, c := range page {
			if f.Keep(c) {
				if kept = append(kept, c); len(kept) == limit {
					return kept, nil
				}
			}
		}
		if err != nil || len(page) < pageSize {
			return kept, err
		}
		until, before = page[pageSize-1].Time+1, page[pageSize-1].Seq
	}
}

// startsFromTools says whether the index of tools serves f best. SQLite cannot
// tell: that index finds rare tools at once, but the calls of several common
// ones would all need sorting, where a walk through time meets them soon enough.
func (db *DB) startsFromTools(ctx context.Context, f store.CallFilter) (bool, error) {
	if f.Tools == nil || len(f.Tools) == 1 && f.User == "" {
		return f.Tools != nil, nil
	}
	const common = 10_000
	var rare bool
	err := db.sql.QueryRowContext(ctx, `SELECT count(*) < ?1 FROM (SELECT 1 FROM audit INDEXED BY audit_by_tool
		WHERE kind = 'call' AND tool IN (SELECT value FROM json_each(?2)) AND time >= ?3 AND time < ?4 LIMIT ?1)`,
		common, jsonList(f.Tools), f.Since, f.Until).Scan(&rare)
	return rare, db.failure("read", err)
}

// clauses returns the FROM and WHERE of a query, and the two columns by which
// the index that serves it is sorted.
func clauses(f store.CallFilter, byTool bool) (from string, position [2]string, args []any) {
	const end = ` LEFT JOIN audit e ON e.kind = 'end' AND e.call = c.seq AND e.seq <= :asof WHERE c.kind = 'call' AND c.seq <= :asof`
	index := "audit_by_time"
	if byTool {
		index = "audit_by_tool"
	} else if f.User != "" {
		index = "audit_by_user"
	}
	from, position = " FROM audit c INDEXED BY "+index+end, [2]string{"c.time", "c.seq"}
	switch {
	case f.Open:
		from += " AND e.seq IS NULL AND c.outcome = ''"
	case f.Outcome == "ok":
		from += " AND coalesce(e.outcome, c.outcome) = 'ok'"
	case f.Outcome != "":
		// A failure may be rare, so start from the entries that have it.
		from = " FROM audit o CROSS JOIN audit c ON c.seq = o.call" + end + " AND o.outcome = :outcome AND o.outcome <> '' AND o.outcome <> 'ok' AND o.seq <= :asof"
		position = [2]string{"o.time", "o.call"}
	}
	if f.User != "" {
		from += " AND c.user = :user"
	}
	tools := jsonList(f.Tools)
	if len(f.Tools) == 1 {
		// Only with an equality does SQLite know that the index is in order of time.
		from, tools = from+" AND c.tool = :tools", f.Tools[0]
	} else if f.Tools != nil {
		from += " AND c.tool IN (SELECT value FROM json_each(:tools))"
	}
	return from, position, []any{
		sql.Named("asof", f.AsOf[0]), sql.Named("outcome", f.Outcome), sql.Named("user", f.User), sql.Named("tools", tools),
	}
}

func (db *DB) CallsSettled(ctx context.Context, _ int, after, through int64, begun bool) ([]store.Call, error) {
	return db.calls(ctx, callColumns+` FROM audit o CROSS JOIN audit c ON c.seq = o.call
		LEFT JOIN audit e ON e.seq = o.seq AND e.kind = 'end'
		WHERE o.seq > ? AND o.seq <= ? AND (o.outcome = '') = ? ORDER BY o.seq`, after, through, begun)
}

func (db *DB) calls(ctx context.Context, query string, args ...any) ([]store.Call, error) {
	calls, err := collect(ctx, db.sql, scanCall, query, args...)
	return calls, db.failure("read", err)
}

func scanCall(rows *sql.Rows) (c store.Call, err error) {
	c.Chain = 1
	err = rows.Scan(&c.Seq, &c.Time, &c.User, &c.Tool, &c.Outcome, &c.Body, &c.EndBody)
	return c, err
}

func (db *DB) LastEntries(ctx context.Context) (store.Position, error) {
	db.awaitBehind(ctx)
	var seq int64
	err := db.sql.QueryRowContext(ctx, "SELECT coalesce(max(seq), 0) FROM audit").Scan(&seq)
	return store.Position{seq}, db.failure("read", err)
}

func (db *DB) CalledTools(ctx context.Context) (names []string, err error) {
	// Hopping from name to name spares a look at every call.
	return query(ctx, db, column[string], `WITH RECURSIVE names(name) AS (
		SELECT min(tool) FROM audit WHERE kind = 'call'
		UNION ALL
		SELECT (SELECT min(tool) FROM audit WHERE kind = 'call' AND tool > name) FROM names WHERE name IS NOT NULL
	) SELECT name FROM names WHERE name IS NOT NULL`)
}
