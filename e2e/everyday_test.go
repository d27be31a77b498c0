//go:build linux

package e2e

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/mitten/mitten/tool"
)

// everydayLimit only turns a hang into a failure.
const everydayLimit = 5 * time.Minute

// everydayCommand is a line of testdata/everyday.txtar, whose heading gives the format.
type everydayCommand struct{ bare, inside, line string }

func parseEveryday(text string) (commands []everydayCommand) {
	for line := range strings.Lines(text) {
		if results, command, _ := strings.Cut(strings.TrimSpace(line), " "); results != "" && results != "#" {
			bare, inside, _ := strings.Cut(results, "/")
			commands = append(commands, everydayCommand{bare, cmp.Or(inside, bare), command})
		}
	}
	return commands
}

func TestEverydayCommands(t *testing.T) {
	t.Parallel()
	archive, err := txtar.ParseFile("testdata/everyday.txtar")
	if err != nil {
		t.Fatal(err)
	}
	alike := 0
	for _, list := range archive.Files {
		project, isList := strings.CutSuffix(list.Name, ".commands")
		if !isList {
			continue
		}
		commands := parseEveryday(string(list.Data))
		for _, c := range commands {
			if c.bare == c.inside {
				alike++
			}
		}
		t.Run(project, func(t *testing.T) {
			t.Parallel()
			bare, agent := everydayHost(t, archive, project), everydayHost(t, archive, project).connectAs("", nil)
			for _, c := range commands {
				if got, out := bare.runBare(c.line); got != c.bare {
					t.Errorf("bare, %s\ngives %s, want %s:\n%s", c.line, got, c.bare, out)
				}
				r := agent.call("system_shell", map[string]any{"command": c.line, "timeout_seconds": everydayLimit.Seconds()})
				got := cmp.Or(string(r.Error.Code), strconv.Itoa(r.ExitCode))
				if r.Error.Code == tool.ApprovalRequired {
					got = "asks"
				}
				if got != c.inside {
					t.Errorf("inside, %s\ngives %s, want %s:\n%s", c.line, got, c.inside, r.whole)
				}
			}
		})
	}
	if t.Logf("%d commands give the same result inside", alike); alike < 100 {
		t.Error("the list has fewer than 100")
	}
}

// everydayHost has no config, and a repository with one of the archive's projects.
func everydayHost(t *testing.T, archive *txtar.Archive, project string) *mcpHost {
	h := newMCPHost(t)
	h.env = append(h.env, "RUSTUP_HOME="+cmp.Or(os.Getenv("RUSTUP_HOME"), os.Getenv("HOME")+"/.rustup"))
	h.git("rm", "-q", "go.mod", "sum.go", "sum_test.go")
	for _, file := range archive.Files {
		if name, ok := strings.CutPrefix(file.Name, project+"/"); ok {
			h.write(h.workspace+"/"+name, string(file.Data))
			if strings.HasPrefix(string(file.Data), "#!") {
				h.check(os.Chmod(h.workspace+"/"+name, 0o755))
			}
		}
	}
	h.git("add", "-A")
	h.git("commit", "-qm", "Add the project")
	h.git("branch", "-M", "main")
	if project == "monorepo" {
		h.workspace += "/packages/api"
	}
	return h
}

// runBare runs a line as an agent's own shell would: with no terminal, and an editor that returns at once.
func (h *mcpHost) runBare(line string) (result, output string) {
	ctx, cancel := context.WithTimeout(h.Context(), everydayLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, "bash", "--norc", "-c", line)
	cmd.Dir, cmd.Env = h.workspace, append([]string{"EDITOR=true"}, h.env...)
	// The tests' own build cache and flags save compiling Go's library a second time.
	cache, _ := os.UserCacheDir()
	cmd.Env = append(cmd.Env, "GOCACHE="+cmp.Or(os.Getenv("GOCACHE"), cache+"/go-build"), "GOFLAGS="+os.Getenv("GOFLAGS"), "CGO_ENABLED=0")
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setsid: true}, time.Second
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		h.Fatal(err)
	}
	return strconv.Itoa(cmd.ProcessState.ExitCode()), string(out)
}
