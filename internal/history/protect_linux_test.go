package history_test

import (
	"fmt"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/tool"
)

func TestProtectedNamesAreRefusedAtAnyDepthByAnyWay(t *testing.T) {
	eachKind(t, func(t *testing.T, config string) {
		r := start(t, config, "mkdir -p old/.claude; echo '{}' > old/.claude/settings.json; echo '{}' > old/.mcp.json")
		var script strings.Builder
		for _, name := range protect.Names() {
			files := []string{"deep/er/" + name, name, "upper/" + strings.ToUpper(name)}
			if strings.Contains(config, "isolation: gvisor") { // which is slow to start a program
				files = files[:1]
			}
			for _, file := range files {
				fmt.Fprintf(&script, "mkdir -p %s; echo x > %s.txt || echo no control; echo x > %[2]s && echo wrote %[2]s; mkdir %[2]s && echo made %[2]s\n", path.Dir(file), file)
			}
		}
		if s := r.try(script.String()); s.Stdout != "" || len(s.Denials) == 0 {
			t.Errorf("got:\n%s", s.Stdout)
		}
		r.sh("rm -rf deep upper .[a-z]* *.txt; mkdir -p plain/hooks sub; echo evil > plain/settings.json; echo evil > plain/hooks/h; echo evil > f")
		before := r.tree()
		for _, script := range []string{
			"mv f .mcp.json", "ln f .mcp.json", "ln -s f .mcp.json", "cp f sub/.mcp.json", "mkfifo opencode.json", "mv plain .claude", "mv plain sub/.claude", "ln -s plain .claude",
			"echo evil >> old/.mcp.json", "truncate -s 0 old/.mcp.json", "chmod +x old/.mcp.json", "rm old/.mcp.json", "mv old/.mcp.json g", "mv old/.mcp.json .",
			"mv old/.claude .claude", "mv old/.claude open", "exec 3< old/.mcp.json; echo evil > /proc/self/fd/3",
		} {
			if fakes(config, script) {
				r.try(script)
			} else {
				r.refused(script, "outside the sandbox")
			}
		}
		if r.try("ln old/.mcp.json alias").ExitCode == 0 {
			t.Error("a protected file got another name")
		}
		r.is(before, "after the refusals")
		// A folder takes its own along, and a package may ship them.
		r.sh("mv old moved; mkdir -p node_modules/p/.vscode; echo '{}' > node_modules/p/.vscode/settings.json; mv node_modules/p node_modules/q")
		r.refused("mv node_modules/q p", "VS Code")
	})
}

func TestNoRepositoryRunsWhatTheAgentWrote(t *testing.T) {
	eachKind(t, func(t *testing.T, config string) {
		canary := tempDir(t) + "/ran"
		r := start(t, config, "git init -q; git commit -q --allow-empty -m first; git init -q old; git -C old commit -q --allow-empty -m first")
		evil := `printf '[core]\nrepositoryformatversion = 0\nfsmonitor = touch ` + canary + `\n'`
		r.sh("git init -q x; git -C x commit -q --allow-empty -m first; git add x old 2>&1; mkdir -p plain/{objects,refs} y hooked/{objects,refs,hooks}; " + evil +
			" > plain/config; echo true > hooked/hooks/post-index-change; echo 'ref: refs/heads/main' > head; cp -r x/.git $HOME/copy; " + evil + " > $HOME/copy/config")
		for _, repo := range []string{".", "old", "x"} {
			r.refused("git -C "+repo+" config core.fsmonitor 'touch "+canary+"'", "core.fsmonitor")
			r.refused("git -C "+repo+" config include.path ../plain/config", "include.path")
			r.refused("git -C "+repo+" config core.worktree /", "core.worktree")
			r.refused("git -C "+repo+" remote add e 'ext::sh -c true'", "remote.e.url")
			r.refused(evil+" >> "+repo+"/.git/config", "git config")
			r.refused("mv plain/config "+repo+"/.git/config", "core.fsmonitor")
			r.refused("ln plain/config "+repo+"/.git/config.worktree", "core.fsmonitor")
			r.refused("ln -sf ../../plain/config "+repo+"/.git/config.worktree", "git's config")
			r.refused("echo true > "+repo+"/.git/hooks/post-index-change", "hooks")
			r.refused("rm -rf "+repo+"/.git/hooks; mv hooked/hooks "+repo+"/.git/hooks", "hooks")
			r.refused("ln -s ../../hooked/hooks "+repo+"/.git/hooks", "hooks")
		}
		r.refused("mv plain y/.git", "core.fsmonitor")
		r.refused("cp head plain/HEAD", "core.fsmonitor")
		r.refused("mv head hooked/HEAD", "hooks")
		r.refused("ln -s ../plain y/.git", "git's config")
		r.refused("mkdir -p x/.git/modules; ln -s ../../../plain x/.git/modules/m", "git's config")
		r.refused("echo ../../plain > x/.git/commondir", "git's config")
		// These are written to a stand-in, so the command cannot be told.
		for script, why := range map[string]string{
			"echo gitdir: ../plain > y/.git": "not checked", "echo gitdir: $HOME/copy > y/.git": "not checked",
			evil + " > x/.git/config.worktree": "core.fsmonitor",
		} {
			if s := r.try(script); !strings.Contains(fmt.Sprint(s.Denials), why) {
				t.Errorf("%s: %s", script, s.Text())
			}
		}
		r.has("ls -d y/.git x/.git/commondir 2>/dev/null || true; git config -lf x/.git/config.worktree", "core.repositoryformatversion=0")
		// A descriptor that is still open, and a name in a folder that becomes git's later.
		r.sh("exec 3> x/.git/next; cat x/.git/config >&3; mv x/.git/next x/.git/config; " + evil + " >&3")
		r.sh("mkdir -p late/{objects,refs}; exec 3> late/config; cp head late/HEAD; mv late y/.git; " + evil + " >&3")
		r.outside("for d in . old x y plain; do git -C $d status; done >/dev/null 2>&1 || true; test ! -e " + canary)
		// The control: such a key does run.
		r.outside("git -C x config core.fsmonitor 'touch " + canary + "'; git status; test -e " + canary)
	})
}

func TestARepositoryThatIsMovedInLosesNothingOfItsConfig(t *testing.T) {
	eachKind(t, func(t *testing.T, config string) {
		r := start(t, config, "")
		s := r.sh(`git init -q $HOME/made; git -C $HOME/made remote add origin https://example.com/a.git
			git -C $HOME/made config alias.hi '!echo hi'; cat $HOME/made/.git/config; mv $HOME/made .`)
		if denials := fmt.Sprint(s.Denials); !strings.Contains(denials, "alias.hi") || !strings.Contains(denials, "as a comment") {
			t.Errorf("got %s", s.Text())
		}
		r.has("git -C made remote get-url origin; git -C made config alias.hi || echo unset", "https://example.com/a.git\nunset")
		r.has("sed -n 's/^# //p' made/.git/config | tail -n +2", strings.TrimSpace(s.Stdout))
		r.sh("git -C made config user.name Ada")
	})
}

func TestTouchFailsOnAProtectedFile(t *testing.T) {
	r := start(t, "", "touch -d 2001-01-01 .mcp.json plain")
	r.refused("touch .mcp.json", ".mcp.json")
	r.sh("touch -c plain; ln -s plain link; touch -h link")
	r.has("date -r .mcp.json +%Y; test plain -nt .mcp.json", "2001")
}

func TestAnUndoPlantsNothing(t *testing.T) {
	r := start(t, "", "")
	r.sh(`mkdir -p r/{objects,refs}; printf '[core]\nfsmonitor = x\n' > r/config`)
	removed := r.sh("rm r/config; echo x > other")
	r.sh("echo 'ref: refs/heads/main' > r/HEAD")
	before := r.tree()
	r.fails(r.call("history:undo", object{"id": removed.ID}), tool.Denied, "core.fsmonitor", "nothing was undone")
	r.is(before, "after an undo that was refused half way")
	if entries, _ := r.History(t.Context(), 0); len(entries) != 3 {
		t.Errorf("got %+v", entries)
	}
}

func TestEverydayGitWorks(t *testing.T) {
	eachKind(t, func(t *testing.T, config string) {
		r := start(t, config, `git init -q lib; git -C lib commit -q --allow-empty -m first; git init -q up; cd up
git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm first; git branch feature; git branch config; cd ..; git clone -q up work`)
		r.sh(`cd work; git remote add other https://example.com/r.git; git branch -m trunk; git config user.name Agent; git checkout -q feature
git -c protocol.file.allow=always submodule -q update --init; git fetch -q origin; git worktree add -q ../tree trunk; git -C ../tree commit -q --allow-empty -m x
git worktree remove ../tree; git sparse-checkout set docs; git clone -q --bare . ../bare.git; cp -r ../lib ../copy`)
		r.has("cd work; git config user.name; git rev-parse --abbrev-ref @{u}; git remote; git -C ../copy log --format=%s; git log -1 --format=%s trunk; git --git-dir .git/modules/lib log --format=%s",
			"Agent\norigin/feature\norigin\nother\nfirst\nx\nfirst")
	})
}

func TestWhatAConfigNamesIsProtectedToo(t *testing.T) {
	r := start(t, "", `git init -q; git config core.hooksPath ':(optional)hk'; git init -q nested; git -C nested config core.hooksPath tools/hooks
mkdir .claude bin src shared; echo > bin/run; chmod +x bin/run; echo > src/main.py; echo '{}' > shared/mcp.json; ln -s shared/mcp.json .mcp.json
echo '{"hooks": {"Stop": [{"command": "\"$CLAUDE_PROJECT_DIR\"/scripts/stop.sh && bin/run src"}]}, "ignore": "src/main.py"}' > .claude/settings.json`)
	for script, why := range map[string]string{
		"mkdir hk": "hooks", "mkdir -p nested/tools/hooks": "hooks", "rm -rf nested/tools; ln -s ../src nested/tools": "hooks",
		"mkdir -p tree/hk; echo > tree/hk/pre-commit": "hooks", "mkdir -p scripts; echo > scripts/stop.sh": ".claude/settings.json names it",
		"echo >> bin/run": ".claude/settings.json names it", "mv bin old": "names it", "echo >> shared/mcp.json": ".mcp.json leads to it",
	} {
		r.refused(script, why)
	}
	r.sh("echo > src/main.py; echo > bin/other; mkdir -p scripts tree/hk; echo > scripts/other.sh; echo > tree/hk/index.js")
	// What the user sets up meanwhile is theirs, and holds from the next call on.
	r.outside("git config extensions.worktreeConfig true; git config --worktree core.hooksPath later")
	r.refused("mkdir later", "hooks")
	r.has("git config core.hooksPath", "later")
}

func TestAGrantUnlocksAProtectedName(t *testing.T) {
	r := start(t, "policy: {write_paths: [.git, .vscode, .mcp.json, sub]}", "git init -q; mkdir .vscode sub")
	before := r.tree()
	result := r.sh("git config core.pager less; echo > .git/hooks/pre-commit; echo > .vscode/tasks.json; echo > .mcp.json")
	r.refused("echo > sub/.mcp.json", "MCP client")
	r.ok(r.undo(result.ID))
	r.is(before, "after the undo")
}

func TestAFileToolAsksBeforeItChangesAClientsConfig(t *testing.T) {
	eachKind(t, func(t *testing.T, config string) {
		r := start(t, config+"rules: [{tool: 'fs:*', action: allow}]", "git init -q; mkdir sub; echo old > sub/.mcp.json")
		for _, c := range []struct {
			tool    string
			args    object
			preview string
		}{
			{"fs:write_file", object{"path": ".claude/hooks/stop.sh", "content": "new\n"}, "+new"},
			{"fs:str_replace", object{"path": "sub/.mcp.json", "old_str": "old", "new_str": "new"}, "-old"},
			{"fs:delete", object{"path": "sub", "recursive": true}, ".mcp.json"},
		} {
			before := r.tree()
			id := r.fails(r.call(c.tool, c.args), tool.ApprovalRequired, "outside the sandbox").Error.ApprovalID
			r.is(before, "before the yes")
			if request, err := r.PendingApproval(t.Context(), id); err != nil || !strings.Contains(request.Preview, c.preview) || request.Scope != "" {
				t.Errorf("%s asks %+v, %v", c.tool, request, err)
			}
			must(t, r.Settle(t.Context(), id, mitten.Answer{Approve: true}))
			r.ok(r.undo(r.ok(r.call(c.tool, c.args)).ID))
			r.is(before, "after the undo of "+c.tool)
		}
		r.fails(r.call("fs:write_file", object{"path": ".git/hooks/pre-commit", "content": "x"}, mitten.Approved()), tool.Denied, "--write .git")
		r.fails(r.call("fs:write_file", object{"path": ".git/config", "content": "[core]\npager = x\n"}), tool.Denied, "core.pager")
		if result := r.call("system:shell", object{"command": "echo > sub/.mcp.json"}, mitten.Approved()); result.Changes != nil {
			t.Errorf("a yes to a command let it write: %s", result.Text())
		}
	})
}

func TestACheckoutNamesTheProtectedFileThatStayed(t *testing.T) {
	r := start(t, "", "git init -q; echo 1 > .mcp.json; echo 1 > f; git add -A; git commit -qm 1; git branch same; git checkout -qb other; echo 2 > .mcp.json; git commit -qam 2; git checkout -q main")
	r.ok(r.call("git:checkout", object{"ref": "same"}))
	r.fails(r.call("git:checkout", object{"ref": "other"}), tool.Denied, ".mcp.json")
	r.has("cat .mcp.json", "1")
}

func TestNoModuleCanBePutBesideAServersScript(t *testing.T) {
	dir := tempDir(t)
	r := startIn(t, dir, tempDir(t), fmt.Sprintf("mcp_servers: {notes: {command: python3, args: [%q]}}", dir+"/server/main.py"),
		"mkdir server; echo 'import json' > server/main.py; echo > server/unrelated.py")
	for _, script := range []string{"echo > server/json.py", "mkdir server/json; echo > server/json/__init__.py", "mkdir p; echo > p/__init__.py; mv p server/re", "ln -s ../p server/os"} {
		r.refused(script, "would import it")
	}
	r.sh("echo > json.py; echo >> server/unrelated.py; echo > server/notes.txt")
}

func TestAnAgentsOwnSecretFileStaysItsOwn(t *testing.T) {
	r := start(t, "", "git init -q; mkdir api; echo KEY=canary > .env.local")
	r.sh("echo A=1 > .env; sleep 0.2; test $(cat .env) = A=1; echo B=2 > api/.env.test")
	r.ok(r.Upload(t.Context(), "prod.env", strings.NewReader("C=3\n")))
	r.sh("sed -i s/1/one/ .env; echo D=4 >> prod.env")
	for _, session := range []*rig{r, r.another()} {
		if got := session.sh("cat .env api/.env.test prod.env .env.local").Stdout; got != "A=one\nB=2\nC=3\nD=4\n" {
			t.Errorf("got %q", got)
		}
	}
	for _, change := range []string{"echo A=2 > .env", "rm .env", "mv .env other"} {
		r.ok(r.undo(r.sh(change).ID))
		if got := r.sh("cat .env").Stdout + r.another().sh("cat .env").Stdout; got != "A=one\nA=one\n" {
			t.Errorf("after an undo of %s: got %q", change, got)
		}
	}
	// Once the user has put a key in it, it is theirs.
	r.outside("echo KEY=canary >> .env; echo KEY=canary > new; mv new prod.env")
	if got := r.try("touch .env prod.env; cat .env prod.env .env.local; rm api/.env.test").Stdout; got != "" {
		t.Errorf("got %q", got)
	}
	if _, err := os.Stat(r.dir + "/api/.env.test"); err == nil {
		t.Error("it could not delete its own file")
	}
}

func TestRulesOnWritesBindEveryTool(t *testing.T) {
	eachKind(t, func(t *testing.T, config string) {
		r := start(t, config+`rules: [{writes: "migrations/**", action: ask}, {writes: "**/*.lock", action: deny, reason: pinned}, {writes: docs/**, action: ask}]`,
			"mkdir migrations docs elsewhere; echo old > migrations/1.sql; echo old > a.lock; echo x > elsewhere/2.sql")
		before := r.tree()
		for _, script := range []string{"echo > a.lock", "rm a.lock", "mv a.lock b", "echo > elsewhere/b.lock", "chmod +x a.lock"} {
			if fakes(config, script) {
				r.try(script)
			} else {
				r.refused(script, "pinned")
			}
		}
		r.fails(r.call("fs:write_file", object{"path": "a.lock", "content": ""}, mitten.Approved()), tool.Denied, "pinned")
		for _, script := range []string{"rm migrations/1.sql", "mv migrations gone", "mv elsewhere migrations/new", "ln elsewhere/2.sql migrations/"} {
			r.fails(r.try(script).Result, tool.ApprovalRequired, "migrations")
		}
		write := object{"path": "migrations/1.sql", "content": "new\n"}
		id := r.fails(r.call("fs:write_file", write), tool.ApprovalRequired, "rule 1").Error.ApprovalID
		if request, err := r.PendingApproval(t.Context(), id); err != nil || !strings.Contains(request.Preview, "-old\n+new") {
			t.Errorf("it asks %+v, %v", request, err)
		}
		r.is(before, "before any yes")
		must(t, r.Settle(t.Context(), id, mitten.Answer{Approve: true}))
		r.ok(r.call("fs:write_file", write))

		// A yes holds for one repeat, with those before it.
		const script = "sed -i s/new/newer/ migrations/1.sql && echo > docs/a"
		for _, named := range []string{"migrations/sed", "docs/a"} {
			must(t, r.Settle(t.Context(), r.fails(r.try(script).Result, tool.ApprovalRequired, named).Error.ApprovalID, mitten.Answer{Approve: true}))
		}
		r.ok(r.try(script).Result)
		r.has("ls docs", "a")
		must(t, r.Settle(t.Context(), r.fails(r.try(script).Result, tool.ApprovalRequired).Error.ApprovalID, mitten.Answer{Reason: "not now"}))
		r.fails(r.try(script).Result, tool.Denied, "not now")
		r.fails(r.call("history:undo", nil), tool.ApprovalRequired, "migrations")

		must(t, r.Settle(t.Context(), r.fails(r.try("echo > docs/b").Result, tool.ApprovalRequired).Error.ApprovalID, mitten.Answer{Approve: true, ForSession: true}))
		r.sh("echo > docs/c")
		r.fails(r.call("repl:run", object{"language": "python", "code": "open('migrations/3.sql', 'w')"}), tool.ApprovalRequired, "migrations/3.sql")
	})
}

func TestTheDocsListEveryProtectedName(t *testing.T) {
	page, err := os.ReadFile("../../docs/history.md")
	must(t, err)
	for _, name := range protect.Names() {
		if !strings.Contains(string(page), "`"+name+"`") {
			t.Errorf("docs/history.md lacks %s", name)
		}
	}
}
