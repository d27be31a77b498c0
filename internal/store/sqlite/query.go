package sqlite

import (
	"context"
	"database/sql"
	"encoding/json"
)

// exec runs statements in a transaction of their own.
func (db *DB) exec(ctx context.Context, statements string, args ...any) error {
	return db.write(ctx, func(tx *sql.Tx) error {
		_, err := tx.Exec(statements, args...)
		return err
	})
}

// query returns every row of a statement.
func query[T any](ctx context.Context, db *DB, scan func(*sql.Rows) (T, error), statement string, args ...any) ([]T, error) {
	// These reads are short, and watching a context costs a goroutine.
	list, err := collect(context.WithoutCancel(ctx), db.sql, scan, statement, args...)
	return list, db.failure("read", err)
}

// A querier is the database, a connection or a transaction.
type querier interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}

// collect is query within a transaction, which words the error itself.
func collect[T any](ctx context.Context, from querier, scan func(*sql.Rows) (T, error), statement string, args ...any) ([]T, error) {
	rows, err := from.QueryContext(ctx, statement, args...)
	if err != nil {
		return nil, err
	}
	return scanAll(rows, scan)
}

func scanAll[T any](rows *sql.Rows, scan func(*sql.Rows) (T, error)) ([]T, error) {
	defer rows.Close()
	list := []T{}
	for rows.Next() {
		item, err := scan(rows)
		if err != nil {
			return nil, err
		}
		list = append(list, item)
	}
	return list, rows.Err()
}

// column scans a row that has only one.
func column[T any](rows *sql.Rows) (value T, err error) {
	err = rows.Scan(&value)
	return value, err
}

func jsonList[T int64 | string](list []T) string {
	text, _ := json.Marshal(list) // Numbers and strings always encode.
	return string(text)
}
