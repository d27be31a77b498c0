//go:build unix

package gitmeta

import (
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/box/plan/gitconfig"
	"github.com/mitten/mitten/internal/hostfs"
)

func env(pairs ...string) func(string) string {
	return func(name string) string {
		for _, pair := range pairs {
			if value, ok := strings.CutPrefix(pair, name+"="); ok {
				return value
			}
		}
		return ""
	}
}

// asGitReads returns each setting of a config as "name=value;".
func asGitReads(t *testing.T, config string) string {
	t.Helper()
	dir := tempDir(t)
	write(t, dir+"/config", config)
	var all string
	for entry := range strings.SplitSeq(git(t, dir, "config", "-z", "--file", "config", "--list"), "\x00") {
		if entry != "" {
			all += strings.Replace(entry, "\n", "=", 1) + ";"
		}
	}
	return all
}

func TestParserAgreesWithGit(t *testing.T) {
	for _, text := range []string{
		"\ufeff[Core]\r\n\tHooksPath = a b  ; note\r\n",
		"[core] one = 1\n[a]two=\"x # y\" z # c\n# [b]\n;c = d\nthree =\n",
		"[a \"Sub \\\"q\\\" ]\"]\nk = con\\\ntinued\nl = \"tab\\there\\n\\\\\" \"\"\n",
		"[a.Old]\nk = \" padded \"",
	} {
		var got string
		settings, _ := gitconfig.Settings(text)
		for _, s := range settings {
			got += strings.Replace(s.Section+"."+s.Subsection+"."+s.Key, "..", ".", 1) + "=" + s.Value + ";"
		}
		if want := asGitReads(t, text); got != want {
			t.Errorf("%q:\ngot  %q\nwant %q", text, got, want)
		}
	}
}

func identity(workspace, home string, getenv func(string) string, writable ...string) (config, ignore string) {
	g := ReadGlobal(new(hostfs.Reader), workspace, home, getenv, writable...)
	return g.Config, g.Ignore
}

func TestIdentityCarriesNothingElse(t *testing.T) {
	home := tempDir(t)
	write(t, home+"/.config/git/config", "[user]\nname = Old\nemail = ada@example.com\n")
	write(t, home+"/.config/git/ignore", "*.swp")
	write(t, home+"/.gitconfig", `[include]
path = more
[user]
signingKey = CANARY
[url "https://CANARY@example.com/"]
insteadOf = https://example.com/
[http]
extraHeader = CANARY
[filter "strip"]
clean = sed s/CANARY//
`)
	write(t, home+"/more", "[user]\nname = Ada\n[init]\ndefaultBranch = trunk\n[core]\nautocrlf\nsshCommand = CANARY\n")
	config, ignore := identity(home+"/ws", home, env("EMAIL=fallback@example.com"))
	if got, want := asGitReads(t, config), "user.name=Ada;user.email=ada@example.com;init.defaultbranch=trunk;core.autocrlf=true;"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if ignore != "*.swp\n" {
		t.Errorf("ignore = %q", ignore)
	}
}

func TestIdentityFromTheEnvironment(t *testing.T) {
	home := tempDir(t)
	write(t, home+"/.gitconfig", "[user]\nname = Ada\n")
	name := " A \"B\" \\ #c\n[core]\npager = x"
	config, _ := identity(home+"/ws", home, env("GIT_AUTHOR_NAME="+name, "EMAIL=a@example.com"))
	if got, want := asGitReads(t, config), "user.name="+name+";user.email=a@example.com;"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if config, _ := identity(home+"/ws", home, env("GIT_CONFIG_GLOBAL=/dev/null")); config != "" {
		t.Errorf("got %q with the global config turned off", config)
	}
}

func TestIncludeIf(t *testing.T) {
	top := tempDir(t)
	home := top + "/home"
	link(t, "real", home)
	main := newRepo(t, top+"/real/work/app")
	git(t, main, "worktree", "add", "-q", top+"/tree")
	write(t, home+"/work.inc", "[user]\nname = Work\n")
	for condition, want := range map[string]bool{
		"gitdir:~/work/": true, "gitdir:./work/": true, "gitdir:work/": true, "gitdir/i:~/WORK/": true, "gitdir:~/w*/app/": true, "gitdir:**/app/**": true,
		"gitdir:~/work": false, "gitdir:~/WORK/": false, "gitdir:~/wor/": false, "gitdir:": false, "onbranch:**": false,
	} {
		write(t, home+"/.gitconfig", "[user]\nname = Home\n[includeIf \""+condition+"\"]\npath = ~/work.inc\n")
		for _, ws := range []string{main, top + "/tree"} {
			if config, _ := identity(ws, home, env()); strings.Contains(config, "Work") != want {
				t.Errorf("%s in %s: got %q", condition, ws, config)
			}
		}
	}
}

func TestIdentityReadsNothingThroughWritablePaths(t *testing.T) {
	home := tempDir(t)
	dotfiles := home + "/dotfiles"
	write(t, home+"/secret", "[user]\nname = CANARY\n")
	link(t, home+"/secret", dotfiles+"/file")
	write(t, home+"/.gitconfig", "[core]\nexcludesFile = ~/dotfiles/file\n[include]\npath = dotfiles/file\n")
	if config, ignore := identity(home+"/ws", home, env()); !strings.Contains(config, "CANARY") || !strings.Contains(ignore, "CANARY") {
		t.Fatalf("the user's own link is not followed: %q, %q", config, ignore)
	}
	if config, ignore := identity(dotfiles, home, env()); config+ignore != "" {
		t.Errorf("through the workspace: %q, %q", config, ignore)
	}
	if config, ignore := identity(home+"/ws", home, env(), dotfiles); config+ignore != "" {
		t.Errorf("through a writable path: %q, %q", config, ignore)
	}
}
