package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/server/api"
)

// work is what PostgreSQL has done so far, by its own counters and the kernel's.
type work struct{ statements, commits, pages, wal, cpu, kept float64 }

const workHeading = "| Statements | Commits that write | Pages touched | WAL, bytes | CPU, ms | Growth, bytes |\n|---|---|---|---|---|---|---|\n"

// meter reads those counters as the superuser, and leaves its own queries out.
type meter struct {
	*testing.B
	postgres *clustertest.Postgres
	url      string
}

const byReplicas = `FROM pg_stat_statements WHERE userid = 'mitten'::regrole`

func (m meter) read() (w work) {
	row := m.query(`SELECT coalesce(sum(calls) FILTER (WHERE toplevel), 0), pg_snapshot_xmax(pg_current_snapshot()),
		coalesce(sum(shared_blks_hit + shared_blks_read) FILTER (WHERE toplevel), 0), pg_current_wal_insert_lsn() - '0/0',
		(SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables) ` + byReplicas)
	if _, err := fmt.Sscanf(row, "%g|%g|%g|%g|%g", &w.statements, &w.commits, &w.pages, &w.wal, &w.kept); err != nil {
		m.Fatal(row, err)
	}
	return w
}

func (m meter) query(sql string) string { return clustertest.Query(m, m.url, sql) }

// cpu gives the milliseconds of each of the server's processes.
func (m meter) cpu() map[string]float64 {
	children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", m.postgres.PID()))
	if err != nil {
		m.Fatal(err)
	}
	times := map[string]float64{}
	for pid := range strings.FieldsSeq(string(children)) {
		if nanoseconds, err := strconv.ParseFloat(firstWord("/proc/"+pid+"/schedstat"), 64); err == nil { // else it has ended
			times[pid] = nanoseconds / 1e6
		}
	}
	return times
}

// during returns the work of a job, and the seconds that it took. The replicas' connections outlast it.
func (m meter) during(job func()) (work, float64) {
	before, began := m.read(), time.Now()
	cpuBefore := m.cpu()
	job()
	cpuAfter, seconds := m.cpu(), time.Since(began).Seconds()
	w := m.read().minus(before, 1)
	for pid, ms := range cpuAfter {
		w.cpu += ms - cpuBefore[pid]
	}
	return w, seconds
}

func (m meter) idle() work {
	w, seconds := m.during(func() { time.Sleep(20 * time.Second) })
	return w.per(seconds)
}

func (w work) minus(o work, times float64) work {
	return work{w.statements - o.statements*times, w.commits - o.commits*times, w.pages - o.pages*times, w.wal - o.wal*times, w.cpu - o.cpu*times, w.kept - o.kept*times}
}

func (w work) per(n float64) work { return work{}.minus(w, -1/n) }

func (w work) print(title string) {
	fmt.Printf("| %s | %.2f | %.2f | %.1f | %.0f | %.3f | %.0f |\n", title, w.statements, w.commits, w.pages, w.wal, w.cpu, w.kept)
}

// BenchmarkDatabase measures one replica with its share of 100,000 sessions, in a database that holds the rows of all the others.
func BenchmarkDatabase(b *testing.B) {
	postgres := clustertest.NewPostgres(b, "fsync=on", "autovacuum=off", "shared_buffers=1GB", "max_wal_size=4GB", "checkpoint_timeout=1h",
		"shared_preload_libraries=pg_stat_statements")
	c := clustertest.Start(b, clustertest.Options{Replicas: 1, Database: postgres.Database(b), Config: clusterConfig})
	m := meter{b, postgres, strings.Replace(c.Database, "//mitten:", "//postgres:", 1)}
	token := c.Token(b, "ada", "agent")
	direct, admin := c.Replicas[0].Client(token), c.Replicas[0].Client(c.Token(b, "operator", "admin"))
	session := openSession(b, direct)
	m.repeat(1000, func() error { return shellCall.identified().make(b, direct, session) })
	m.query(`CREATE EXTENSION pg_stat_statements;` + otherReplicas + `VACUUM ANALYZE; SELECT pg_stat_statements_reset()`)

	fmt.Print("\n| The database's work ", workHeading)
	idle := m.idle()
	idle.print("an idle replica, each second")
	measure := func(title string, count int, job func() error) {
		w, seconds := m.during(func() { m.repeat(count, job) })
		w.minus(idle, seconds).per(float64(count)).print(title)
	}
	var users []*clustertest.Client // each session has its own, which is the most work
	m.repeat(499, func() error {
		made, err := admin.CreateToken(b.Context(), &api.CreateTokenRequest{User: fmt.Sprint("local-", len(users)), Role: "agent"})
		users = append(users, c.Replicas[0].Client(made.GetSecret()))
		return err
	})
	measure("a new session and its first call", len(users), func() error {
		openSession(b, users[0])
		users = users[1:]
		return nil
	})
	m.idle() // in which the sessions' sizes are reported
	m.query(`VACUUM ANALYZE; SELECT pg_stat_statements_reset()`)
	idle = m.idle()
	idle.print("a replica with 500 idle sessions, each second")

	measureCall := func(call clusterCall, client *clustertest.Client) {
		job := func() error { return call.make(b, client, session) }
		m.repeat(200, job) // beyond the replies that a session keeps
		measure(call.title, 1000, job)
	}
	for _, call := range clusterCalls {
		measureCall(call, direct)
	}
	measure("`ListAuditRecords`", 10, func() error {
		_, err := direct.ListAuditRecords(b.Context(), &api.ListAuditRecordsRequest{})
		return err
	})
	measure("an admin's `ListSessions`", 3, func() error {
		_, err := admin.ListSessions(b.Context(), &api.ListSessionsRequest{})
		return err
	})
	connections := m.query(`SELECT count(*) FROM pg_stat_activity WHERE usename = 'mitten'`)

	other := c.Add()
	other.Start(b)
	idle = m.idle()
	forwarded := shellCall.identified()
	forwarded.title += ", forwarded"
	measureCall(forwarded, other.Client(token))

	fmt.Printf("\nThe replica had %s connections.\n\n| Pages a run | Runs | The statements that touch the most pages |\n|---|---|---|\n", connections)
	fmt.Println(m.query(`SELECT format('| %s | %s | %s |', (shared_blks_hit + shared_blks_read) / calls, calls, left(regexp_replace(query, '[\s|]+', ' ', 'g'), 300)) ` +
		byReplicas + ` ORDER BY shared_blks_hit + shared_blks_read DESC LIMIT 10`))
}

func (m meter) repeat(times int, job func() error) {
	for range times {
		if err := job(); err != nil {
			m.Fatal(err)
		}
	}
}

// otherReplicas copies the real replica's rows, for 199 more with 500 users, 500 sessions and 1,000 calls each. Their leases are over, so nothing is sent to them.
const otherReplicas = `
INSERT INTO replicas (name, volume) SELECT 'other-' || n, n FROM generate_series(1, 199) n;
INSERT INTO sessions OVERRIDING USER VALUE
	SELECT copy.* FROM sessions s, generate_series(1, 99500) n,
	jsonb_populate_record(s, jsonb_build_object('id', md5(n::text), 'username', 'user-' || n, 'owner', 'other-' || 1 + n % 199)) copy;
INSERT INTO session_sizes SELECT id, 4096 FROM sessions ON CONFLICT DO NOTHING;
INSERT INTO requests SELECT s.id, seq, r.id, hash, attempt, reply FROM requests r, sessions s WHERE seq <= 3 AND s.id <> r.session;
INSERT INTO tokens OVERRIDING USER VALUE
	SELECT copy.* FROM tokens t, generate_series(1, 99500) n,
	jsonb_populate_record(t, jsonb_build_object('id', n, 'hash', md5(n::text), 'username', 'user-' || n)) copy WHERE t.username = 'ada';
INSERT INTO audit SELECT a.seq, call, time, 10 + n, kind, 'user-' || n, tool, outcome, body, a.hash
	FROM audit a JOIN audit_head h USING (chain), generate_series(1, 199) n WHERE h.name = 'replica replica-0';
INSERT INTO audit_head SELECT 10 + n, 'other-' || n, seq, hash, calls, oldest FROM audit_head, generate_series(1, 199) n WHERE name = 'replica replica-0';
`
