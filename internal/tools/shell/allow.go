package shell

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/permit/cmdline"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/fs"
	"github.com/mitten/mitten/tool"
)

// builtIn names the commands that run without asking. It expresses intent:
// many of them run any code, and the sandbox is what confines them.
var builtIn = strings.Fields(`
	ls pwd find which whereis file stat realpath readlink basename dirname cat head tail less more wc grep
	awk sed sort uniq cut tr diff echo date whoami hostname uname env printenv df du free uptime ps top htop
	ping curl wget nslookup dig host ifconfig ip netstat ss git python python3 node npm cargo rustc make cmake

	: . [ alias break builtin cd command continue declare dirs disown eval exec exit export false getopts hash
	jobs kill let local mapfile popd printf pushd read readarray readonly return set shift shopt source test
	times trap true type typeset ulimit umask unalias unset wait

	bash sh dash nice nohup setsid stdbuf time timeout xargs

	chmod cp install ln mkdir mkfifo mktemp mv rm rmdir sync tee touch tree truncate unlink
	bunzip2 bzip2 gunzip gzip tar unxz unzip xz zcat zip zstd
	base64 bc cksum cmp column comm egrep expand expr fd fgrep fmt fold gawk hexdump iconv join jq md5sum nl
	numfmt od paste patch rev rg seq sha1sum sha256sum sha512sum shuf split strings tac xxd yes yq
	arch getconf getent groups id locale lscpu lsof nproc pgrep pkill sleep tty

	go gofmt goimports golangci-lint staticcheck
	pip pytest uv uvx poetry tox ruff mypy black flake8 pylint coverage
	npx yarn pnpm bun deno tsc eslint prettier jest vitest
	rustfmt rustdoc java javac jar mvn gradle
	cc c++ gcc g++ clang clang++ clang-format ar ld ldd nm objdump readelf pkg-config ctest meson ninja
	perl ruby shellcheck sqlite3
`)

// maxAsks keeps a prompt readable. The last one says how many are left out.
const maxAsks = 20

const maxScope = 200

// trusted lists the operator's own entries. Unlike built-in ones, they also
// settle doubts: listing bash lets it run a script.
func (o Options) trusted() (names []string) {
	for _, name := range o.Allow {
		if name != "" {
			names = append(names, cmdline.Name(name))
		}
	}
	return names
}

// Allowed returns the built-in list with what options add to it, sorted.
func Allowed(options Options) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(builtIn, options.trusted()))))
}

func isBuiltIn(name string) bool {
	// Distributions install these under versioned names too: python3.12, gcc-13.
	switch base := strings.TrimRight(name, "0123456789.-"); base {
	case "python", "pip", "gcc", "g++", "clang", "clang++", "clang-format":
		return true
	}
	return slices.Contains(builtIn, name)
}

func (o Options) inspect(ctx context.Context, call *scope.Call, in input) (tool.Intent, error) {
	// Nobody should be asked about a call that cannot run.
	if err := in.validate(call.Policy); err != nil {
		return tool.Intent{}, err
	}
	line := in.read()
	var intent tool.Intent
	if o.Unlisted != "allow" {
		intent.Asks = o.asks(line)
	}
	if len(intent.Asks) > 0 && o.Unlisted == "deny" {
		reasons := make([]string, len(intent.Asks))
		for i, ask := range intent.Asks {
			reasons[i] = ask.Reason
		}
		return tool.Intent{}, tool.Errorf(tool.Denied, "%s", strings.Join(reasons, "; ")).WithHint("%s", intent.Asks[0].Hint)
	}
	intent.Asks = append(intent.Asks, pushAsks(in, line)...)
	if !call.JudgesPaths {
		return intent, nil
	}
	var err error
	cwd := []string{call.Policy.Workspace}
	if in.Cwd != "" {
		cwd, err = fs.Locate(ctx, call, in.Cwd, false)
	}
	intent.Paths = map[string][]string{"cwd": cwd}
	return intent, err
}

func (in input) read() cmdline.Line {
	env := slices.Sorted(maps.Keys(in.Env))
	if in.direct() {
		return cmdline.Program(in.Command, in.Args, env...)
	}
	return cmdline.Parse(in.Command, env...)
}

func (o Options) asks(line cmdline.Line) []tool.Ask {
	var asks []tool.Ask
	seen, trusted := map[string]bool{}, o.trusted()
	ask := func(subject, scope, reason string) {
		if seen[scope+reason] {
			return
		}
		seen[scope+reason] = true
		// An approval lasts only where a person can read what it covers.
		if subject == "" || len(scope) > maxScope {
			scope = ""
		}
		hint := "write it with literal commands, or set shell.unlisted to allow"
		if subject != "" {
			hint = fmt.Sprintf("add %.80q to shell.allow, or set shell.unlisted to allow", subject)
		}
		asks = append(asks, tool.Ask{Reason: reason, Hint: hint, Scope: scope, Each: scope == ""})
	}
	for _, command := range line.Commands {
		if !command.Function && !isBuiltIn(command.Name) && !slices.Contains(trusted, command.Name) {
			ask(command.Name, "the command "+command.Name, fmt.Sprintf("the command %.80q is not on the allowlist", command.Name))
		}
	}
	for _, doubt := range line.Doubts {
		if !slices.Contains(trusted, doubt.Subject) {
			scope := "scripts that " + doubt.Subject + " runs"
			if name, variable := strings.CutSuffix(doubt.Subject, "="); variable {
				scope = "setting the variable " + name
			}
			ask(doubt.Subject, scope, doubt.Reason)
		}
	}
	if more := len(asks) - maxAsks; more > 0 {
		asks = append(asks[:maxAsks], tool.Ask{
			Reason: fmt.Sprintf("%d more parts need approval", more),
			Hint:   "split the command line into several calls",
			Each:   true,
		})
	}
	return asks
}
