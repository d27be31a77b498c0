package postgres

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/mitten/mitten/internal/store"
)

// files is a JSON object of base64 strings. No two saves have the same version.
const sharedSchema = `
CREATE TABLE created_tools (
	username text COLLATE "C" NOT NULL,
	name     text COLLATE "C" NOT NULL,
	files    bytea NOT NULL,
	version  bigint GENERATED ALWAYS AS IDENTITY,
	PRIMARY KEY (username, name)
);
CREATE TABLE documents (
	kind    text COLLATE "C" NOT NULL,
	name    text COLLATE "C" NOT NULL,
	content bytea NOT NULL,
	PRIMARY KEY (kind, name)
);
`

// Shared returns db itself.
func (db *DB) Shared() store.Shared { return db }

// ToolsVersion lists every version, since saves need not commit in the order of their numbers.
func (db *DB) ToolsVersion(ctx context.Context, user string) (string, error) {
	return store.First(query(ctx, db, column[string], `SELECT coalesce(string_agg(version::text, ' ' ORDER BY version), '') FROM created_tools WHERE username = $1`, user))
}

func (db *DB) CreatedTools(ctx context.Context, user string) ([]store.Tool, error) {
	scan := func(r row) (t store.Tool, err error) {
		var files []byte
		if err = r.Scan(&t.Name, &files); err == nil {
			err = json.Unmarshal(files, &t.Files)
		}
		return t, err
	}
	return query(ctx, db, scan, `SELECT name, files FROM created_tools WHERE username = $1 ORDER BY name`, user)
}

func (db *DB) SaveTool(ctx context.Context, user string, t store.Tool) error {
	files, err := json.Marshal(t.Files)
	if err != nil {
		return err
	}
	return exec(ctx, db, `INSERT INTO created_tools VALUES ($1, $2, $3)
		ON CONFLICT (username, name) DO UPDATE SET files = excluded.files, version = DEFAULT`, user, t.Name, files)
}

func (db *DB) RemoveTool(ctx context.Context, user, name string) error {
	_, err := store.First(query(ctx, db, column[string], `DELETE FROM created_tools WHERE username = $1 AND name = $2 RETURNING name`, user, name))
	return err
}

func (db *DB) LocateDocument(d store.Document) string {
	return fmt.Sprintf("the row (%s, %s) of the table documents in cluster.database", d.Kind, d.Name)
}

func (db *DB) ReadDocument(ctx context.Context, d store.Document) ([]byte, error) {
	return readDocument(ctx, db, d)
}

func readDocument(ctx context.Context, from querier, d store.Document) ([]byte, error) {
	content, err := store.First(query(ctx, from, column[[]byte], `SELECT content FROM documents WHERE kind = $1 AND name = $2`, d.Kind, d.Name))
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	return content, err
}

// loginTimeout is how long a login may stay locked, or be waited for. Its refresh is a request to another server.
const loginTimeout = time.Minute

func (db *DB) UpdateDocument(ctx context.Context, d store.Document, change func([]byte) ([]byte, error)) error {
	// This process's updates wait here, where they hold no connection.
	turn, _ := db.updating.LoadOrStore(d, make(chan struct{}, 1))
	select {
	case turn.(chan struct{}) <- struct{}{}:
		defer func() { <-turn.(chan struct{}) }()
	case <-ctx.Done():
		return ctx.Err()
	}
	return db.write(ctx, func(tx *tx) error {
		var b batch
		if d.Kind == store.Logins {
			if err := tx.allow(ctx, loginTimeout); err != nil {
				return err
			}
			b.exec(`SELECT set_config('idle_in_transaction_session_timeout', current_setting('statement_timeout'), true)`)
		}
		b.lock("document", d.Kind, d.Name)
		if err := tx.send(ctx, &b); err != nil {
			return err
		}
		old, err := readDocument(ctx, tx, d)
		if err != nil {
			return err
		}
		switch next, err := change(old); {
		case err != nil:
			return err
		case next == nil:
			return exec(ctx, tx, `DELETE FROM documents WHERE kind = $1 AND name = $2`, d.Kind, d.Name)
		case old == nil || !bytes.Equal(next, old):
			return exec(ctx, tx, `INSERT INTO documents VALUES ($1, $2, $3) ON CONFLICT (kind, name) DO UPDATE SET content = excluded.content`, d.Kind, d.Name, next)
		}
		return nil
	})
}
