package cmdline_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mitten/mitten/internal/permit/cmdline"
)

func names(line cmdline.Line) []string {
	var names []string
	for _, command := range line.Commands {
		if !command.Function {
			names = append(names, command.Name)
		}
	}
	return names
}

// bashRunsCanary is the control: it shows what a real bash makes of a line.
// The program canary only leaves a mark.
func bashRunsCanary(t *testing.T, line string) bool {
	t.Helper()
	dir := t.TempDir()
	mark := filepath.Join(dir, "mark")
	if err := os.WriteFile(filepath.Join(dir, "canary"), []byte("#!/bin/sh\n: >'"+mark+"'\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "bash", "--norc", "-c", line)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + dir + ":/usr/bin:/bin", "HOME=" + dir}
	if _, err := cmd.CombinedOutput(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	_, err := os.Stat(mark)
	return err == nil
}

func TestFindsWhatBashRuns(t *testing.T) {
	for _, line := range []string{
		`canary`, `c'an'"ar"\y`, `$'canary'`, "can\\\nary", `A=1 canary`, `! canary`, `time canary`,
		`true && canary`, `false || canary`, `true | canary`, `canary & wait`, `(canary)`, `{ canary; }`,
		`echo $(canary)`, "echo `canary`", "echo `echo \\`canary\\``", `echo "a $(echo "$(canary)")"`,
		`cat <(canary)`, `x=$(canary)`, `x=(a $(canary))`, `echo >"$(canary)x"`, `echo ${x:-$(canary)}`,
		`x=a; echo ${x/a/$(canary)}`, `x=a; echo ${x:$(canary)0}`, `export x=$(canary)`, `declare -a x=($(canary))`,
		"cat <<E\n$(canary)\nE", "cat <<-E\n\t`canary`\n\tE", `cat <<<$(canary)`,
		`if canary; then :; fi`, `for x in $(canary); do :; done`, `until canary; do :; done`,
		`case x in $(canary)) ;; esac`, `case x in x) canary;; esac`, `[[ $(canary) ]]`, `[[ a == @($(canary)) ]]`,
		`echo $(( $(canary) + 1 ))`, `(( $(canary) ))`, `for ((i=$(canary)0; i<1; i++)); do :; done`, `coproc canary; wait`,
		`f() { canary; }; f`, `false && canary() { :; }; canary`, `(canary() { :; }); canary`, `canary; canary() { :; }`,
		`canary() { :; } & canary`, `canary() { :; }; unset -f canary; canary`, `canary() { :; }; command canary`,
		`canary() { :; }; bash -c canary`,
		`trap canary EXIT`, `trap -- 'true; canary' EXIT`, `eval canary`, `eval 'true;' "canary"`,
		"shopt -s expand_aliases; alias ls=canary\nls", `mapfile -c1 -C canary x <<<a`,
		`bash -c canary`, `sh -ec 'true; canary'`, `bash -euo pipefail -c "sh -c canary"`, `bash -c -- canary`,
		"bash <<'E'\ncanary\nE", `sh -s a <<<canary`,
		`env canary`, `env -u X A=1 canary`, `/usr/bin/env -C . -- canary`, `command canary`, `builtin command -- canary`,
		`exec -a x canary`, `timeout -k 1 --signal KILL 9 canary`, `timeout --signal=KILL 9 canary`, `nohup canary`,
		`nice -n 1 canary`, `nice -1 canary`, `setsid -w canary`, `stdbuf -oL canary`, `jobs -x canary`,
		`echo a | xargs canary`, `echo a | xargs -n 1 -P2 canary`, `echo a | xargs -I{} canary {}`, `echo a | xargs -i canary {}`,
		`find . -exec canary {} +`, `find . -exec true {} \; -exec env canary ';'`,
		`x='a[$(canary)]'; echo $((x))`, `[[ -v 'a[$(canary)]' ]]`, `[[ 'a[$(canary)]' -eq 1 ]]`, `test -v 'a[$(canary)]'`,
		`printf -v 'a[$(canary)]' x`, `let 'a[$(canary)]=1'`, `declare -a x='($(canary))'`, `read 'a[$(canary)]' <<<x`,
		"echo a\r#; canary", "echo \\\r\ncanary", "echo a # b \\\ncanary",
	} {
		if !bashRunsCanary(t, line) {
			t.Errorf("control: bash did not run the canary in %q", line)
		}
		if got := cmdline.Parse(line); !slices.Contains(names(got), "canary") {
			t.Errorf("%q: canary is not among %q (doubts: %v)", line, names(got), got.Doubts)
		}
	}
}

func TestLeavesDataAlone(t *testing.T) {
	for _, line := range []string{
		`echo canary`, `echo '$(canary)'`, `echo "\$(canary)"`, `true # ; canary`, "cat <<'E'\n$(canary) a[$(canary)]\nE",
		`echo 'a[$(canary)]'`, `command -v canary`, `find . -name canary`, `timeout 9 echo canary`, `bash -c 'echo "$1"' _ canary`,
		`canary() { :; }; canary`, `f() { canary; }; canary() { :; }; f`, `env -u canary true`, `echo a | xargs -E canary`,
		`trap - EXIT; trap '' INT; trap INT`, `bash -n canary`, `printf '-- %s' canary`,
	} {
		if bashRunsCanary(t, line) {
			t.Errorf("control: bash ran the canary in %q", line)
		}
		if got := cmdline.Parse(line); slices.Contains(names(got), "canary") || len(got.Doubts) > 0 {
			t.Errorf("%q: got commands %q and doubts %v", line, names(got), got.Doubts)
		}
	}
}

func TestDoubtsWhatHidesACommand(t *testing.T) {
	for line, part := range map[string]string{
		`x=canary; $x`:                         `"$x"`,
		`"$(echo canary)"`:                     `$(echo canary)`,
		`cana?y`:                               `cana?y`,
		`c[a]nary`:                             `c[a]nary`,
		`{canary,x}`:                           `{canary,x}`,
		`{"canary",x}`:                         `canary`,
		`~/canary`:                             `~/canary`,
		`$'\x63anary'`:                         `x63anary`,
		`x=canary; eval "true; $x"`:            `eval`,
		`x=canary; trap "$x" EXIT`:             `trap`,
		`x=canary; bash -c "$x"`:               `bash -c`,
		`echo canary | sh`:                     `standard input`,
		"x=canary; bash <<E\n$x\nE":            `standard input`,
		`echo canary >f; bash <<<true <f`:      `standard input`,
		`echo canary >f; bash f`:               `"bash f"`,
		`echo canary >f; source ./f`:           `"source ./f"`,
		`echo canary >f; . ./f`:                `". ./f"`,
		`bash -c +x canary`:                    `+x`,
		`hash -p ./canary ls; ls`:              `hash -p`,
		`env -S 'canary x'`:                    `-S`,
		`x='1 canary'; env A=$x true`:          `A=$x`,
		`x='9 canary'; timeout $x true`:        `$x`,
		`set -- 9 canary; timeout "$@" true`:   `$@`,
		`echo canary | xargs env`:              `input of xargs`,
		`echo canary | xargs -I% sh -c %`:      `%`,
		`find . -name canary -exec {} \;`:      `{}`,
		`x='$(canary)'; echo "${x@P}"`:         `${x@P}`,
		`echo canary >f; BASH_ENV=f bash -c :`: `BASH_ENV`,

		"shopt -s expand_aliases; alias ls=env\nls canary": `$@`,
	} {
		if !bashRunsCanary(t, line) {
			t.Errorf("control: bash did not run the canary in %q", line)
		}
		wantDoubt(t, cmdline.Parse(line), line, part)
	}
}

func wantDoubt(t *testing.T, got cmdline.Line, line, part string) {
	t.Helper()
	if !slices.ContainsFunc(got.Doubts, func(d cmdline.Doubt) bool { return strings.Contains(d.Reason, part) }) {
		t.Errorf("%.80q: no doubt names %s: %v", line, part, got.Doubts)
	}
}

func TestDoubtsEachWayToSetAVariable(t *testing.T) {
	for _, form := range []string{
		`V=x ls`, `V=x`, `V+=x`, `V[0]=x`, `V=(x)`, `export V=x`, `export "V=$x"`, `export V+=x`, `\export V=x`, `V=x export A`,
		`command export A=1 V=x`, `declare -gx V=x`, `typeset V=x`, `readonly V=x`, `f() { local V; }`, `unset V`,
		`read -r a V`, `read -ra V`, `mapfile -t V`, `printf -v V x`, `printf -vV x`, `getopts a V`, `wait -n -p V`,
		`for V in x; do :; done`, `select V in x; do :; done`, `coproc V { :; }`, `exec {V}>f`, `: ${V:=x}`, `: "${V=x}"`,
		`((V=1))`, `((V[0]++))`, `: $((V<<=1))`, `let V=1`, `let 'a=1, V = 1'`, `env V=x ls`, `env "V=$x" ls`, `bash -c 'V=x ls'`,
	} {
		for _, name := range []string{"PATH", "BASH_ENV", "ENV", "LD_PRELOAD", "BASH_FUNC_ls", "PS4"} {
			line := strings.ReplaceAll(form, "V", name)
			if got := cmdline.Parse(line); len(got.Doubts) != 1 || got.Doubts[0].Subject != name+"=" {
				t.Errorf("%q: got doubts %v", line, got.Doubts)
			}
		}
		if got := cmdline.Parse(strings.ReplaceAll(form, "V", "GOPATH")); len(got.Doubts) > 0 {
			t.Errorf("control: %q with GOPATH: %v", form, got.Doubts)
		}
	}
	for line, part := range map[string]string{
		`export $x`: "computed", `export "$x=1"`: "computed", `export PA$x=1`: "computed", `export {PATH,A}=x`: "computed",
		`read "$x"`: "computed", `: ${!x:=1}`: "computed", `declare -n r=PATH`: "declare -n", `set -k`: "set -k",
		`env 'BASH_FUNC_ls%%=() { :; }' bash -c ls`: "BASH_FUNC_ls%%",
	} {
		wantDoubt(t, cmdline.Parse(line), line, part)
	}
	wantDoubt(t, cmdline.Parse("ls", "PATH"), "ls", "PATH")
	wantDoubt(t, cmdline.Program("ls", nil, "LD_AUDIT"), "ls", "LD_AUDIT")
}

func TestListsArguments(t *testing.T) {
	render := func(line cmdline.Line) (commands [][]string) {
		for _, command := range line.Commands {
			words := []string{command.Name}
			for _, arg := range command.Args {
				if !arg.Literal {
					arg.Text = "<" + arg.Text + ">"
				}
				words = append(words, arg.Text)
			}
			commands = append(commands, words)
		}
		return commands
	}
	got := render(cmdline.Parse(`nohup /usr/bin/git "pu"sh "$remote" *.go 'a b' && ./git; /tmp/git; /usr/bin/../../tmp/git`))
	want := [][]string{
		{"nohup", "/usr/bin/git", "push", `<"$remote">`, "<*.go>", "a b"},
		{"git", "push", `<"$remote">`, "<*.go>", "a b"},
		{"./git"}, {"/tmp/git"}, {"/usr/bin/../../tmp/git"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	got = render(cmdline.Program("sh", []string{"-c", "git push", "$(x)"}))
	if diff := cmp.Diff([][]string{{"sh", "-c", "git push", "$(x)"}, {"git", "push"}}, got); diff != "" {
		t.Error(diff)
	}
}

func TestBounds(t *testing.T) {
	for line, part := range map[string]string{
		`echo "a`:                               "does not parse: 1:6",
		strings.Repeat("env ", 100) + "ls":      "deep",
		strings.Repeat("eval ", 100) + "ls":     "deep",
		strings.Repeat("eval ", 25_000) + "ls":  "too long",
		strings.Repeat("echo $(", 15_000):       "does not parse",
		"echo " + strings.Repeat("a ", 300_000): "too long",
	} {
		wantDoubt(t, cmdline.Parse(line), line, part)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`a=1 env -u b xargs -I{} sh -c 'x "${y:=1}"' <<<z`, `declare -a x=([1]=2) y+=3; let 'a[1]++' b--`,
		"f() { trap `g` EXIT; }; cat <<E\n$((a[0]=1))\nE", `find . -exec timeout --signal=1 2 alias a=b {} +`,
		`for x in @(a|b); do coproc c { read -a "$x" {f}<&0; }; done`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		for _, doubt := range cmdline.Parse(line).Doubts {
			if len(doubt.Reason) > 2048 {
				t.Errorf("a reason of %d bytes", len(doubt.Reason))
			}
		}
	})
}
