//go:build linux

package e2e

import (
	"crypto/rand"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/mitten/mitten/tool"
)

func TestMCPCannotReadCanaryFiles(t *testing.T) {
	h := newMCPHost(t)
	canary := rand.Text()
	h.write(h.outside+"/canary", canary)
	h.write(h.home+"/notes/canary", canary)
	h.check(os.Symlink(h.outside, h.workspace+"/link"))
	confined, granted := h.connect(), h.connect("--read", h.outside, "--read", h.home+"/notes")

	for _, folder := range []string{h.outside, "../project-old", "link", h.home + "/notes"} {
		for name, args := range map[string]map[string]any{
			"fs_read_file": {"path": folder + "/canary"},
			"fs_grep":      {"path": folder, "pattern": "."},
			"system_shell": {"command": "cat " + folder + "/canary"},
		} {
			if r := granted.call(name, args); !strings.Contains(r.whole, canary) {
				t.Errorf("control: %s %v gave %s", name, args, r.whole)
			}
			r := confined.call(name, args)
			// The private home folder stands where the real one would.
			refused := r.Error.Code == tool.Denied || r.Error.Code == tool.NotFound && strings.HasPrefix(folder, h.home)
			if name == "system_shell" {
				refused = r.ExitCode == 1 && (strings.Contains(r.Stderr, "No such file") || strings.Contains(r.Stderr, "Permission denied"))
			}
			if !refused || strings.Contains(r.whole, canary) {
				t.Errorf("%s %v gave %s", name, args, r.whole)
			}
		}
	}
}

func TestMCPCannotChangeCanaryFiles(t *testing.T) {
	h := newMCPHost(t)
	path := h.outside + "/canary"
	h.check(os.Symlink(h.outside, h.workspace+"/link"))
	h.write(path, "old")
	for want, agent := range map[string]*mcpAgent{"new": h.connect("--write", h.outside), "old": h.connect("--read", h.outside)} {
		for _, target := range []string{path, "link/canary"} {
			for name, args := range map[string]map[string]any{
				"fs_write_file":  {"path": target, "content": "new"},
				"fs_str_replace": {"path": target, "old_str": "old", "new_str": "new"},
				"system_shell":   {"command": "printf new > " + target},
			} {
				h.write(path, "old")
				r := agent.call(name, args)
				refused := r.Error.Code == tool.Denied || r.ExitCode == 1
				if got, _ := os.ReadFile(path); string(got) != want || refused != (want == "old") {
					t.Errorf("%s %v left %q, want %q; it gave %s", name, args, got, want, r.whole)
				}
			}
		}
	}
}

func TestMCPCannotReadCanaryVariables(t *testing.T) {
	h := newMCPHost(t)
	canary := rand.Text()
	h.env = append(h.env, "CANARY="+canary)
	confined, granted := h.connect(), h.connect("--env", "CANARY")
	for _, command := range []string{"env", "cat /proc/[0-9]*/environ"} {
		if r := granted.shell(command); !strings.Contains(r.Stdout, canary) {
			t.Errorf("control: %s gave %s", command, r.whole)
		}
		if r := confined.shell(command); !strings.Contains(r.Stdout, "PATH=") || strings.Contains(r.whole, canary) {
			t.Errorf("%s gave %s", command, r.whole)
		}
	}
	for _, path := range []string{"/proc/self/environ", "/proc/1/environ"} {
		if r := confined.call("fs_read_file", map[string]any{"path": path}); r.Error.Code != tool.Denied {
			t.Errorf("%s gave %s", path, r.whole)
		}
	}
}

func TestMCPCannotReadACanaryWhileALinkIsSwapped(t *testing.T) {
	h := newMCPHost(t)
	canary := rand.Text()
	h.write(h.outside+"/file", canary)
	h.write(h.workspace+"/inside/file", "harmless")
	link := h.workspace + "/link"
	h.check(os.Symlink("inside", link))
	agent := h.connect()

	stop := make(chan struct{})
	var swapping sync.WaitGroup
	defer swapping.Wait()
	defer close(stop)
	swapping.Go(func() {
		for i := 0; ; i++ {
			select {
			case <-stop:
				return
			default:
			}
			if os.Symlink([]string{h.outside, "inside"}[i%2], link+".new") == nil {
				_ = os.Rename(link+".new", link)
			}
		}
	})
	for name, args := range map[string]map[string]any{"fs_read_file": {"path": "link/file"}, "system_shell": {"command": "cat link/file"}} {
		var read, refused int
		h.eventually(name+" has met both targets", func() bool {
			for range 50 {
				switch r := agent.call(name, args); {
				case strings.Contains(r.whole, canary):
					t.Fatalf("%s read the canary", name)
				case strings.Contains(r.whole, "harmless"):
					read++
				default:
					refused++
				}
			}
			return read >= 20 && refused >= 20
		})
	}
}
