//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// runsc returns the runtime that scripts/test has chosen.
func runsc(t *testing.T) string {
	path := os.Getenv("MITTEN_TEST_RUNSC")
	if path == "" {
		t.Skip("MITTEN_TEST_RUNSC is not set: run scripts/test")
	}
	return path
}

func TestEveryKindOfToolWorksUnderGVisor(t *testing.T) {
	runtimes := []string{runsc(t)}
	if system, err := exec.LookPath("runsc"); err == nil && system != runtimes[0] && os.Geteuid() == 0 {
		runtimes = append(runtimes, system)
	}
	for _, path := range runtimes {
		version, _ := exec.Command(path, "--version").Output()
		t.Run(strings.Fields(string(version))[2], func(t *testing.T) {
			useEveryTool(t, fmt.Sprintf("isolation: gvisor\ngvisor: {path: %q}\n", path), "{}", "gVisor", "runsc-sandbox", nil)
		})
	}
}

func TestAServerKeepsUsersApartUnderGVisor(t *testing.T) {
	h := newMCPHost(t)
	h.write(h.home+"/mitten.yaml", fmt.Sprintf("isolation: gvisor\ngvisor: {path: %q}", runsc(t)))
	d := h.startDaemon(true, "--listen", "127.0.0.1:0", "--config", h.home+"/mitten.yaml")
	owner, stranger := tokenText.FindString(d.greeting), h.tokenFor("agent")
	shell := func(line string) string {
		return fmt.Sprintf(`{"tool": "system:shell", "arguments": {"command": %q}}`, line)
	}

	d.want(owner, "CallTool", shell("echo canary > note; grep -c ' / 9p ' /proc/mounts"), `"1\n"`)
	notes, _ := filepath.Glob(h.state + "/users/*/*/note")
	if len(notes) != 1 {
		t.Fatalf("the host has %q", notes)
	}
	read := shell("cat '" + notes[0] + "'")
	d.want(owner, "CallTool", read, `"canary\n"`)
	d.want(stranger, "CallTool", read, "No such file")
	h.check(d.cmd.Process.Signal(syscall.SIGTERM))
	h.check(d.cmd.Wait())
}

func TestOneToolChoosesGVisor(t *testing.T) {
	h := newMCPHost(t)
	a := h.connectWith(fmt.Sprintf("shell: {unlisted: allow}\ngvisor: {path: %q}\n%s", runsc(t), h.offerKernelTools("isolation: gvisor")))
	a.wantKernel("gVisor", "kernel", "act", "s_act")
	if got := a.succeeds("grep -c ' / 9p ' /proc/mounts || :"); got != "0" {
		t.Errorf("the shell runs under gVisor too: %s", got)
	}
}

func TestNoToolLeavesGVisor(t *testing.T) {
	h := newMCPHost(t)
	h.write(h.home+"/tools/plain/tool.yaml", "{description: Plain., run: [echo, '424242'], isolation: namespaces}")
	h.write(h.home+"/mitten.yaml", "tools_dir: ./tools")
	for kind, want := range map[string]string{"namespaces": "424242", "gvisor": "remove its isolation key"} {
		out, err := h.command(binary, "call", "--state", h.state, "--config", h.home+"/mitten.yaml", "--isolation", kind, "plain", "{}").CombinedOutput()
		if !strings.Contains(string(out), want) || (err == nil) != (kind == "namespaces") {
			t.Errorf("under %s: %v: %s", kind, err, out)
		}
	}
}

func TestNoSandboxReplacesTheGVisorRuntime(t *testing.T) {
	h := newMCPHost(t)
	h.write(h.workspace+"/runsc", "")
	for config, want := range map[string]int{"": 0, "gvisor: {path: " + h.workspace + "/runsc}": 1} {
		h.write(h.home+"/mitten.yaml", config)
		run := h.command(binary, "run", "--state", h.state, "--config", h.home+"/mitten.yaml", "--", "cp", "sum.go", "runsc")
		if out, _ := run.CombinedOutput(); run.ProcessState.ExitCode() != want || strings.Contains(string(out), "Read-only") != (want == 1) {
			t.Errorf("with %q: %v: %s", config, run.ProcessState, out)
		}
	}
}

func TestDoctorAndReviewSayWhatGVisorRefuses(t *testing.T) {
	h := newMCPHost(t)
	h.write(h.home+"/tools/plain/tool.yaml", "{name: plain, description: Plain., run: [cat], isolation: namespaces}")
	report := func(command, config string) (found []string) {
		h.write(h.home+"/mitten.yaml", fmt.Sprintf("isolation: gvisor\ngvisor: {path: %q}\ntools_dir: ./tools\n%s", runsc(t), config))
		out, _ := h.command(binary, command, "--json", "--state", h.state, "--config", h.home+"/mitten.yaml").Output()
		var parsed struct {
			Checks   []struct{ Status, Name, Detail, Fix string }
			Findings []struct{ ID, Subject, Message, Fix string }
		}
		h.check(json.Unmarshal(out, &parsed))
		for _, c := range parsed.Checks {
			found = append(found, strings.Join([]string{c.Status, c.Name, c.Detail, c.Fix}, "|"))
		}
		for _, f := range parsed.Findings {
			found = append(found, strings.Join([]string{f.ID, f.Subject, f.Message, f.Fix}, "|"))
		}
		return found
	}
	const execPaths = "policy: {exec_paths: [/bin/cat]}"
	for _, c := range []struct {
		command, config string
		want            []string
		unwanted        string
	}{
		{"doctor", "", []string{"ok|gvisor|runsc version", "ok|command", "weaker|memory", "weaker|refusals"}, "failed|"},
		{"doctor", execPaths, []string{"failed|sandbox|gVisor cannot enforce exec_paths: the host does not see what a guest runs|remove exec_paths"}, "ok|gvisor"},
		{"review", "", []string{"isolation-gap|refusals", "isolation-lowered|plain: policy"}, "isolation-refuses"},
		{"review", execPaths, []string{"isolation-refuses|policy|gVisor cannot enforce exec_paths"}, "isolation-unavailable"},
	} {
		found := report(c.command, c.config)
		for _, start := range append(c.want, c.unwanted) {
			if slices.ContainsFunc(found, func(line string) bool { return strings.HasPrefix(line, start) }) == (start == c.unwanted) {
				t.Errorf("%s with %q is wrong about %q:\n%s", c.command, c.config, start, strings.Join(found, "\n"))
			}
		}
	}
}
