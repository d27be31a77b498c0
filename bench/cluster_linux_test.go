package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/server/api"
)

// The benchmarks of a cluster print Markdown tables, and run once: scripts/bench --cluster.

const clusterConfig = "serve: {quotas: {sessions: 1000, requests_per_second: 100000}}"

type clusterCall struct {
	title, tool string
	arguments   map[string]any
	withID      bool
}

var (
	smallFile = strings.Repeat(strings.Repeat("x", 63)+"\n", 64)
	shellCall = clusterCall{title: "`system:shell` of `/bin/true`", tool: "system:shell", arguments: map[string]any{"command": "/bin/true", "args": []string{}}}
	smallRead = clusterCall{title: "`fs:read_file` of 4 KB", tool: "fs:read_file", arguments: map[string]any{"path": "small"}}

	clusterCalls = []clusterCall{shellCall, shellCall.identified(), smallRead, smallRead.identified()}
	callsMade    int
)

func (c clusterCall) identified() clusterCall {
	c.title, c.withID = c.title+", with an id", true
	return c
}

func (c clusterCall) make(b *testing.B, client *clustertest.Client, session string) error {
	r := clustertest.Request(session, c.tool, c.arguments)
	if callsMade++; c.withID {
		r.Id = fmt.Sprintf("call-%024d", callsMade)
	}
	out, err := client.Call(b.Context(), r)
	if err == nil && c.tool == smallRead.tool && out.Content != smallFile {
		return fmt.Errorf("read %q", out.Content)
	}
	return err
}

func openSession(b *testing.B, client *clustertest.Client) string {
	made, err := client.CreateSession(b.Context(), &api.CreateSessionRequest{})
	if err == nil {
		_, err = client.Call(b.Context(), clustertest.Request(made.Session.Id, "fs:write_file", map[string]any{"path": "small", "content": smallFile}))
	}
	if err != nil {
		b.Fatal(err)
	}
	return made.Session.Id
}

func BenchmarkForwarding(b *testing.B) {
	postgres := clustertest.NewPostgres(b, "fsync=on")
	c := clustertest.Start(b, clustertest.Options{Replicas: 1, Database: postgres.Database(b), Config: clusterConfig})
	token := c.Token(b, "ada", "agent")
	direct := c.Replicas[0].Client(token)
	session := openSession(b, direct) // before there is another replica that could own it
	other := c.Add()
	other.Start(b)
	forwarded, single := other.Client(token), startSingle(b, c.Dir+"/single")
	singleSession := openSession(b, single)

	fmt.Printf("\nLinux %s, %d cores, user %d, load %s\n\n", firstWord("/proc/sys/kernel/osrelease"), runtime.NumCPU(), os.Geteuid(), firstWord("/proc/loadavg"))
	fmt.Println("| Call | Forwarded | Direct | Ratio | Target | `mitten serve` | Direct over that |\n|---|---|---|---|---|---|---|")
	for _, call := range clusterCalls {
		sides := []*side{
			{sample: timed(func() error { return call.make(b, forwarded, session) })},
			{sample: timed(func() error { return call.make(b, direct, session) })},
			{sample: timed(func() error { return call.make(b, single, singleSession) })},
		}
		compare(b.Context(), sides, 500)
		var ms []float64
		for _, s := range sides {
			if s.err != nil {
				b.Fatal(s.err)
			}
			ms = append(ms, s.median())
		}
		fmt.Printf("| %s | %s ms | %s ms | %s | %s | %s ms | %s |\n", call.title,
			digits(ms[0]), digits(ms[1]), digits(ms[0]/ms[1]), verdict(ms[0]/ms[1], 1.5, ""), digits(ms[2]), digits(ms[1]/ms[2]))
	}
}

// startSingle starts mitten serve, on SQLite.
func startSingle(b *testing.B, home string) *clustertest.Client {
	if err := os.Mkdir(home, 0o755); err != nil {
		b.Fatal(err)
	}
	if err := os.WriteFile(home+"/config.yaml", []byte(clusterConfig), 0o644); err != nil {
		b.Fatal(err)
	}
	program := os.Getenv("MITTEN_TEST_BINARY")
	if program == "" {
		b.Fatal("start this with scripts/bench --cluster")
	}
	mitten := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(b.Context(), program, args...)
		cmd.Dir, cmd.Env = home, []string{"PATH=/usr/bin:/bin", "HOME=" + home, "MITTEN_CONFIG=" + home + "/config.yaml"}
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		return cmd
	}
	token, err := mitten("token", "create", "--user", "ada", "--role", "agent").Output()
	if err != nil {
		b.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	listener.Close()
	serve := mitten("serve", "--listen", listener.Addr().String())
	if err := serve.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = serve.Wait() }) // it is killed with the context
	client := clustertest.NewClient("http://"+listener.Addr().String(), strings.TrimSpace(string(token)))
	clustertest.Eventually(b, func() error {
		_, err := client.GetIdentity(b.Context(), &api.GetIdentityRequest{})
		return err
	})
	return client
}
