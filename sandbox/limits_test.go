//go:build linux

package sandbox_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

func limitOf(err error) string {
	if limit := (*sandbox.LimitError)(nil); errors.As(err, &limit) {
		return limit.Limit
	}
	return fmt.Sprintf("no limit (%v)", err)
}

// Each hog is bounded, and first runs to its end under the default limits. One that only a look can find lingers until it is killed.
func TestLimitsBindAndAreNamed(t *testing.T) {
	const (
		// The pipe keeps each child until all have their memory.
		crowd = `python3 -c "import os, time
r, w = os.pipe()
def hold(): x = b'x' * (60 << 20); os.close(w); os.read(r, 1); time.sleep($LINGER); os._exit(0)
children = [os.fork() or hold() for _ in range(4)]
os.close(w); children.remove(os.wait()[0])
for pid in children: os.kill(pid, 9); os.waitpid(pid, 0)"`
		burn = `python3 -c "import time
while time.process_time() < .4: pass"`
	)
	for name, c := range map[string]struct {
		limit, script string
		limits        policy.Limits
	}{
		"one large process":  {"memory", `python3 -c "x = b'x' * (256 << 20)"`, policy.Limits{Memory: 128 * policy.MiB}},
		"several small ones": {"memory", crowd, policy.Limits{Memory: 128 * policy.MiB}},
		"a memfd": {"memory", `python3 -c "import os, time
fd = os.memfd_create('hog')
for _ in range(256): os.write(fd, bytes(1 << 20))
time.sleep($LINGER)"`, policy.Limits{Memory: 128 * policy.MiB}},
		"processes":            {"processes", "for i in {1..60}; do sleep 60 & done; sleep $LINGER; kill $(jobs -p)", policy.Limits{Processes: 20}},
		"CPU time of the tree": {"cpu_time", "for i in 1 2 3; do " + burn + "; done", policy.Limits{CPUTime: 600 * time.Millisecond}},
		"open files":           {"open_files", `python3 -c "x = [open('/dev/null') for _ in range(100)]"`, policy.Limits{OpenFiles: 64}},
		"file size by signal":  {"file_size", "head -c 2M /dev/zero >big", policy.Limits{FileSize: policy.MiB}},
		"file size by errno":   {"file_size", `python3 -c "open('big', 'wb').write(bytes(2 << 20))"`, policy.Limits{FileSize: policy.MiB}},
		"/tmp with /dev/shm":   {"tmp", "head -c 3M /dev/zero >/tmp/a && head -c 3M /dev/zero >/dev/shm/b", policy.Limits{Tmp: 4 * policy.MiB}},
		"/tmp under memory":    {"tmp", "head -c 200M /dev/zero >/tmp/a", policy.Limits{Memory: 128 * policy.MiB}},
	} {
		t.Run(name, func(t *testing.T) {
			p := policy.ForTools(t.TempDir())
			if c.limit == "tmp" && declared(t, "mounts") && refused(t, "tmp limit", policy.Policy{Limits: policy.Limits{Tmp: policy.MiB}}) {
				return
			}
			if name == "a memfd" && declared(t, "counted memfds") {
				return
			}
			if c.limit == "cpu_time" && declared(t, "exact CPU times") { // on a busy machine, even echo is charged a lot
				c.script, c.limits.CPUTime = strings.ReplaceAll(c.script, "< .4", "< 2"), 5*c.limits.CPUTime
			}
			succeeds(t, start(t, p), "LINGER=.5; "+c.script)
			p.Limits = c.limits
			sb := start(t, p)
			if out, err := sh(t, sb, "LINGER=60; "+c.script); limitOf(err) != c.limit {
				t.Errorf("got %s, want %s\n%s", limitOf(err), c.limit, out)
			}
			prints(t, sb, "echo ok | cat", "ok")
		})
	}
}

func TestProcessesLeftAtTheLimitAreEnded(t *testing.T) {
	p := policy.ForTools(t.TempDir())
	p.Limits.Processes = 20
	sb := start(t, p)
	out, err := sh(t, sb, `exec perl -e 'for (1..60) { $pid = fork // last; $pid or sleep(60), exit; $n++ } print $n'`)
	if n, _ := strconv.Atoi(out); limitOf(err) != "processes" || n > 20 && !declared(t, "bursts of forks") {
		t.Errorf("got %s after %s forks", limitOf(err), out)
	}
	prints(t, sb, "pgrep -c -P $PPID perl || :", "0")
}

// The bound is one-sided, so a slow machine cannot fail it.
func TestCPUShare(t *testing.T) {
	p := policy.ForTools(t.TempDir())
	p.Limits.CPUs = 0.1
	const spin = `TIMEFORMAT='%R %U %S'; time { for i in 1 2; do (while ((SECONDS < 3)); do :; done) & done; wait; }`
	if declared(t, "exact CPU times") { // the sandbox cannot measure its own share
		if isolation == "microvm" {
			sb := start(t, p)
			wantShareOnHost(t, p.Workspace, 0.25, func() { succeeds(t, sb, spin) })
		}
		return
	}
	out := succeeds(t, start(t, p), spin)
	var wall, user, system float64
	if _, err := fmt.Sscan(out, &wall, &user, &system); err != nil || user+system == 0 || user+system > 0.25*wall {
		t.Errorf("wall, user and system time: %s (%v)", out, err)
	}
}

func TestTightLimitsSparePID1(t *testing.T) {
	p := policy.ForTools(t.TempDir())
	p.Limits.OpenFiles, p.Limits.Processes = 10, 1
	sb := start(t, p)
	for range 20 {
		prints(t, sb, "ulimit -Hn", "10")
	}
}

// timeOut has a timeout strike once a script has done its set-up, and returns the output from then on.
// How long that takes is up to the machine, so a timeout that came too soon is doubled.
func timeOut(t *testing.T, sb *sandbox.Sandbox, setUp, rest string) (string, error) {
	t.Helper()
	for limit := time.Second; ; limit *= 2 {
		cmd := sb.Command(t.Context(), "bash", "-c", setUp+"; echo ready; "+rest)
		cmd.Timeout = limit
		out, err := cmd.Output()
		if after, ready := strings.CutPrefix(string(out), "ready\n"); ready || limitOf(err) != "timeout" || limit > time.Minute {
			return after, err
		}
	}
}

func TestTimeoutTakesItsOwnTreeOnly(t *testing.T) {
	sb, earlier, own := start(t, policy.ForTools(t.TempDir())), uniqueName(), uniqueName()
	succeeds(t, sb, daemon(earlier))
	if out, err := timeOut(t, sb, daemon(own), "sleep 600"); out != "" || limitOf(err) != "timeout" {
		t.Errorf("got %q and %v", out, err)
	}
	if runs(t, sb, own) || !runs(t, sb, earlier) {
		t.Errorf("its own daemon runs: %v; the earlier one: %v", runs(t, sb, own), runs(t, sb, earlier))
	}
	prints(t, sb, "ps -o stat= --ppid $PPID | grep -c Z || :", "0")
}

func TestPolicyTimeout(t *testing.T) {
	sb := start(t, policy.ForTools(t.TempDir()).WithTimeout(100*time.Millisecond))
	if _, err := sh(t, sb, "sleep 60"); limitOf(err) != "timeout" {
		t.Errorf("got %v", err)
	}
}

func TestNotEveryKillIsALimit(t *testing.T) {
	var exit *sandbox.ExitError
	if _, err := sh(t, start(t, policy.ForTools(t.TempDir())), "kill -KILL $$"); !errors.As(err, &exit) || exit.Code != 137 {
		t.Errorf("got %v", err)
	}
}

func TestCancelKillsTheTree(t *testing.T) {
	sb, name := start(t, policy.ForTools(t.TempDir())), uniqueName()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cmd := sb.Command(ctx, "bash", "-c", daemon(name)+"; sleep 60")
	must(t, cmd.Start())
	eventually(t, "the daemon's start", func() bool { return runs(t, sb, name) })
	cancel()
	if err := cmd.Wait(); !errors.Is(err, context.Canceled) || runs(t, sb, name) {
		t.Errorf("got %v; daemon running: %v", err, runs(t, sb, name))
	}
}

func TestStreamsAndArguments(t *testing.T) {
	sb := start(t, policy.ForTools(t.TempDir()))
	input := strings.Repeat("a\x00\xe9", 1<<20)
	cmd := sb.Command(t.Context(), "bash", "-c", `sleep 60 & cat /dev/stdin; printf '[%s]' "$@" "$A" "$PWD"`, "bash", "", "caf\xe9")
	cmd.Stdin, cmd.Env, cmd.Dir = strings.NewReader(input), []string{"A=1"}, "/usr"
	if out, err := cmd.Output(); err != nil || string(out) != input+"[][caf\xe9][1][/usr]" {
		t.Errorf("got %d bytes ending %q, and %v", len(out), out[max(0, len(out)-40):], err)
	}
}
