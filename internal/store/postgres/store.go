// Package postgres is the [store.Store] that the replicas of a cluster share. It holds all their SQL.
package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/store"
)

const (
	defaultTimeout     = 10 * time.Second
	defaultConnections = 16
)

// Options say which database to open, and as whom.
type Options struct {
	URL string
	// Folder is this process's state folder.
	Folder string
	// Replica names the audit chain to write. Commands that are no replica leave it empty, and share one.
	Replica string
	// Timeout bounds the wait for a connection, and for each answer. It defaults to the URL's statement_timeout, or 10 s.
	Timeout time.Duration
	// Lazy is for a database that this process has open already. It leaves the tables unchecked, and connects at the first use.
	Lazy bool
}

// DB is an open database. It is safe for concurrent use.
type DB struct {
	pool    *pgxpool.Pool
	folder  string
	timeout time.Duration

	chainName   string
	auditWriter auditWriter
	backlog     backlog
	// attempts holds an *attempt for each requestKey.
	attempts sync.Map
	// holder is nil in a process that is no replica.
	holder atomic.Pointer[holder]
	// updating holds a channel with one place for each store.Document.
	updating sync.Map
}

var _ store.Store = (*DB)(nil)

// Open connects to the database, and creates its tables or brings them up to date.
func Open(ctx context.Context, o Options) (*DB, error) {
	config, err := parseURL(o.URL)
	if err != nil {
		return nil, err
	}
	settings := config.ConnConfig.RuntimeParams
	milliseconds, err := strconv.ParseUint(cmp.Or(settings["statement_timeout"], "0"), 10, 31)
	if err != nil {
		return nil, hint.With(errors.New("cluster.database: statement_timeout is not a number"), "give it in milliseconds")
	}
	db := &DB{folder: o.Folder, timeout: cmp.Or(o.Timeout, time.Duration(milliseconds)*time.Millisecond, defaultTimeout)}
	db.chainName = "commands"
	if o.Replica != "" {
		db.chainName = "replica " + o.Replica
	}
	settings["statement_timeout"] = strconv.FormatInt(db.timeout.Milliseconds(), 10)
	// A replica that is paused must not keep its locks.
	settings["idle_in_transaction_session_timeout"] = settings["statement_timeout"]
	// A statement that follows a lock has to see what the lock's last holder wrote.
	settings["default_transaction_isolation"] = "read committed"
	settings["client_encoding"] = "UTF8"
	settings["application_name"] = cmp.Or(settings["application_name"], strings.TrimSpace("mitten "+o.Replica))
	if !strings.Contains(o.URL, "pool_max_conns=") {
		config.MaxConns = defaultConnections
	}
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, db.timeout)
	config.ShouldPing, config.PingTimeout = mayBeStale, db.timeout/4
	if db.pool, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config); err != nil {
		return nil, fmt.Errorf("cluster.database: %w", err)
	} else if o.Lazy {
		return db, nil
	}
	if err := db.migrate(ctx, migrations); err != nil {
		db.closePool()
		return nil, err
	}
	return db, nil
}

// parseURL quotes no part of the URL in its errors, since any could be the password.
func parseURL(url string) (*pgxpool.Config, error) {
	scheme, rest, _ := strings.Cut(url, "://")
	// With such a character in it, a password would be taken for a host or a database, which errors name.
	ambiguous := strings.ContainsAny(rest[:max(strings.LastIndex(rest, "@"), 0)], "@/?#")
	if (scheme == "postgres" || scheme == "postgresql") && !ambiguous {
		if config, err := pgxpool.ParseConfig(url); err == nil {
			return config, nil
		}
	}
	return nil, hint.With(errors.New("cluster.database is not a PostgreSQL URL that can be used"),
		"write postgres://USER:PASSWORD@HOST:PORT/DATABASE, percent-encode any of @ / ? # %% in a value, and check its parameters and the files that they name")
}

// Folder returns [Options.Folder].
func (db *DB) Folder() string { return db.folder }

// Close gives the writes that wait for the database a last try, and disconnects.
func (db *DB) Close() error {
	defer db.closePool()
	return db.backlog.close()
}

// closePool does not wait long for a database that hangs.
func (db *DB) closePool() {
	closed := make(chan struct{})
	go func() {
		db.pool.Close()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(time.Second):
	}
}
