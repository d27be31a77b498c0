package postgres

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/store"
)

// With SELECT refuse('reason') WHERE ..., a batch undoes itself without a second round trip.
const refuseSchema = `
CREATE FUNCTION refuse(reason text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN RAISE EXCEPTION USING ERRCODE = 'MT001', MESSAGE = reason; END $$;
`

// refusals has the error for each reason.
var refusals = map[string]error{
	"name taken":           store.ErrNameTaken,
	"too many sessions":    store.ErrTooManySessions,
	"too many pending":     store.ErrTooManyPending,
	"too many checkpoints": ErrTooManyCheckpoints,
	"object gone":          ErrObjectGone,
	"not pending":          store.ErrNotPending,
	"too many hosts":       store.ErrTooManyHosts,
	"head moved":           errNeedsLock,
	"fenced":               store.ErrFenced,
	"token taken":          errTokenTaken,
}

var errDeadlock = fmt.Errorf("%w: two transactions waited for each other", store.ErrUnavailable)

// outages start the codes of errors that are no fault of the statement: a lost connection,
// a standby, a lack of disk or memory, a lock or statement that timed out, a shutdown, an I/O error.
var outages = []string{"08", "25006", "53", "55P03", "57", "58"}

// failure words an error that came of using the connection.
func (tx *tx) failure(err error) error {
	if err == nil {
		return nil
	}
	code, message := "", ""
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		code, message = e.Code, e.Message
	}
	switch {
	case code == "MT001" && refusals[message] != nil:
		return refusals[message]
	case code == "40P01":
		return errDeadlock
	case tx.conn.IsClosed(), code == "25006":
		// The other connections lead to the same server, which is gone or no longer the primary.
		tx.db.pool.Reset()
		return tx.db.unavailable(err)
	case slices.ContainsFunc(outages, func(prefix string) bool { return strings.HasPrefix(code, prefix) }):
		return tx.db.unavailable(err)
	}
	return fmt.Errorf("the database failed: %w", err)
}

// unavailable keeps only the text of err, so that its timeout cannot pass for the caller's own.
func (db *DB) unavailable(err error) error {
	cause := err.Error()
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		cause = e.Message
	} else if e, ok := errors.AsType[*net.OpError](err); ok && !e.Timeout() {
		cause = e.Err.Error()
	} else if ok || pgconn.Timeout(err) || errors.Is(err, context.DeadlineExceeded) {
		cause = fmt.Sprintf("it did not answer within %v", db.timeout)
	}
	return hint.With(fmt.Errorf("%w: %s", store.ErrUnavailable, display.Line(cause, 300)),
		"try again shortly; if it lasts, the operator should check PostgreSQL and cluster.database")
}

// mayBeStale picks the connections to try out before use. A server that stops says so, or hangs
// up, and either makes an idle socket readable. One that has vanished shows only in a ping.
func mayBeStale(_ context.Context, idle pgxpool.ShouldPingParams) bool {
	conn := idle.Conn.PgConn().Conn()
	if encrypted, ok := conn.(*tls.Conn); ok {
		conn = encrypted.NetConn()
	}
	socket, ok := conn.(syscall.Conn)
	if !ok || idle.IdleDuration > time.Second {
		return true
	}
	quiet := false
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // it fails on a closed socket, which is not quiet
			ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			quiet = ready == 0 && err == nil
		})
	}
	return !quiet
}
