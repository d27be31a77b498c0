package clustertest

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
)

// DatabasePassword is in the URL of every database. No log or error may show it.
const DatabasePassword = "database-canary-7c1e"

const nobody = 65534

// Postgres is a PostgreSQL server.
type Postgres struct {
	dir, address string
	settings     []string
	process      *process
	databases    atomic.Int64
}

var sharedPostgres = sync.OnceValues(func() (*Postgres, error) { return newPostgres(nil) })

// Database returns the URL of an empty database, which lasts for the test. Its user owns it, and is no superuser.
func Database(t testing.TB) string {
	t.Helper()
	needPostgres(t)
	p, err := sharedPostgres()
	must(t, err)
	url := p.Database(t)
	t.Cleanup(func() {
		p.Query(t, "DROP DATABASE "+strings.TrimSuffix(filepath.Base(url), "?sslmode=disable")+" WITH (FORCE)")
	})
	return url
}

// NewPostgres starts a server for this test alone. Each setting is NAME=VALUE; fsync is off unless one says otherwise.
func NewPostgres(t testing.TB, settings ...string) *Postgres {
	t.Helper()
	needPostgres(t)
	p, err := newPostgres(settings)
	must(t, err)
	t.Cleanup(func() {
		p.Crash(t)
		if t.Failed() {
			t.Logf("PostgreSQL's log ends:\n%s", tail(p.log()))
		}
		os.RemoveAll(p.dir)
	})
	return p
}

// Database returns the URL of a new, empty database.
func (p *Postgres) Database(t testing.TB) string {
	t.Helper()
	name := fmt.Sprint("test", p.databases.Add(1))
	p.Query(t, "CREATE DATABASE "+name+" OWNER mitten")
	return p.url("mitten", name)
}

// Stop shuts the server down cleanly, ending its connections.
func (p *Postgres) Stop(t testing.TB) { t.Helper(); must(t, p.process.stop(syscall.SIGINT)) }

// Crash stops the server at once, so that the next start recovers from its write-ahead log.
func (p *Postgres) Crash(t testing.TB) { t.Helper(); must(t, p.process.stop(syscall.SIGQUIT)) }

// Start starts a stopped server on the same port, and waits until it answers.
func (p *Postgres) Start(t testing.TB) { t.Helper(); must(t, p.start()) }

// PID is that of the process whose children do the server's work.
func (p *Postgres) PID() int { return p.process.pid }

// Query is the function Query, as the superuser, in the database postgres.
func (p *Postgres) Query(t testing.TB, sql string) string {
	t.Helper()
	return Query(t, p.url("postgres", "postgres"), sql)
}

// Query runs SQL with psql. It returns a line for each row, with | between the columns.
func Query(t testing.TB, url, sql string) string {
	t.Helper()
	out, err := TryQuery(url, sql)
	must(t, err)
	return out
}

// TryQuery is Query for a server that may be down.
func TryQuery(url, sql string) (string, error) {
	cmd := exec.Command(filepath.Join(postgresPrograms(), "psql"), "-XqAt", "-v", "ON_ERROR_STOP=1", url)
	cmd.Stdin, cmd.Env = strings.NewReader(sql), []string{"PGCLIENTENCODING=UTF8"}
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("psql: %s", exit.Stderr)
	}
	return strings.TrimSuffix(string(out), "\n"), err
}

func postgresPrograms() string {
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	if len(installed) == 0 {
		return os.Getenv("MITTEN_TEST_POSTGRES")
	}
	return cmp.Or(os.Getenv("MITTEN_TEST_POSTGRES"), filepath.Dir(installed[len(installed)-1]))
}

func needPostgres(t testing.TB) {
	t.Helper()
	if postgresPrograms() == "" {
		t.Skip("needs PostgreSQL: scripts/test installs it, or set MITTEN_TEST_POSTGRES to the folder of its programs")
	}
}

func newPostgres(settings []string) (p *Postgres, err error) {
	p = &Postgres{settings: settings}
	if p.dir, err = newFolder("postgres"); err != nil {
		return nil, err
	}
	if p.address, err = freeAddress(); err != nil {
		return nil, err
	}
	if os.Getuid() == 0 {
		if err := os.Chown(p.dir, nobody, nobody); err != nil {
			return nil, err
		}
	}
	if err := os.WriteFile(filepath.Join(p.dir, "password"), []byte(DatabasePassword), 0o644); err != nil {
		return nil, err
	}
	// Text sorts as English, as in most real databases, so a query that needs the order of bytes must say so.
	initdb := p.command("initdb", "--no-sync", "--username=postgres", "--pwfile=password", "--auth=scram-sha-256",
		"--encoding=UTF8", "--locale=C.UTF-8", "--locale-provider=icu", "--icu-locale=en-US")
	if _, err := user.LookupId(strconv.Itoa(os.Getuid())); err != nil { // initdb insists on an account
		initdb.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: nobody, HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: nobody, HostID: os.Getgid(), Size: 1}},
		}
	}
	if out, err := initdb.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("initdb: %w\n%s", err, out)
	}
	if err := p.start(); err != nil {
		return nil, err
	}
	_, err = TryQuery(p.url("postgres", "postgres"), "CREATE USER mitten PASSWORD '"+DatabasePassword+"'")
	return p, err
}

func (p *Postgres) start() (err error) {
	host, port, _ := net.SplitHostPort(p.address)
	cmd := p.command("postgres", "-h", host, "-p", port)
	defaults := []string{"unix_socket_directories=", "dynamic_shared_memory_type=mmap", "fsync=off", "max_connections=300"}
	for _, setting := range append(defaults, p.settings...) {
		cmd.Args = append(cmd.Args, "-c", setting)
	}
	// SIGKILL would leave its shared memory behind.
	if p.process, err = start(cmd, p.log(), syscall.SIGQUIT); err != nil {
		return err
	}
	return p.process.await(p.log(), func() error {
		_, err := TryQuery(p.url("postgres", "postgres"), "SELECT 1")
		return err
	})
}

func (p *Postgres) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(postgresPrograms(), name), args...)
	cmd.Dir, cmd.Env = p.dir, []string{"PGDATA=" + filepath.Join(p.dir, "data"), "PATH=/usr/bin:/bin"}
	if os.Getuid() == 0 { // PostgreSQL refuses to run as root
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

func (p *Postgres) url(role, database string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=disable", role, DatabasePassword, p.address, database)
}

func (p *Postgres) log() string { return filepath.Join(p.dir, "log") }
