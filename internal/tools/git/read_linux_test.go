package git

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

func TestStatusAndDiff(t *testing.T) {
	s := start(t)
	s.ok("status", nil, "0 ahead of origin/main and 0 behind\nNo changes.")
	s.ok("diff", nil, "No differences.")
	s.sh(`git commit -qm Empty --allow-empty; git mv a 'a 2'; echo two >>b; printf '\0' >bin; git add bin; mkdir sub; touch sub/c`)

	got := s.ok("status", args{"repo": "sub"}, "staged, renamed: a -> a 2").(*statusOutput)
	s.equal(got.Staged, []change{{"a 2", "renamed", "a"}, {"bin", "added", ""}})
	s.equal(got.Unstaged, []change{{"b", "modified", ""}})
	s.equal([]any{got.Untracked, got.Ahead, got.Clean, got.Head}, []any{[]string{"sub/"}, 1, false, s.sh("git rev-parse HEAD")})

	s.equal(s.ok("diff", nil, " one\n+two\n").(*diffOutput).Files, []fileStat{{Path: "b", Added: 1}})
	s.ok("diff", args{"context": 0, "repo": "sub", "paths": []string{"b"}}, "@@ -1,0 +2 @@")
	s.ok("diff", args{"staged": true, "stat": true}, "a -> a 2 (+0 -0)\nbin (binary)\n")
	s.ok("diff", args{"ref": "HEAD", "paths": []string{s.workspace + "/b"}}, "+two")
	s.ok("diff", args{"ref": "origin/main...HEAD"}, "No differences.")
	s.fails("diff", args{"ref": "nowhere"}, tool.NotFound, "nowhere")
	s.fails("diff", args{"paths": []string{"../other/a"}}, tool.InvalidArguments, "outside")
}

func TestLog(t *testing.T) {
	s := start(t)
	s.sh(`echo two >>b; git commit -qam $'Change b\n\nBecause.' --author 'Bo <bo@example.com>' --date 2020-01-02T03:04:05+01:00`)
	got := s.ok("log", args{"limit": 1, "body": true}, "2020-01-02 Bo: Change b\n    Because.\n[older").(*logOutput)
	s.equal(got.Commits, []logEntry{{s.sh("git rev-parse HEAD"), "Bo", "bo@example.com", "2020-01-02T03:04:05+01:00", "Change b", "Because."}})
	for subject, selections := range map[string][]args{
		"Start":    {{"skip": 1}, {"paths": []string{"a"}}, {"ref": "origin/topic"}, {"author": "ada"}},
		"Change b": {{"ref": "origin/main..main"}, {"grep": "because"}},
	} {
		for _, a := range selections {
			s.equal(len(s.ok("log", a, subject).(*logOutput).Commits), 1)
		}
	}
	s.fails("log", args{"ref": "a"}, tool.NotFound, "bad revision")
}

func TestOddFileNames(t *testing.T) {
	s := start(t)
	s.sh(`touch -- -A '*' ':(glob)b*' $'new\nline' $'tab\tbed' $'caf\xe9' 'é "q"'`)
	names := s.ok("status", nil, `untracked: "new\nline"`).(*statusOutput).Untracked
	s.equal(names, []string{"*", "-A", ":(glob)b*", `"caf\xe9"`, "new\nline", "tab\tbed", `é "q"`})
	s.sh("echo two >>b")
	for _, name := range names {
		s.equal(s.ok("commit", args{"message": "Add", "paths": []string{name}}, "").(*commitOutput).Files, []fileStat{{Path: name}})
	}
	s.equal(s.sh("git status --porcelain"), "M b")
}

func TestRefsAreNeverOptions(t *testing.T) {
	s := start(t)
	for _, name := range []string{"diff", "log", "checkout"} {
		s.fails(name, args{"ref": "--output=canary"}, tool.NotFound, "--output=canary")
	}
	s.ok("log", args{"grep": "--output=canary", "author": "--output=canary", "paths": []string{"--output=canary"}}, "No commits.")
	s.equal(s.exists("canary"), false)
	s.sh("git log --output=canary")
	s.equal(s.exists("canary"), true)
}

func TestReadingRunsNoProgramAndWritesNothing(t *testing.T) {
	s := start(t)
	s.sh(`for p in monitor external textconv; do printf '#!/bin/sh\ntouch ran-%s\n' $p >$p; chmod +x $p; done
		git config core.fsmonitor ./monitor; git config diff.external ./external; git config diff.x.textconv ./textconv
		git config color.diff always; git config diff.noprefix true
		echo '* diff=x' >.gitattributes; echo two >>b; touch -d 2001-01-01 a`)
	const fingerprint = "stat -c '%i %y' .git/index; ls"
	before := s.sh(fingerprint)
	s.ok("status", nil, "modified: b")
	s.equal(s.ok("diff", nil, "\n--- a/b\n").(*diffOutput).Files, []fileStat{{Path: "b", Added: 1}})
	s.ok("diff", args{"paths": []string{"a"}}, "No differences.")
	s.ok("log", nil, "Start")
	s.equal(s.sh(fingerprint), before)

	s.sh("git status; git diff; git diff --no-ext-diff")
	s.equal(s.sh("echo ran-*"), "ran-external ran-monitor ran-textconv")
}

func TestOutputIsBounded(t *testing.T) {
	const limit = 2 << 10
	s := start(t, func(p *policy.Policy) { p.Limits.Output = limit })
	s.sh(`for i in $(seq 30); do git commit -qm "$(seq -s, 200)" --allow-empty; done; for i in $(seq 300); do seq 9 >file$i; done; git add .`)
	for name, a := range map[string]args{"status": nil, "log": nil, "diff": {"staged": true}} {
		encoded, _ := json.Marshal(s.ok(name, a, "["))
		if len(encoded) > 3*limit || !strings.Contains(string(encoded), `"truncated":true`) {
			t.Errorf("%s gave %d bytes: %.200s", name, len(encoded), encoded)
		}
	}
	s.ok("diff", args{"staged": true}, "fs:read_file finds the whole")
	s.ok("commit", args{"message": "Many", "paths": []string{"."}}, "[more files are left out]")
}

func TestFoldersThatAreNoRepository(t *testing.T) {
	s := start(t, func(p *policy.Policy) { *p = p.Hide("private") })
	s.sh("git init -q private; git init -q public")
	s.ok("status", args{"repo": "public"}, "no commits yet")
	for name, a := range map[string]args{
		"status": {}, "diff": {}, "log": {}, "pull": {}, "push": {}, "checkout": {"ref": "main"}, "commit": {"message": "x"},
	} {
		a["repo"] = "/tmp"
		s.fails(name, a, tool.NotFound, "not a git repository")
		a["repo"] = "missing"
		s.fails(name, a, tool.NotFound, "repo must be a folder")
		a["repo"] = s.other
		s.fails(name, a, tool.Denied, "read_paths")
		a["repo"] = "private"
		s.fails(name, a, tool.Denied, "hidden")
	}
}
