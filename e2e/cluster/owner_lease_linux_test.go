package cluster

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/server/api"
)

// A sleeper is a sandbox's process that the test can find among the host's.
type sleeper string

// startSleeper leaves it in a session of its own that ignores signals, where only the end of its sandbox reaches it.
func startSleeper(t *testing.T, client *clustertest.Client, session string) sleeper {
	t.Helper()
	s := sleeper(fmt.Sprint(1_000_000 + rand.N(1_000_000_000)))
	command := `trap '' INT TERM HUP; setsid -w sleep ` + string(s)
	if _, err := client.Call(t.Context(), clustertest.Request(session, "process:start", map[string]any{"command": command})); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s sleeper) runs() bool {
	all, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range all {
		if line, _ := os.ReadFile(file); string(line) == "sleep\x00"+string(s)+"\x00" {
			return true
		}
	}
	return false
}

func until(t *testing.T, what string, holds func() bool) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		if !holds() {
			return errors.New("still waiting until " + what)
		}
		return nil
	})
}

// shortLease is for a test that waits for its end. A busy machine gets 8 s to renew it.
const shortLease = "lease: 10s"

// endLease spares the wait for the lease of a replica that does not run.
func endLease(t *testing.T, c *clustertest.Cluster, r *clustertest.Replica) {
	t.Helper()
	clustertest.Query(t, c.Database, "UPDATE replicas SET expires = now() - interval '1h' WHERE name = '"+r.Name+"'")
}

func awaitLeaseEnd(t *testing.T, c *clustertest.Cluster, r *clustertest.Replica) {
	t.Helper()
	until(t, "the lease ends", func() bool {
		return clustertest.Query(t, c.Database, "SELECT count(*) FROM replicas WHERE expires > now() AND name = '"+r.Name+"'") == "0"
	})
}

// wantDeadlineInLease checks that the kernel's timer, which ends the sandboxes of a replica with a shortLease, leaves them 2 s to go.
// The replica must be unable to renew. How much of that time they need depends on the machine.
func wantDeadlineInLease(t *testing.T, c *clustertest.Cluster, r *clustertest.Replica) {
	t.Helper()
	before, left := time.Now(), time.Duration(-1)
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", r.PID()))
	for _, file := range files {
		text, _ := os.ReadFile(file)
		var seconds, nanoseconds int64
		if _, value, isTimer := strings.Cut(string(text), "it_value:"); isTimer {
			_, _ = fmt.Sscanf(value, " (%d, %d)", &seconds, &nanoseconds)
			left = max(left, time.Duration(seconds*1e9+nanoseconds))
		}
	}
	var expires int64
	_, err := fmt.Sscan(clustertest.Query(t, c.Database, "SELECT (extract(epoch FROM expires) * 1000)::bigint FROM replicas"), &expires)
	// Any delay here only adds to the margin. A timer that has fired no longer says when.
	if margin := time.UnixMilli(expires).Sub(before) - left; err != nil || left < 0 || left > 0 && margin < 1900*time.Millisecond {
		t.Errorf("the timer fires in %v, and %v before the lease ends: %v", left, margin, err)
	}
}

func shellCall(session, command string) *api.CallToolRequest {
	return clustertest.Request(session, "system:shell", map[string]any{"command": command})
}

// firstAnswer repeats a command until it succeeds.
func firstAnswer(t *testing.T, client *clustertest.Client, session, command string) (out clustertest.Output) {
	t.Helper()
	clustertest.Eventually(t, func() (err error) {
		out, err = client.Call(t.Context(), shellCall(session, command))
		return err
	})
	return out
}

func ownerOf(t *testing.T, c *clustertest.Cluster, session string) string {
	t.Helper()
	return clustertest.Query(t, c.Database, "SELECT coalesce(owner, '') FROM sessions WHERE '"+session+"' IN (id, name)")
}

func workspaceOn(t *testing.T, r *clustertest.Replica, client *clustertest.Client, session string) string {
	t.Helper()
	found, err := client.GetSession(t.Context(), &api.GetSessionRequest{Session: session})
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(r.State, "users", found.Session.User, found.Session.Id)
}

func fileExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestAPausedReplicaLosesItsSandboxesInTime(t *testing.T) {
	t.Parallel()
	// They wait most of the time, so they run together whatever -parallel says.
	var all sync.WaitGroup
	defer all.Wait()
	together := func(name string, test func(*testing.T)) { all.Go(func() { t.Run(name, test) }) }
	for _, isolation := range []string{"namespaces", "landlock", "gvisor"} {
		together(isolation, func(t *testing.T) {
			config := "isolation: " + isolation + "\n"
			if runsc := os.Getenv("MITTEN_TEST_RUNSC"); isolation == "gvisor" && runsc == "" {
				t.Skip("MITTEN_TEST_RUNSC is not set: run scripts/test")
			} else if isolation == "gvisor" {
				config += "gvisor: {path: '" + runsc + "'}\n"
			}
			c := clustertest.Start(t, clustertest.Options{Replicas: 1, Settings: []string{shortLease}, Config: config})
			replica := c.Replicas[0]
			client := replica.Client(c.Token(t, "ada", "agent"))
			workspace := workspaceOn(t, replica, client, "default")
			// A guest's processes do not show on the host, but its runtime is beneath the replica as they would be.
			startSleeper(t, client, "")
			call := shellCall("", "echo ran >> count; until [ -e go ]; do sleep 0.05; done; echo done")
			call.Id = "once"
			answer := make(chan error, 1)
			go func() {
				_, err := client.Call(t.Context(), call)
				answer <- err
			}()
			until(t, "the call runs", func() bool {
				text, _ := os.ReadFile(workspace + "/count")
				return len(text) > 0
			})
			processes := descendants(replica.PID())
			if len(processes) < 3 {
				t.Fatalf("the replica has only the processes %v", processes)
			}

			replica.Pause()
			if err := os.WriteFile(workspace+"/go", nil, 0o644); err != nil {
				t.Fatal(err)
			}
			wantDeadlineInLease(t, c, replica)
			awaitLeaseEnd(t, c, replica)
			for _, p := range processes {
				until(t, fmt.Sprintf("%q ends", p.command), func() bool { return !p.runs() })
			}

			replica.Resume()
			if err := <-answer; err == nil || !strings.Contains(err.Error(), "lease") {
				t.Errorf("the call that ended during the pause got %v", err)
			}
			if out := firstAnswer(t, client, "", "true"); !strings.Contains(out.Result.Notice, "lease") {
				t.Errorf("the next result says %q", out.Result.Notice)
			}
			if _, err := client.Call(t.Context(), call); err == nil {
				t.Error("its retry succeeded")
			}
			if out := client.Shell(t, "", "cat count"); out.Stdout != "ran\n" || out.Result.Notice != "" {
				t.Errorf("count holds %q, with the notice %q", out.Stdout, out.Result.Notice)
			}
		})
	}
}

// A hostProcess is told by its start from a later one with the same pid.
type hostProcess struct {
	pid            int
	start, command string
}

// parentAndStart gives nothing for a process that has ended.
func parentAndStart(pid int) (parent int, start string) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(text[strings.LastIndex(string(text), ")")+1:]))
	if len(fields) < 20 || fields[0] == "Z" {
		return 0, ""
	}
	parent, _ = strconv.Atoi(fields[1])
	return parent, fields[19]
}

func (p hostProcess) runs() bool {
	_, start := parentAndStart(p.pid)
	return start == p.start
}

func descendants(ancestor int) (found []hostProcess) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		above, start := parentAndStart(pid)
		for above > 1 && above != ancestor {
			above, _ = parentAndStart(above)
		}
		if above == ancestor {
			command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			found = append(found, hostProcess{pid, start, string(command)})
		}
	}
	return found
}

func TestAReplicaWithoutItsDatabaseStopsAndComesBack(t *testing.T) {
	t.Parallel()
	c := clustertest.New(t, clustertest.Options{Settings: []string{shortLease}})
	link, replica := clustertest.NewLink(t, c.Database), c.Add()
	replica.Env = []string{"DATABASE=" + link.URL}
	replica.Start(t)
	client := replica.Client(c.Token(t, "ada", "agent"))
	client.Shell(t, "", "echo kept > file")
	process := startSleeper(t, client, "")
	until(t, "the process runs", process.runs)

	link.Stall()
	wantDeadlineInLease(t, c, replica)
	awaitLeaseEnd(t, c, replica)
	until(t, "the process ends", func() bool { return !process.runs() })
	link.Cut()
	if _, err := client.Call(t.Context(), shellCall("", "echo lost > file")); err == nil || !strings.Contains(err.Error(), "unavailable") {
		t.Errorf("without a lease, a call got %v", err)
	}
	link.Resume()
	if out := firstAnswer(t, client, "", "cat file"); out.Stdout != "kept\n" || !strings.Contains(out.Result.Notice, "lease") {
		t.Errorf("afterwards: %q, with the notice %q", out.Stdout, out.Result.Notice)
	}
}

func TestARestartOfTheDatabaseCostsNoProcess(t *testing.T) {
	t.Parallel()
	postgres := clustertest.NewPostgres(t)
	c := clustertest.Start(t, clustertest.Options{Replicas: 1, Database: postgres.Database(t)})
	replica := c.Replicas[0]
	client := replica.Client(c.Token(t, "ada", "agent"))
	process := startSleeper(t, client, "")
	until(t, "the process runs", process.runs)
	fence := clustertest.Query(t, c.Database, "SELECT fence FROM replicas")

	postgres.Stop(t)
	until(t, "a renewal fails", func() bool { return strings.Contains(replica.Log(), "cannot renew the lease") })
	postgres.Start(t)
	until(t, "the same lease is renewed", func() bool {
		return clustertest.Query(t, c.Database, "SELECT fence FROM replicas WHERE expires > pg_postmaster_start_time() + '1h'") == fence
	})
	if out := firstAnswer(t, client, "", "true"); !process.runs() || out.Result.Notice != "" {
		t.Errorf("the process runs: %v; the notice is %q", process.runs(), out.Result.Notice)
	}
}

func TestOneProcessHoldsAName(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, clustertest.Options{Replicas: 1})
	replica := c.Replicas[0]
	client := replica.Client(c.Token(t, "ada", "agent"))
	client.Shell(t, "", "echo kept > file")
	identity, err := os.ReadFile(replica.State + "/replica.json")
	if err != nil {
		t.Fatal(err)
	}
	t.Run("rivals", func(t *testing.T) {
		for what, rival := range map[string]struct {
			name   string
			copied bool
			want   string
		}{
			"its name":            {replica.Name, false, "another process is running as replica replica-0"},
			"its name and volume": {replica.Name, true, "another process is running as replica replica-0"},
			"its volume":          {"other", true, "this state folder is replica replica-0's"},
		} {
			t.Run(what, func(t *testing.T) {
				t.Parallel()
				state := t.TempDir()
				if rival.copied {
					if err := os.WriteFile(state+"/replica.json", identity, 0o600); err != nil {
						t.Fatal(err)
					}
				}
				cmd := c.Command(t, "serve", "--state", state, "--listen", "127.0.0.1:0")
				cmd.Env = append(cmd.Env, "REPLICA="+rival.name)
				if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), rival.want) {
					t.Errorf("%v: %s", err, out)
				}
			})
		}
	})
	// It has an hour of its lease left, which it need not wait for.
	replica.Kill(t)
	replica.Start(t)
	if out := firstAnswer(t, client, "", "cat file"); out.Stdout != "kept\n" {
		t.Errorf("after a crash: %q", out.Stdout)
	}
}
