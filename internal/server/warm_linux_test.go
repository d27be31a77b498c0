package server

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/mitten/mitten/internal/image/imagetest"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

// processField returns a line of a process's status, or "" once it is gone.
func processField(pid, name string) string {
	status, _ := os.ReadFile("/proc/" + pid + "/status")
	_, rest, _ := strings.Cut(string(status), name+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// machines lists the QEMUs in this program's sandboxes.
func machines() (pids []string) {
	for _, dir := range must(filepath.Glob("/proc/[0-9]*")) {
		pid := filepath.Base(dir)
		if strings.HasPrefix(processField(pid, "Name"), "qemu") && processField(processField(pid, "PPid"), "PPid") == strconv.Itoa(os.Getpid()) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func TestASessionTakesAWarmGuest(t *testing.T) {
	if os.Getenv("MITTEN_TEST_KERNEL") == "" {
		t.Skip("MITTEN_TEST_KERNEL is not set: run scripts/test")
	}
	t.Parallel()
	image := imagetest.Tiny(t)
	r := start(t, anyCommand+fmt.Sprintf("isolation: microvm\nmicrovm: {accel: tcg, warm: 1, kernel: %q, virtiofsd: %q}\npolicy: {limits: {memory: 512MiB, cpus: 1}}\nserve: {images: [%q]}\n",
		os.Getenv("MITTEN_TEST_KERNEL"), os.Getenv("MITTEN_TEST_VIRTIOFSD"), image))
	ann, pool := r.as("ann", token.Agent), r.Runtime.Sandbox().Pool
	nextGuest := func(last string) (pid string) {
		eventually(t, "another guest waits", func() bool {
			all := machines()
			if len(all) == 1 {
				pid = all[0]
			}
			return len(all) == 1 && pid != last && pool.Waiting() == 1
		})
		return pid
	}

	first := nextGuest("")
	smaller := ann.open(&api.CreateSessionRequest{Policy: must(structpb.NewStruct(object{"limits": object{"memory": "256MiB"}}))}).Id
	if ann.sh(smaller, "true"); len(machines()) != 2 || pool.Waiting() != 1 {
		t.Errorf("beside a session of another size there are the machines %v, and %d wait", machines(), pool.Waiting())
	}
	ann.closeSession(smaller)

	succeed(t, syscall.Kill(must(strconv.Atoi(first)), syscall.SIGKILL))
	second := nextGuest(first)

	opened := time.Now()
	id := ann.open(&api.CreateSessionRequest{Image: image}).Id
	if got := ann.sh(id, "echo $IMAGE $PWD; echo kept >f; chown user f; uname -r"); !strings.HasPrefix(got, "tiny /app\n") || !strings.Contains(os.Getenv("MITTEN_TEST_KERNEL"), strings.Fields(got)[2]) {
		t.Errorf("it printed %q", got)
	}
	age := time.Since(opened).Seconds()
	if uptime := must(strconv.ParseFloat(strings.Fields(ann.sh(id, "cat /proc/uptime"))[0], 64)); uptime <= age {
		t.Errorf("the session is over %.2f s old, and its guest only %.2f", age, uptime)
	}
	// Where QEMU has a cgroup v1 of its own, that bounds the virtiofsds too.
	for _, line := range strings.Fields(string(must(os.ReadFile("/proc/" + second + "/cgroup")))) {
		if _, name, own := strings.Cut(line, "/mitten-"); own && !strings.HasPrefix(line, "0::") {
			members := slices.DeleteFunc(must(filepath.Glob("/proc/[0-9]*/cgroup")), func(file string) bool {
				text, _ := os.ReadFile(file)
				return !strings.Contains(string(text), name)
			})
			if len(members) != 3 {
				t.Errorf("the cgroup %s has %v", line, members)
			}
		}
	}
	files := must(r.inUse(everyone)[0].owned().Source(t.Context()))
	thaw := must(files.Freeze())
	state := processField(second, "State")
	if thaw(); !strings.HasPrefix(state, "T") {
		t.Errorf("during a checkpoint its QEMU is %s", state)
	}
	must(ann.checkpoint(id, ""))
	ann.want(id, "cat f", "kept\n")
	ann.closeSession(id)
	if slices.Contains(machines(), second) {
		t.Error("the guest has outlived its session")
	}

	eventually(t, "the next guest boots", func() bool { return len(machines()) == 1 })
	if r.stop(); len(machines()) > 0 {
		t.Errorf("%v have outlived the server", machines())
	}
}
