package shell

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

type args = map[string]any

func encode(t *testing.T, a args) json.RawMessage {
	t.Helper()
	raw, err := json.Marshal(a)
	if err != nil {
		t.Fatal(err)
	}
	return raw
}

func inspect(t *testing.T, options Options, a args) ([]tool.Ask, error) {
	t.Helper()
	ctx := (&scope.Call{Scope: scope.New(policy.Policy{MaxTimeout: time.Minute}, box.Options{})}).Context(t.Context())
	intent, err := Tool(options).Inspect(ctx, encode(t, a))
	return intent.Asks, err
}

func wantError(t *testing.T, err error, code tool.Code, says string) {
	t.Helper()
	if e, ok := errors.AsType[*tool.Error](err); !ok || e.Code != code || !strings.Contains(e.Message, says) || e.Hint == "" {
		t.Errorf("want %s, naming %q, with a hint; got %#v", code, says, err)
	}
}

func TestOrdinaryLinesDoNotAsk(t *testing.T) {
	for _, line := range []string{
		`cd sub && git status | head -3`,
		`CGO_ENABLED=0 GOOS=linux go test -run 'TestA|TestB' ./... 2>&1 | tail -n 40`,
		"git add -A && git commit -m \"$(cat <<'EOF'\nFix `a[$(b)]`, and don't panic\nEOF\n)\"",
		"mkdir -p a/{b,c} && cat > a/run.sh <<'EOF'\n$(anything)\nEOF\nchmod +x a/run.sh",
		"python3 - <<EOF\nprint('$HOME')\nEOF",
		`for f in $(git ls-files '*.go'); do gofmt -l "$f"; done`,
		`while IFS= read -r line; do printf '%s\n' "$line"; done < <(ls)`,
		`find "$PWD" -name '*.py' -print0 | xargs -0 -n1 grep -l foo`,
		`find . -type f -exec sh -c 'wc -l "$1"' _ {} \;`,
		`ls | xargs -I{} cp {} /tmp/{}.bak`,
		`set -euo pipefail; tmp=$(mktemp -d); trap 'rm -rf "$tmp"' EXIT; export GOFLAGS=-mod=mod A="$tmp" B=$tmp`,
		`[ -f go.mod ] && [[ $x =~ ^a[0-9]+$ ]] || echo "$PATH" ${#list[@]} $((i += 1))`,
		`i=0; ((i++)); let i=i+1 "j = i * 2"; declare -A m=([a]=1); m[$i]=2; ((m[a]++)); unset 'm[a]'`,
		`log() { local text=$1; echo "$text"; }; log hi`,
		`nohup npm run dev >dev.log 2>&1 & pid=$!; sleep 1; kill $pid; wait $pid`,
		`timeout 60 env NODE_ENV=test npx jest --ci`,
		`bash -lc 'uv run pytest -q && python3.12 -m pip --version && pip3 list'`,
		`command -v rg >/dev/null && time /usr/bin/git log -1; /bin/true; bash --version`,
		`javac A.java && mvn -q test; gcc-12 -o a a.c; make -j"$(nproc)"; export PATH`,
	} {
		if asks, err := inspect(t, Options{Unlisted: "ask"}, args{"command": line}); err != nil || len(asks) > 0 {
			t.Errorf("%q: %v, %v", line, asks, err)
		}
	}
}

func TestUnlistedPartsAreNamed(t *testing.T) {
	for _, c := range []struct {
		args        args
		part, entry string
	}{
		{args{"command": "cd sub && mytool status | head -3; mytool"}, `"mytool"`, "mytool"},
		{args{"command": "./git status"}, `"./git"`, "./git"},
		{args{"command": "/tmp/git status"}, `"/tmp/git"`, "/tmp/git"},
		{args{"command": "./python3"}, `"./python3"`, "./python3"},
		{args{"command": "echo $(/usr/bin/mytool)"}, `"mytool"`, "/bin/mytool"},
		{args{"command": "mytool", "args": []string{}}, `"mytool"`, "mytool"},
		{args{"command": "env", "args": []string{"mytool"}}, `"mytool"`, "mytool"},
		{args{"command": "PATH=. ls"}, `"PATH"`, "PATH="},
		{args{"command": "ls", "env": args{"LD_PRELOAD": "x"}}, `"LD_PRELOAD"`, "LD_PRELOAD="},
		{args{"command": "ls", "args": []string{}, "env": args{"PATH": "."}}, `"PATH"`, "PATH="},
		{args{"command": ". .venv/bin/activate && pytest"}, ".venv/bin/activate", "source"},
		{args{"command": "bash build.sh"}, "build.sh", "bash"},
		{args{"command": "$EDITOR a"}, "$EDITOR", ""},
		{args{"command": "echo 'a"}, "does not parse", ""},
	} {
		asks, err := inspect(t, Options{Allow: []string{""}, Unlisted: "ask"}, c.args)
		if err != nil || len(asks) != 1 || !strings.Contains(asks[0].Reason, c.part) || !strings.Contains(asks[0].Hint, "shell.") {
			t.Errorf("%v: %v, %v", c.args, asks, err)
		}
		_, err = inspect(t, Options{Unlisted: "deny"}, c.args)
		wantError(t, err, tool.Denied, c.part)

		allowing := []Options{{Unlisted: "allow"}}
		if c.entry != "" {
			allowing = append(allowing, Options{Allow: []string{c.entry}, Unlisted: "deny"})
		}
		for _, options := range allowing {
			if asks, err := inspect(t, options, c.args); err != nil || len(asks) > 0 {
				t.Errorf("%v under %+v: %v, %v", c.args, options, asks, err)
			}
		}
	}
}

func TestAsksAreBounded(t *testing.T) {
	var line strings.Builder
	for i := range 100 {
		fmt.Fprintf(&line, "tool%d;", i)
	}
	asks, err := inspect(t, Options{Unlisted: "ask"}, args{"command": line.String()})
	if err != nil || len(asks) != maxAsks+1 || !strings.HasPrefix(asks[maxAsks].Reason, "80 more") {
		t.Errorf("%v, %v", asks, err)
	}
}

func TestUnknownModeDisablesTheTool(t *testing.T) {
	if got := Tool(Options{Unlisted: "alow"}).Unavailable; !strings.Contains(got, "shell.unlisted") {
		t.Errorf("got %q", got)
	}
}

func TestInvalidArguments(t *testing.T) {
	long := strings.Repeat("a", maxString)
	for says, a := range map[string]args{
		"command is empty":    {"command": " "},
		"command has 131073":  {"command": ": " + long},
		"command holds a NUL": {"command": "echo \x00"},
		"args holds a NUL":    {"command": "echo", "args": []string{"\x00"}},
		"env has 131073":      {"command": "ls", "env": args{"A": long}},
		`named "A=B"`:         {"command": "ls", "env": args{"A=B": ""}},
		"together":            {"command": "ls", "args": slices.Repeat([]string{long}, 12)},
		"stdin has":           {"command": "cat", "stdin": strings.Repeat("a", maxStdin+1)},
		"negative":            {"command": "ls", "timeout_seconds": -1},
		"the limit is 60":     {"command": "ls", "timeout_seconds": 60.5},
	} {
		_, err := inspect(t, Options{}, a)
		wantError(t, err, tool.InvalidArguments, says)
	}
}

func TestTimeoutIsNeverUnlimitedByAccident(t *testing.T) {
	p := policy.Policy{Timeout: time.Minute}
	for seconds, want := range map[float64]time.Duration{0: time.Minute, 1e-12: time.Millisecond, 1.5: 1500 * time.Millisecond, 1e300: 876000 * time.Hour} {
		if got := Timeout(p, seconds); got != want {
			t.Errorf("%g seconds: got %v, want %v", seconds, got, want)
		}
	}
}
