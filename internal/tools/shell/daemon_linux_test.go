package shell

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mitten/mitten/tool"
)

// daemon is a process that calls setsid and forks twice. Its name, which the
// host sees, is its own. It ends by itself if a test fails to end it.
type daemon string

func newDaemon() daemon { return daemon("d" + rand.Text()[:12]) }

func (d daemon) command() string {
	return strings.ReplaceAll(`ln -s /bin/sleep NAME; (setsid sh -c './NAME 90 & exit' >/dev/null 2>&1 &); `, "NAME", string(d))
}

// find returns the daemon's folder in the host's /proc, where a zombie still has one.
func (d daemon) find() string {
	files, _ := filepath.Glob("/proc/[0-9]*/comm")
	for _, file := range files {
		if name, _ := os.ReadFile(file); string(name) == string(d)+"\n" {
			return filepath.Dir(file)
		}
	}
	return ""
}

// endsBy shows that the daemon runs, and that nothing remains of it after end.
func (d daemon) endsBy(t *testing.T, end func()) {
	t.Helper()
	eventually(t, "the daemon runs", func() bool { return d.find() != "" })
	end()
	eventually(t, "the daemon is gone", func() bool { return d.find() == "" })
}

func TestTimeoutEndsItsOwnDaemonAlone(t *testing.T) {
	s, earlier, own := start(t), newDaemon(), newDaemon()
	s.want(line(earlier.command()), "", 0)
	result := make(chan error, 1)
	go func() {
		_, err := s.call(args{"command": own.command() + "sleep 60", "timeout_seconds": 3})
		result <- err
	}()
	own.endsBy(t, func() { wantError(t, <-result, tool.Timeout, "") })
	if earlier.find() == "" {
		t.Error("the timeout also ended an earlier call's daemon")
	}
}

func TestClosingTheSessionEndsADaemon(t *testing.T) {
	s, d := start(t), newDaemon()
	s.want(line(d.command()), "", 0)
	d.endsBy(t, func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
}

func TestKillingTheSupervisorEndsADaemon(t *testing.T) {
	const variable = "MITTEN_TEST_SUPERVISOR"
	if job := strings.SplitN(os.Getenv(variable), "\n", 3); len(job) == 3 {
		startIn(t, job[0], job[1]).want(line(job[2]+"sleep 60"), "", 0)
		return
	}
	d := newDaemon()
	supervisor := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	supervisor.Env = append(os.Environ(), variable+"="+t.TempDir()+"\n"+t.TempDir()+"\n"+d.command())
	if err := supervisor.Start(); err != nil {
		t.Fatal(err)
	}
	d.endsBy(t, func() {
		_ = supervisor.Process.Kill()
		_ = supervisor.Wait()
	})
}
