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

	b2sum base32 basenc chgrp chown csplit dd diff3 dos2unix envsubst link rename rsync sdiff
	sha224sum sha384sum shred unexpand unix2dos uuidgen xmllint xsltproc
	7z 7za 7zz brotli bzcat cpio lz4 pigz unzstd xzcat zgrep zipinfo zstdcat
	ack ag bat batcat cal clear cloc ctags dc ed ex fdfind fzf info locate man nano tokei tput stty vi vim
	findmnt fuser killall logname lsb_release lsblk pidof pmap pstree pwdx vmstat who
	chrt flock ionice prlimit script taskset unbuffer watch xvfb-run
	addr2line gcov gdb genhtml gprof hyperfine lcov lldb ltrace perf strace valgrind
	convert dot exiftool ffmpeg ffprobe identify magick openssl pandoc pdfimages pdfinfo pdflatex pdftoppm pdftotext
	qpdf ssh-keygen tesseract

	git-lfs pre-commit just task bazel bazelisk buf protoc bats shfmt yamllint markdownlint actionlint hadolint codespell
	bandit conda deactivate hatch ipython isort jupyter mkdocs nox pdm pipenv pipx py.test pydoc pydoc3 pyenv pyright sphinx-build virtualenv
	nodejs corepack biome bunx esbuild mocha playwright pnpx ts-node tsx turbo vite webpack
	dlv gofumpt gopls gotestsum govulncheck
	cargo-clippy cargo-fmt rust-analyzer rust-gdb rustup wasm-pack
	ant javadoc javap jcmd jdeps jlink jps jshell jstack keytool kotlin kotlinc sbt scala scalac
	aclocal as autoconf autoheader automake autoreconf bison c++filt ccache clang-tidy cpp cppcheck flex gfortran gmake
	libtool libtoolize m4 objcopy pkgconf ranlib size strip
	bundle composer dotnet gem lua php rake rspec rubocop Rscript swift zig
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
	case "python", "pip", "gcc", "g++", "clang", "clang++", "clang-format", "clang-tidy", "gcov", "lldb":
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
	asks, err := o.asks(ctx, call, in, line)
	if err != nil {
		return tool.Intent{}, err
	}
	intent := tool.Intent{Asks: asks}
	if len(intent.Asks) > 0 && o.Unlisted == "deny" {
		reasons := make([]string, len(intent.Asks))
		for i, ask := range intent.Asks {
			reasons[i] = ask.Reason
		}
		return tool.Intent{}, tool.Errorf(tool.Denied, "%s", strings.Join(reasons, "; ")).WithHint("%s", intent.Asks[0].Hint)
	}
	for _, ask := range pushAsks(in, line, o.strict()) {
		ask.Undoable = call.Sealed() // then the remote can only be one of the session's own folders
		intent.Asks = append(intent.Asks, ask)
	}
	if !call.JudgesPaths {
		return intent, nil
	}
	cwd := []string{call.Workdir()}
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

// strict says that all is unlisted which the list does not name, and so is all that cannot be read.
func (o Options) strict() bool { return o.Unlisted == "ask" || o.Unlisted == "deny" }

func (o Options) asks(ctx context.Context, call *scope.Call, in input, line cmdline.Line) ([]tool.Ask, error) {
	if o.Unlisted == "allow" {
		return nil, nil
	}
	var unlisted []cmdline.Command
	seen, trusted := map[string]bool{}, o.trusted()
	for _, c := range line.Commands {
		if !c.Function && !seen[c.Written] && !isBuiltIn(c.Name) && !slices.Contains(trusted, c.Name) {
			seen[c.Written], unlisted = true, append(unlisted, c)
		}
	}
	if o.strict() {
		return asksAbout(unlisted, slices.DeleteFunc(slices.Clone(line.Doubts), func(d cmdline.Doubt) bool { return slices.Contains(trusted, d.Subject) })), nil
	}
	unlisted, err := systemPrograms(ctx, call, in, line, unlisted)
	return asksAbout(unlisted, nil), err
}

// asksAbout puts unlisted commands and doubts as questions.
func asksAbout(unlisted []cmdline.Command, doubts []cmdline.Doubt) (asks []tool.Ask) {
	seen := map[string]bool{}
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
		asks = append(asks, tool.Ask{Reason: reason, Hint: hint, Scope: scope, Each: scope == "", Undoable: true})
	}
	for _, c := range unlisted {
		ask(c.Name, "the command "+c.Name, fmt.Sprintf("the command %.80q is not on the allowlist", c.Name))
	}
	for _, doubt := range doubts {
		scope := "scripts that " + doubt.Subject + " runs"
		if name, variable := strings.CutSuffix(doubt.Subject, "="); variable {
			scope = "setting the variable " + name
		}
		ask(doubt.Subject, scope, doubt.Reason)
	}
	if more := len(asks) - maxAsks; more > 0 {
		asks = append(asks[:maxAsks], tool.Ask{
			Reason: fmt.Sprintf("%d more parts need approval", more),
			Hint:   "split the command line into several calls",
			Each:   true, Undoable: true,
		})
	}
	return asks
}
