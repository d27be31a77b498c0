//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/mitten/mitten/internal/image/imagetest"
)

func TestTheGuideForACodingAgent(t *testing.T) {
	newMCPHost(t).follow("coding-agent.md")
}

func TestTheGuideForEvaluations(t *testing.T) {
	h := newMCPHost(t)
	packages := os.Getenv("MITTEN_TEST_E2B")
	if packages == "" {
		t.Skip("needs $MITTEN_TEST_E2B, from scripts/test")
	}
	sdk, err := filepath.Abs("../sdk/python/src")
	h.check(err)
	h.env = append(h.env, "PATH="+packages+"/venv/bin:"+os.Getenv("PATH"), "PYTHONPATH="+sdk, "PYTHONDONTWRITEBYTECODE=1", "E2B_DOMAIN=localhost")
	h.follow("evaluations.md", "python:3.13-slim", imagetest.Debian(t), "7420", h.reservePort())
}

func TestTheGuideForATeam(t *testing.T) {
	h := newMCPHost(t)
	h.follow("team.md", "7420", h.reservePort(), "8443", h.reservePort(), "0.0.0.0", "127.0.0.1")
}

var (
	installSection = regexp.MustCompile(`(?s)\n## Install\n.*?\n## `)
	codeBlock      = regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```")
	refusedCommand = regexp.MustCompile(`(?m)^(.*?) +# refused$`)
)

// follow runs a guide's commands in one shell, after some replacements. Each must succeed, or
// fail if it is marked as refused. A block that starts with a file's name is saved there. Each line
// of a text block must be in the output of the commands before it, with … for any text.
// The section on installing is left to scripts/installed.sh.
func (h *mcpHost) follow(guide string, replacements ...string) {
	const mark = "--- the guide shows the output ---"
	page, err := os.ReadFile("../docs/guides/" + guide)
	h.check(err)
	text := strings.NewReplacer(replacements...).Replace(installSection.ReplaceAllString(string(page), "\n## "))

	script := "set -eo pipefail; trap 'echo \"failed: $BASH_COMMAND\"; tail server.log' ERR; PATH=" + filepath.Dir(binary) + ":$PATH; cd\n"
	var shown []string
	for _, block := range codeBlock.FindAllStringSubmatch(text, -1) {
		switch language, body := block[1], block[2]; language {
		case "sh":
			script += refusedCommand.ReplaceAllString(body, `if $1; then false; fi`)
		case "text":
			script, shown = script+"echo "+mark+"\n", append(shown, body)
		case "yaml", "python":
			file, _, _ := strings.Cut(strings.TrimPrefix(body, "# "), "\n")
			script += fmt.Sprintf("install -D -m 644 /dev/stdin %s <<'END'\n%sEND\n", file, body)
		}
	}
	// To a file, since a server that a failed script leaves would hold a pipe open.
	log, err := os.Create(h.TempDir() + "/output")
	h.check(err)
	defer log.Close()
	shell := h.command("bash", "-c", script)
	shell.Stdout, shell.Stderr, shell.SysProcAttr = log, log, &syscall.SysProcAttr{Setsid: true}
	h.check(shell.Start())
	defer func() { _ = syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) }()
	failure := shell.Wait()
	output, err := os.ReadFile(log.Name())
	h.check(err)
	if failure != nil || len(shown) == 0 {
		h.Fatalf("%v:\n%s", failure, output)
	}
	for i, printed := range strings.Split(string(output), mark)[:len(shown)] {
		for line := range strings.Lines(shown[i]) {
			if !regexp.MustCompile(strings.ReplaceAll(regexp.QuoteMeta(strings.TrimSpace(line)), "…", ".*")).MatchString(printed) {
				h.Errorf("the guide shows %q, but the commands printed:\n%s", line, printed)
			}
		}
	}
}
