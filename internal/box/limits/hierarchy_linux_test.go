package limits

import (
	"maps"
	"os"
	"os/exec"
	"strconv"
	"testing"
)

func TestFindCgroups(t *testing.T) {
	v1 := func(root, controllers string) string {
		return "31 25 0:27 " + root + " /cg/" + controllers + " rw,nosuid shared:9 - cgroup cgroup rw," + controllers + "\n"
	}
	v2 := func(root, at string) string {
		return "30 25 0:26 " + root + " " + at + " rw,nosuid - cgroup2 cgroup2 rw,nsdelegate\n"
	}
	type folders = map[string]string
	for name, c := range map[string]struct {
		membership, mounts string
		want               folders
	}{
		"v1": {
			"4:memory:/a/b\n3:cpu,cpuacct:/\n2:pids:/unmounted\n", v1("/", "memory") + v1("/", "cpu,cpuacct"),
			folders{"memory": "/cg/memory/a/b", "cpu": "/cg/cpu,cpuacct", "cpuacct": "/cg/cpu,cpuacct"},
		},
		"v1 beside v2": {
			"4:memory:/a\n0::/b\n", v1("/", "memory") + v2("/", "/cg/unified"),
			folders{"memory": "/cg/memory/a", unified: "/cg/unified/b"},
		},
		"v2":                            {"0::/user.slice/a.scope\n", v2("/", "/cg"), folders{unified: "/cg/user.slice/a.scope"}},
		"a colon in the name":           {"0::/a:b\n", v2("/", "/cg"), folders{unified: "/cg/a:b"}},
		"a container's own namespace":   {"0::/\n", v2("/", "/cg"), folders{unified: "/cg"}},
		"a container's subtree":         {"4:memory:/docker/a\n", v1("/docker/a", "memory"), folders{"memory": "/cg/memory"}},
		"beneath a container's subtree": {"0::/docker/a/job\n", v2("/docker/a", "/cg"), folders{unified: "/cg/job"}},
		"a sibling with a longer name":  {"0::/docker/ab\n", v2("/docker/a", "/cg"), nil},
		"outside the namespace":         {"0::/../other\n", v2("/", "/cg"), nil},
		"mounted above the namespace":   {"0::/\n", v2("/../..", "/cg"), nil},
		"another file system":           {"0::/\n", "25 1 0:22 / /cg rw - tmpfs cgroup2 rw\n", nil},
		"malformed lines":               {"0:\n", "30 25 - cgroup2\n\n", nil},
		"no /proc":                      {"", "", nil},
	} {
		t.Run(name, func(t *testing.T) {
			if got := findCgroups(c.membership, c.mounts); !maps.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestOnlyOurChildrenMayShareOurCgroup(t *testing.T) {
	child, ended := exec.CommandContext(t.Context(), "sleep", "60"), exec.Command("true")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = child.Wait() })
	if err := ended.Run(); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		pid  int
		want bool
	}{
		"a child":                      {child.Process.Pid, true},
		"one that has ended":           {ended.Process.Pid, true},
		"our parent":                   {os.Getppid(), false},
		"one in another PID namespace": {0, false},
	} {
		if got := new(cgroupFS).allOurs([]string{strconv.Itoa(os.Getpid()), strconv.Itoa(c.pid)}); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
