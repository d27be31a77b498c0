package shell

import (
	"slices"
	"strings"
	"testing"
)

func TestPushAsksInEveryMode(t *testing.T) {
	for want, calls := range map[string][]args{
		"": {
			{"command": `git -C "$dir" -c user.name="$x" --git-dir="$d" status`}, {"command": "git stash push; git help push; echo git push"},
			{"command": "git commit -m 'git push'"}, {"command": "git -C push -c alias.s=status s"}, {"command": "git --version"},
			{"command": "source .venv/bin/activate && git stash push"},
		},
		"scoped": {
			{"command": "git push"}, {"command": "git", "args": []string{"-C", "x", "push"}}, {"command": "cd a && timeout 5 /usr/bin/git --no-pager 'push'"},
			{"command": "git -c alias.p=push p"}, {"command": "git -c Alias.p='!git pu\"sh\"' p"}, {"command": "git config alias.p push && git p"},
			{"command": "git send-pack url"}, {"command": "sh -c 'git --git-dir x push'"}, {"command": "uv run git push"},
			{"command": "git submodule foreach 'git push'"}, {"command": "git subtree push"},
			{"command": "valgrind -q git push"}, {"command": "flock lock -c 'git push'"}, {"command": "git -C $dir push"}, {"command": "source env.sh; git push"},
		},
		"each": {
			{"command": `git "$verb"`}, {"command": "git -C $dir"}, {"command": "echo push | xargs git"}, {"command": `git -c "$setting" p`},
			{"command": "git --config-env=alias.p=V p"}, {"command": "$git push"}, {"command": "bash", "stdin": "git push"},
			{"command": "d='. push'; git -C $d origin"}, {"command": "git -C $d origin", "env": args{"d": ". push"}},
			{"command": "source <(echo git push)"}, {"command": "echo 'git push' >a; bash a"}, {"command": "echo 'git push' >a; ./a"},
			{"command": "git p", "env": args{"GIT_CONFIG_KEY_0": "alias.p", "GIT_CONFIG_VALUE_0": "push"}},
		},
	} {
		for _, call := range calls {
			for _, mode := range []string{"auto", "ask", "allow"} {
				asks, err := inspect(t, Options{Unlisted: mode}, call)
				got := ""
				for _, ask := range asks {
					if strings.Contains(ask.Reason, "git push") {
						got = map[bool]string{true: "each", false: "scoped"}[ask.Each]
					}
				}
				if err != nil || got != want {
					t.Errorf("%v under %s: want %q, got %+v, %v", call, mode, want, asks, err)
				}
			}
		}
	}
}

func TestAnUnquotedFolderIsNoPushUnlessStrict(t *testing.T) {
	for mode, want := range map[string]int{"auto": 0, "allow": 0, "ask": 1, "deny": 1} {
		if asks, err := inspect(t, Options{Unlisted: mode}, args{"command": "git -C $d status"}); err != nil || len(asks) != want {
			t.Errorf("under %s: got %+v, %v", mode, asks, err)
		}
	}
}

func TestAsksSpellOutTheirScope(t *testing.T) {
	for command, want := range map[string]string{
		"terraform plan": "the command terraform", "PATH=. ls": "setting the variable PATH", "bash a.sh": "scripts that bash runs",
		"$x": "", "echo 'a": "",
	} {
		if asks, err := inspect(t, Options{Unlisted: "ask"}, args{"command": command}); err != nil || len(asks) != 1 || asks[0].Scope != want || asks[0].Each != (want == "") {
			t.Errorf("%s: got %+v, %v", command, asks, err)
		}
	}
}

func TestAllowed(t *testing.T) {
	if got := Allowed(Options{Allow: []string{"/usr/bin/mytool"}}); !slices.Contains(got, "mytool") || !slices.Contains(got, "git") || !slices.IsSorted(got) {
		t.Errorf("got %q", got)
	}
}
