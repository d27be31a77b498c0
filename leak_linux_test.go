package mitten_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mitten/mitten"
)

// holdings counts what this process has. Other tests' programs run beside it.
type holdings struct{ children, descriptors, goroutines, folders int }

func holdingsIn(state string) holdings {
	h := holdings{goroutines: runtime.NumGoroutine()}
	statuses, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, file := range statuses {
		if status, _ := os.ReadFile(file); strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", os.Getpid())) {
			h.children++
		}
	}
	descriptors, _ := os.ReadDir("/proc/self/fd")
	folders, _ := os.ReadDir(filepath.Join(state, "sessions"))
	h.descriptors, h.folders = len(descriptors), len(folders)
	return h
}

// noteCgroups finds this process's cgroups by the descriptors that lock them.
func noteCgroups(seen *sync.Map) {
	descriptors, _ := os.ReadDir("/proc/self/fd")
	for _, fd := range descriptors {
		target, _ := os.Readlink("/proc/self/fd/" + fd.Name())
		if strings.HasPrefix(target, "/sys/fs/cgroup/") && strings.HasPrefix(filepath.Base(target), "mitten-") {
			seen.Store(target, true)
		}
	}
}

func TestAThousandSessionsLeaveNothing(t *testing.T) {
	sessions, atOnce := 1000, 4
	if testing.Short() {
		sessions = 40
	}
	state, workspace, name := t.TempDir(), t.TempDir(), uniqueName()
	rt, _ := open(t, mitten.WithState(state), load(t, t.TempDir(), anyCommand))
	daemon, _ := json.Marshal(object{"command": "set -m; exec -a " + name + " sleep 600 &"})
	var cgroups sync.Map
	cycle := func(whileOpen func()) error {
		session, err := rt.Open(t.Context(), workspace)
		if err != nil {
			return err
		}
		var r reply
		if result := session.Call(t.Context(), "system:shell", daemon); json.Unmarshal(result.Output, &r) != nil || len(r.Left) != 1 {
			err = fmt.Errorf("no daemon was left: %s", result.Text())
		}
		noteCgroups(&cgroups)
		whileOpen()
		return errors.Join(err, session.Close())
	}

	// The first session also starts what lasts as long as the runtime.
	var during holdings
	if err := cycle(func() {
		eventually(t, "the daemon shows on the host", func() bool { return hostRuns(name) })
		eventually(t, "the program's one folder watcher has started", func() bool {
			stacks := make([]byte, 4<<20)
			return strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "namespaces.readEvents")
		})
		during = holdingsIn(state)
	}); err != nil {
		t.Fatal(err)
	}
	before := holdingsIn(state)
	if during.children <= before.children || during.descriptors <= before.descriptors || during.folders <= before.folders {
		t.Fatalf("control: %+v with a session, and %+v without", during, before)
	}

	var workers sync.WaitGroup
	for range atOnce {
		workers.Go(func() {
			for i := 0; i < sessions/atOnce && !t.Failed(); i++ {
				if err := cycle(func() {}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	workers.Wait()

	// A goroutine may still be on its way out, with a pipe to close.
	var after holdings
	defer func() { t.Logf("%+v before, and %+v after", before, after) }()
	eventually(t, "all is given back", func() bool {
		after = holdingsIn(state)
		return after.children <= before.children && after.descriptors <= before.descriptors &&
			after.goroutines <= before.goroutines && after.folders <= before.folders
	})
	if hostRuns(name) {
		t.Error("a daemon still runs")
	}
	made := 0
	for dir := range cgroups.Range {
		made++
		if _, err := os.Stat(dir.(string)); err == nil {
			t.Errorf("the cgroup %s remains", dir)
		}
	}
	if made > 0 && made < sessions { // a user without delegation gets none
		t.Errorf("control: only %d cgroups were seen", made)
	}
}

// eventually waits for what happens elsewhere. The limit only turns a hang into a failure.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for limit := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
