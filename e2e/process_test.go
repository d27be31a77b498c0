//go:build linux

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// processReply has the fields of the process tools' outputs.
type processReply struct {
	ID, Stdout string
	Cursor     int64
	Running    bool
	Ports      map[string]string
	Left       []struct{ ID string } `json:"left_running"`
	Processes  []struct {
		ID      string
		Running bool
	}
}

func (a *mcpAgent) process(name string, args map[string]any) processReply {
	a.Helper()
	reply := a.call(name, args)
	var wire struct {
		IsError           bool
		StructuredContent processReply
	}
	if a.check(json.Unmarshal([]byte(reply.whole), &wire)); wire.IsError {
		a.Fatalf("%s: %s", name, reply.whole)
	}
	return wire.StructuredContent
}

func (a *mcpAgent) runningJobs() (ids []string) {
	for _, p := range a.process("process_list", nil).Processes {
		if p.Running {
			ids = append(ids, p.ID)
		}
	}
	return ids
}

func (h *mcpHost) connectWith(config string) *mcpAgent {
	h.write(h.home+"/mitten.yaml", config)
	return h.connectAs("", nil, "--config", h.home+"/mitten.yaml")
}

const fileServer = "python3 -u -m http.server 8000 --bind 127.0.0.1 2>/dev/null"

func (h *mcpHost) wantServed(address string) {
	h.Helper()
	response, err := http.Get("http://" + address + "/sum.go")
	h.check(err)
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); !strings.HasPrefix(string(body), "package sum") {
		h.Fatalf("%s serves %q", address, body)
	}
}

// wantUnpublished takes the port itself, which a listener that was left would prevent.
func (h *mcpHost) wantUnpublished(address string) {
	h.Helper()
	h.eventually(address+" is free", func() bool {
		listener, err := net.Listen("tcp", address)
		return err == nil && listener.Close() == nil
	})
}

// cgroups finds the server's cgroups by the descriptors that lock them.
func (a *mcpAgent) cgroups() (dirs []string) {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", a.server.Process.Pid))
	for _, fd := range descriptors {
		if target, _ := os.Readlink(fd); strings.HasPrefix(target, "/sys/fs/cgroup/") && strings.HasPrefix(filepath.Base(target), "mitten-") {
			dirs = append(dirs, target)
		}
	}
	return dirs
}

func (h *mcpHost) hasMounts(pid string) bool {
	mounts, _ := os.ReadFile("/proc/" + pid + "/mountinfo")
	return strings.Contains(string(mounts), filepath.Dir(h.workspace)+"/")
}

func TestProcessesEndWithMitten(t *testing.T) {
	for name, end := range waysToEnd {
		t.Run(name, func(t *testing.T) {
			h := newMCPHost(t)
			h.write(h.home+"/tools/leave/tool.yaml", leavingTool)
			agent := h.connectWith("shell: {unlisted: allow}\ntools_dir: ./tools\n")
			server := agent.process("process_start", map[string]any{"command": "trap '' TERM; " + fileServer, "publish": []int{8000}})
			agent.process("process_output", map[string]any{"id": server.ID, "wait_seconds": 60})
			agent.shell("setsid sleep 987 &")
			agent.process("leave", nil)
			h.wantServed(server.Ports["8000"])
			h.eventually("both daemons run", func() bool { return agent.sleepers() == 2 })
			processes, cgroups := agent.descendants(), agent.cgroups()
			mounted := false
			for pid := range processes {
				mounted = mounted || h.hasMounts(pid)
			}
			if doctor, _ := h.command(binary, "doctor", "--state", h.state).Output(); !mounted || len(cgroups) == 0 && strings.Contains(string(doctor), "  cgroup v") {
				t.Fatalf("control: mounts seen: %v; cgroups: %v\n%s", mounted, cgroups, doctor)
			}

			h.check(end(agent))
			_ = agent.wait() // a signal is an error
			for pid, command := range processes {
				h.eventually(command+" has ended", func() bool { return commandLine(pid) == "" && !h.hasMounts(pid) })
			}
			h.wantUnpublished(server.Ports["8000"])
			if h.hasMounts("self") {
				t.Error("the host has a mount of the session's")
			}
			remains := func() bool {
				folders, _ := os.ReadDir(h.state + "/sessions")
				return len(folders) > 0 || slices.ContainsFunc(cgroups, func(dir string) bool { _, err := os.Stat(dir); return err == nil })
			}
			if name == "SIGKILL" {
				// The kernel may hold a dead process in its cgroup for a moment.
				h.eventually("a later start has swept up", func() bool {
					h.check(h.command(binary, "call", "--state", h.state, "system:shell", "command=true").Run())
					return !remains()
				})
			} else if remains() {
				t.Errorf("a session folder remains, or one of %v", cgroups)
			}
		})
	}
}

func TestRunPublishes(t *testing.T) {
	h := newMCPHost(t)
	run := h.command(binary, "run", "--state", h.state, "--publish", "0:8000", "--", "sh", "-c", "exec "+fileServer)
	out, err := run.StdoutPipe()
	h.check(err)
	run.Stderr = run.Stdout
	h.check(run.Start())
	t.Cleanup(func() { _ = run.Process.Kill() })
	var address string
	for lines := bufio.NewScanner(out); lines.Scan() && !strings.Contains(lines.Text(), "Serving"); {
		if _, at, found := strings.Cut(lines.Text(), "port 8000 is published at "); found {
			address = at
		}
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil || host != "127.0.0.1" {
		t.Fatalf("published at %q", address)
	}
	h.wantServed(address)

	try := func(spec string) (int, string) {
		other := h.command(binary, "run", "--state", h.state, "--publish", spec, "--", "true")
		said, _ := other.CombinedOutput()
		return other.ProcessState.ExitCode(), string(said)
	}
	for spec, want := range map[string]string{port: "takes any free port", "http": "is not a port", "70000": "is not a port", "0": "is not a port"} {
		if code, said := try(spec); code != 125 || !strings.Contains(said, want) {
			t.Errorf("--publish %s: exit code %d: %s", spec, code, said)
		}
	}
	h.check(run.Process.Signal(syscall.SIGTERM))
	_ = run.Wait() // it reports the signal
	h.wantUnpublished(address)
	if code, said := try(port); code != 0 || !strings.Contains(said, address) {
		t.Errorf("once the port is free: exit code %d: %s", code, said)
	}
}

const leavingTool = `name: leave
description: Leave a daemon.
parameters: {type: object}
run: [sh, -c, "setsid sleep 987 >/dev/null & echo {}"]
`

// wantAdoption calls a tool that leaves one daemon each time.
func (a *mcpAgent) wantAdoption(name string, args map[string]any) {
	var ids []string
	leave := func() {
		left := a.process(name, args).Left
		if len(left) != 1 {
			a.Fatalf("%s %v: left_running is %v", name, args, left)
		}
		ids = append(ids, left[0].ID)
		a.eventually("the daemon runs", func() bool { return a.sleepers() == len(ids) })
	}
	leave()
	leave()
	for len(ids) > 0 {
		if listed := a.runningJobs(); !slices.Equal(listed, ids) {
			a.Fatalf("%v are listed, want %v", listed, ids)
		}
		a.process("process_stop", map[string]any{"id": ids[0]})
		if ids = ids[1:]; a.sleepers() != len(ids) {
			a.Fatalf("%d daemons run after a stop, want %d", a.sleepers(), len(ids))
		}
	}
}

func TestAFolderToolsDaemonIsAdopted(t *testing.T) {
	h := newMCPHost(t)
	h.write(h.home+"/tools/leave/tool.yaml", leavingTool)
	h.connectWith("tools_dir: ./tools\n").wantAdoption("leave", nil)
}

func TestACallSaysThatItsProcessesEnd(t *testing.T) {
	h := newMCPHost(t)
	for call, warns := range map[[2]string]bool{
		{"process:start", "command=sleep 987"}: true, {"system:shell", "command=sleep 987 &"}: true, {"system:shell", "command=true"}: false,
	} {
		out, err := h.command(binary, "call", "--state", h.state, call[0], call[1]).CombinedOutput()
		if err != nil || strings.Contains(string(out), "the session ends with this call") != warns {
			t.Errorf("%s: %s (%v)", call, out, err)
		}
	}
}

func TestAnIdleSessionEndsTheServer(t *testing.T) {
	h := newMCPHost(t)
	control, idle := h.connectWith("{}"), h.connectWith("session: {idle_timeout: 20s}")
	idle.process("process_start", map[string]any{"command": "sleep 987"})
	h.eventually("the process runs", func() bool { return idle.sleepers() == 1 })
	processes := idle.descendants()
	t.Parallel() // the time passes while the other tests run
	h.eventually("the server exits", func() bool { return commandLine(fmt.Sprint(idle.server.Process.Pid)) == "" })
	h.check(idle.wait())
	for pid, command := range processes {
		if command != "" && commandLine(pid) == command { // by now another may have its id
			t.Errorf("%s still runs", command)
		}
	}
	control.process("process_list", nil)
}
