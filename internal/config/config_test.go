package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/policy"
)

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func load(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Load(write(t, text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestEveryKey(t *testing.T) {
	t.Setenv("HOME", "/home/me")
	t.Setenv("OUT", "/srv/out")
	c, err := Load("testdata/config.yaml")
	if err != nil {
		t.Fatal(err)
	}
	want := policy.ForTools("/w").AllowRead("/home/me/datasets").AllowWrite("/srv/out/reports").AllowExec("/usr/bin").
		Hide("secrets").WithTimeout(90 * time.Second).AllowSpawn(false).PassEnv("CI").
		WithLimits(policy.Limits{Memory: 2 * policy.GiB, CPUs: 1.5, CPUTime: time.Minute, OpenFiles: 4096, FileSize: policy.GiB})
	want.ReadPaths = append(want.ReadPaths, policy.Path{Path: "/srv/données", NonRecursive: true, At: "/mnt/data"})
	want.Network.Allow = []policy.Destination{{Host: "api.example.com"}, {Host: "*.example.org", Port: 443}, {Host: "localhost", Port: 5432}}
	want.Hosts = map[string]string{"api.example.com": "192.0.2.1"}
	want.MaxTimeout = 10 * time.Minute
	want.Flags = policy.Flags{AllowSystemRead: true, AllowHome: true}
	if diff := cmp.Diff(want, c.PolicyFor("/w")); diff != "" {
		t.Error(diff)
	}
	if !filepath.IsAbs(c.Path) || !c.TimeoutGiven || !slices.Equal(c.EnabledTools, []string{"fs:*", "system:shell"}) ||
		!cmp.Equal(c.Shell, Shell{Allow: []string{"mytool"}, Unlisted: "deny"}) {
		t.Errorf("got %+v", c)
	}
}

func TestNothingGivenIsTheDefault(t *testing.T) {
	for _, c := range []*Config{Default(), load(t, ""), load(t, "{}"), load(t, "policy:\n  limits:\nshell:\n")} {
		if diff := cmp.Diff(policy.ForTools("/w"), c.PolicyFor("/w")); diff != "" {
			t.Error(diff)
		}
		if c.EnabledTools != nil || c.TimeoutGiven || c.Shell.Unlisted != "auto" {
			t.Errorf("got %+v", c)
		}
	}
}

func TestAnEmptyToolListEnablesNone(t *testing.T) {
	for _, text := range []string{"enabled_tools: []", "enabled_tools:\n# - fs:glob\n"} {
		if got := load(t, text).EnabledTools; got == nil || len(got) > 0 {
			t.Errorf("%q gives %#v, want an empty list", text, got)
		}
	}
}

func TestReadOnlyWorkspace(t *testing.T) {
	p := load(t, "workspace: read\npolicy: {write_paths: [out]}").PolicyFor("/w")
	if !slices.Equal(p.ReadPaths, []policy.Path{{Path: "/w"}}) || !slices.Equal(p.WritePaths, []policy.Path{{Path: "out"}}) {
		t.Errorf("reads %v and writes %v", p.ReadPaths, p.WritePaths)
	}
}

func TestPolicyFileIsLaidOver(t *testing.T) {
	const base = "policy: {read_paths: [/a], network: [a.test], hosts: {a.test: 192.0.2.1}, limits: {cpus: 2}}"
	for text, change := range map[string]func(*policy.Policy){
		"read_paths: [/b, /a]":       func(p *policy.Policy) { *p = p.AllowRead("/b") },
		"policy: {read_paths: [/b]}": func(p *policy.Policy) { *p = p.AllowRead("/b") },
		"read_paths: []":             func(*policy.Policy) {},
		"network: [full]":            func(p *policy.Policy) { p.Network.Full = true },
		"network: none":              func(p *policy.Policy) { p.Network.Allow = nil },
		"hosts: {b.test: 192.0.2.2}": func(p *policy.Policy) { p.Hosts["b.test"] = "192.0.2.2" },
		"limits: {processes: 0}":     func(p *policy.Policy) { p.Limits.Processes = 0 },
		"timeout: 1h":                func(p *policy.Policy) { p.Timeout, p.MaxTimeout = time.Hour, time.Hour },
		"max_timeout: 1s":            func(p *policy.Policy) { p.Timeout, p.MaxTimeout = time.Second, time.Second },
		`{"timeout": null}`:          func(p *policy.Policy) { p.Timeout = 0 },
	} {
		c := load(t, base)
		want := c.PolicyFor("/w")
		change(&want)
		if err := c.AddPolicyFile(write(t, text)); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, c.PolicyFor("/w")); diff != "" {
			t.Errorf("%s:\n%s", text, diff)
		}
	}
}

func TestErrorsNameTheFileAndLine(t *testing.T) {
	for text, want := range map[string]string{
		"secrets:\n  T: {from_env: A}":                   "line 2: secrets.T: it has no hosts",
		"secrets:\n  T:\n    from_env: A\n    hosts: []": "line 4: secrets.T: it has no hosts",
		"secrets:\n  T: {hosts: [a.test]}":               "line 2: secrets.T: give exactly one",
		"secrets:\n  T: {from_env: A, from_file: b}":     "line 2: secrets.T: give exactly one",
		"secrets:\n  T: {from_command: []}":              "line 2: secrets.T: name a program",
		"secrets:\n  T:\n    from_env: a-b":              "line 3: secrets.T: expected a variable's name",
		"secrets:\n  T: {from_env: A, hosts: [full]}":    "line 2: secrets.T: a secret cannot go to every host",
		"secrets:\n  PATH: {}":                           "line 2: secrets: programs need PATH",
		"web:\n  search_url: example.com":                "line 2: web.search_url: expected a whole URL",
		"polcy: {}":                                      `line 1: unknown key "polcy"; did you mean "policy"?`,
		"policy:\n  limits:\n    memroy: 1G":             `line 3: policy.limits: unknown key "memroy"; did you mean "memory"?`,
		"policy:\n  limits:\n    processes: -1":          "line 3: policy: limits.processes: must be",
		"policy:\n  max_timeout: 1m\n  timeout: 2m":      "line 3: policy: timeout: 2m is above max_timeout",
		"policy:\n  workspace: /":                        "line 2: policy: a policy file does not choose the workspace",
		"policy:\n  read_paths:\n  - ${MITTEN_UNSET}":    "line 3: the variable MITTEN_UNSET is not set",
		"\nisolation: docker":                            `line 2: isolation: "docker" is not namespaces, gvisor, microvm or landlock`,
		"microvm:\n  accel: hvf":                         `line 2: microvm.accel: "hvf" is not kvm or tcg`,
		"microvm:\n  kernel: vmlinuz":                    "line 2: microvm.kernel: give an absolute path",
		"microvm:\n  qemu: qemu-kvm":                     "line 2: microvm.qemu: give an absolute path",
		"microvm:\n  virtiofsd: ./virtiofsd":             "line 2: microvm.virtiofsd: give an absolute path",
		"microvm:\n  warm: 65":                           "line 2: microvm.warm: give a number of guests from 0 to 64",
		"microvm:\n  warm: -1":                           "line 2: microvm.warm: give a number of guests from 0 to 64",
		"workspace: /srv":                                `line 1: workspace: "/srv" is not write or read`,
		"shell:\n  unlisted: yes":                        `line 2: shell.unlisted: "yes" is not auto, ask, allow or deny`,
		"shell: {allow: [git status]}":                   "line 1: shell.allow: \"git status\" is not a command's name",
		`enabled_tools: ["fs:["]`:                        `line 1: enabled_tools: "fs:[" is not a tool's name`,
	} {
		path := write(t, text)
		if _, err := Load(path); err == nil || !strings.HasPrefix(err.Error(), path+": "+want) {
			t.Errorf("%q: got the error %v, want %q", text, err, want)
		}
	}
}

func TestLocations(t *testing.T) {
	t.Setenv("HOME", "/home/me")
	t.Setenv("XDG_CONFIG_HOME", "relative")
	t.Setenv("XDG_STATE_HOME", "/state")
	for _, name := range []string{"DOCKER_CONFIG", "REGISTRY_AUTH_FILE", "XDG_RUNTIME_DIR"} {
		t.Setenv(name, "relative")
	}
	if got, want := []string{DefaultPath(), DefaultState()}, []string{"/home/me/.config/mitten/config.yaml", "/state/mitten"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}

	c, extra := load(t, ""), write(t, "")
	if err := c.AddPolicyFile(extra); err != nil {
		t.Fatal(err)
	}
	program, _ := os.Executable()
	c.GVisor.Path = "/absent/runsc"
	want := []string{c.Path, DefaultPath(), program, extra, "/absent/runsc", "/absent/gvisor-bin",
		"/home/me/.docker/config.json", "/home/me/.config/containers/auth.json", "/home/me/.docker/bin"}
	want = append(want, box.MicroVM(c.MicroVM).Places()...)
	if got := Protected(new(hostfs.Reader), c); !slices.Equal(got, want) {
		t.Errorf("protects %q, want %q", got, want)
	}
	c.GVisor.Path = ""
	if got := Protected(new(hostfs.Reader), c); !slices.Contains(got, "/usr/local/bin/runsc") || !slices.Contains(got, "/usr/bin/runsc") {
		t.Errorf("protects %q, and not the usual places of runsc", got)
	}
}
