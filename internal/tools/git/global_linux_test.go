package git

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/mitten/mitten/policy"
)

func TestGitLFSFromTheGlobalConfig(t *testing.T) {
	if _, err := exec.LookPath("git-lfs"); err != nil {
		t.Skip("git-lfs is not installed")
	}
	// A distribution may set it up for every user, which would prove nothing.
	empty := t.TempDir() + "/gitconfig"
	if err := os.WriteFile(empty, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	s := start(t, func(p *policy.Policy) {
		if _, err := os.Stat("/etc/gitconfig"); err == nil {
			p.ReadPaths = append(p.ReadPaths, policy.Path{Path: empty, At: "/etc/gitconfig"})
		}
	})
	s.sh(`GIT_CONFIG_NOSYSTEM=1 git lfs install; git lfs track '*.bin'; head -c 300000 /dev/urandom >big.bin; cp big.bin ../big.bin`)
	s.ok("commit", args{"message": "Add", "all": true}, "big.bin")
	if blob := s.sh("git cat-file blob HEAD:big.bin | head -c 200"); !strings.Contains(blob, "size 300000") {
		t.Fatalf("the commit holds no pointer: %.40q", blob)
	}
	s.ok("checkout", args{"ref": "topic"}, "topic")
	s.equal(s.exists("big.bin"), false)
	s.ok("checkout", args{"ref": "main"}, "main")
	s.sh("cmp big.bin ../big.bin")
}

func TestAGlobalSettingIsHonouredOrNamed(t *testing.T) {
	const hook = `printf '#!/bin/sh\necho the hook ran >&2\n' >pre-commit; chmod +x pre-commit`
	for name, c := range map[string]struct{ setUp, want string }{
		"nothing":         {":", ""},
		"signing":         {"git config --global commit.gpgsign yes", "commit.gpgsign was not honoured"},
		"signing off":     {"git config --global commit.gpgsign false", ""},
		"a filter":        {"git config --global filter.strip.clean 'sed s/CANARY//'", `did not run: ["strip"]`},
		"hooks outside":   {"git config --global core.hooksPath '~/hooks'; mkdir ~/hooks; cd ~/hooks; " + hook, "core.hooksPath was not honoured"},
		"hooks in reach":  {"cd ../server; git config --global core.hooksPath $PWD; " + hook, "the hook ran"},
		"relative hooks":  {"git config --global core.hooksPath hooks; mkdir hooks; cd hooks; " + hook, "the hook ran"},
		"own attributes":  {"mkdir -p ~/.config/git; echo 'a text' >~/.config/git/attributes; printf 'x\\r\\n' >a", "CRLF will be replaced"},
		"no attributes":   {"printf 'x\\r\\n' >a", ""},
		"signing of tags": {"git config --global tag.gpgsign true", ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t)
			s.sh("echo two >>a; git add a; " + c.setUp)
			got := s.ok("commit", args{"message": "Change", "paths": []string{"a"}}, "Committed").(*commitOutput).Messages
			if !strings.Contains(got, c.want) || (got == "") != (c.want == "") || strings.Contains(got, "CANARY") {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
