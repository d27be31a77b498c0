package sqlite

import (
	"context"
	"database/sql"

	"github.com/mitten/mitten/internal/store"
)

// exec runs one statement in a transaction of its own, and returns how many rows it changed.
func (db *DB) exec(ctx context.Context, statement string, args ...any) (changed int64, err error) {
	stmt, err := db.prepared(ctx, statement)
	if err != nil {
		return 0, err
	}
	err = db.write(ctx, func(tx *sql.Tx) error {
		result, err := tx.Stmt(stmt).Exec(args...)
		if err == nil {
			changed, err = result.RowsAffected()
		}
		return err
	})
	return changed, err
}

// query returns every row of a statement.
func query[T any](ctx context.Context, db *DB, scan func(*sql.Rows) (T, error), statement string, args ...any) ([]T, error) {
	stmt, err := db.prepared(ctx, statement)
	if err != nil {
		return nil, err
	}
	// These reads are short, and watching a context costs a goroutine.
	rows, err := stmt.Query(args...)
	if err != nil {
		return nil, db.failure("read", err)
	}
	defer rows.Close()
	list := []T{}
	for rows.Next() {
		item, err := scan(rows)
		if err != nil {
			return nil, db.failure("read", err)
		}
		list = append(list, item)
	}
	return list, db.failure("read", rows.Err())
}

func first[T any](list []T, err error) (item T, _ error) {
	if err != nil {
		return item, err
	}
	if len(list) == 0 {
		return item, store.ErrNotFound
	}
	return list[0], nil
}
