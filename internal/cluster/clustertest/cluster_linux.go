package clustertest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Options describe a cluster. All may be left out.
type Options struct {
	// Replicas is how many start at once. The default is three.
	Replicas int
	// Database and Objects are URLs. The defaults are fresh ones in the shared servers.
	Database, Objects string
	// Settings are lines of YAML for under cluster:, such as "lease: 5s". Config is YAML with any other keys.
	// Unless they give a lease, it outlasts the test, so that a busy machine cannot cost a replica its sandboxes.
	Settings []string
	Config   string
	// Flags are added to each serve command.
	Flags []string
}

// A Cluster is replicas of mitten-cluster serve, which end with the test.
type Cluster struct {
	Database, Objects string
	// Config is the file that all replicas read. It takes $REPLICA, $DATABASE and $OBJECTS from each one's environment.
	Config string
	// Dir is a folder in which a test may keep more.
	Dir      string
	Replicas []*Replica

	flags []string
}

// Start returns once every replica answers. A test that fails shows the end of each one's log.
func Start(t testing.TB, o Options) *Cluster {
	t.Helper()
	c := New(t, o)
	if o.Replicas == 0 {
		o.Replicas = 3
	}
	for range o.Replicas {
		c.Add().launch(t)
	}
	for _, r := range c.Replicas {
		r.await(t)
	}
	return c
}

// New is Start without any replica, for a test that has something to do before the first, or to change in it.
func New(t testing.TB, o Options) *Cluster {
	t.Helper()
	if o.Database == "" {
		o.Database = Database(t)
	}
	if o.Objects == "" {
		o.Objects = Objects(t)
	}
	dir, err := newFolder("cluster")
	must(t, err)
	c := &Cluster{Database: o.Database, Objects: o.Objects, Config: filepath.Join(dir, "config.yaml"), Dir: dir, flags: o.Flags}
	settings := append([]string{"cluster:", "database: ${DATABASE}", "objects: ${OBJECTS}", "name: ${REPLICA}"}, o.Settings...)
	if !slices.ContainsFunc(settings, func(line string) bool { return strings.HasPrefix(line, "lease:") }) {
		settings = append(settings, "lease: 1h")
	}
	must(t, os.WriteFile(c.Config, []byte(strings.Join(settings, "\n  ")+"\n"+o.Config), 0o644))
	must(t, os.Mkdir(filepath.Join(dir, "home"), 0o755))
	t.Cleanup(func() {
		for _, r := range c.Replicas {
			r.finish(t)
		}
	})
	return c
}

// Add makes one more replica, and does not start it. They are named replica-0, replica-1 and so on.
func (c *Cluster) Add() *Replica {
	name := fmt.Sprint("replica-", len(c.Replicas))
	r := &Replica{Name: name, State: filepath.Join(c.Dir, name), cluster: c}
	c.Replicas = append(c.Replicas, r)
	return r
}

// Command prepares a command of mitten-cluster, as an operator would run it: with the config, but no replica's state folder.
func (c *Cluster) Command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return c.command(t, "operator", args...)
}

func (c *Cluster) command(t testing.TB, replica string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(Program(t), args...)
	cmd.Dir = filepath.Join(c.Dir, "home")
	cmd.Env = []string{
		"PATH=/usr/local/bin:/usr/bin:/bin", "LANG=C.UTF-8", "HOME=" + cmd.Dir, "MITTEN_CONFIG=" + c.Config,
		"DATABASE=" + c.Database, "OBJECTS=" + c.Objects, "REPLICA=" + replica,
	}
	return cmd
}

// Run runs a Command that must succeed, and returns what it printed to stdout.
func (c *Cluster) Run(t testing.TB, args ...string) string {
	t.Helper()
	cmd, stderr := c.Command(t, args...), new(bytes.Buffer)
	cmd.Stderr = stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("mitten-cluster %s: %v\n%s%s", strings.Join(args, " "), err, out, stderr)
	}
	return strings.TrimSpace(string(out))
}

// Token makes a token.
func (c *Cluster) Token(t testing.TB, user, role string) string {
	t.Helper()
	return c.Run(t, "token", "create", "--user", user, "--role", role)
}

// Program is the path of mitten-cluster: $MITTEN_TEST_CLUSTER_BINARY, or else one build for all tests of this binary.
func Program(t testing.TB) string {
	t.Helper()
	path, err := program()
	must(t, err)
	return path
}

var program = sync.OnceValues(func() (string, error) {
	if given := os.Getenv("MITTEN_TEST_CLUSTER_BINARY"); given != "" {
		return filepath.Abs(given)
	}
	dir, err := newFolder("bin")
	if err != nil {
		return "", err
	}
	build := exec.Command("go", "build", "-buildvcs=false", "-o", dir, "github.com/mitten/mitten/cmd/mitten-cluster")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building mitten-cluster: %w\n%s", err, out)
	}
	return filepath.Join(dir, "mitten-cluster"), nil
})
