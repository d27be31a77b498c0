# shellcheck shell=bash disable=SC2154
# Part of scripts/test: formatting, linters, type checkers and the build for arm64.

js_linter=oxlint@1.97.0

formatted() {
	local files
	files=$(gofmt -l .) || return
	[[ -z $files ]] || {
		printf 'run gofmt -w on:\n%s\n' "$files"
		return 1
	}
}

buf() { (cd proto && "${MITTEN_TEST_CLIENTS:?install npm}/node_modules/.bin/buf" "$@"); }

# The output folders in buf.gen.yaml start with .., which leads from proto to the root.
generated() {
	buf generate --output "$work/generated/proto" || return
	diff -rq "$work/generated/internal/server/api" internal/server/api | { ! grep -v '^Only in internal'; } || {
		echo "run buf generate in proto"
		return 1
	}
}

# Each checkout gets a cache of its own. Under -trimpath a shared one replays
# another checkout's findings, and filters them by files that may be gone.
lint_go() { GOLANGCI_LINT_CACHE=$cache/lint/$(pwd -P | cksum | cut -d ' ' -f 1) compile "$golangci_lint" run ./...; }

lint_js() {
	local folder=$cache/${js_linter/@/-}
	[[ -x $folder/node_modules/.bin/oxlint ]] ||
		npm install --prefix "$folder" --loglevel error --save-exact --ignore-scripts --no-audit --no-fund "$js_linter" || return
	"$folder/node_modules/.bin/oxlint" --deny-warnings internal/server/console/static e2e/console e2e/e2b sdk/typescript examples/ai-sdk
}

lint() {
	local python typed
	mapfile -t python < <(find . -name '*.py' -not -name '*_pb2.py' -not -path '*/.*' -not -path '*/testdata/*' -not -path '*/node_modules/*')
	# The SDK's tests need no annotations, and sdk_types checks the rest of it.
	mapfile -t typed < <(printf '%s\n' "${python[@]}" | grep -vFf <(printf './%s\n' sdk/python/tests e2e/e2b "${sdk_sources[@]}"))
	install_golangci_lint
	step gofmt formatted
	step "go vet" compile go vet ./...
	step golangci-lint lint_go
	step "buf lint" buf lint
	step "generated code" generated
	step oxlint lint_js
	step tsc typescript_types
	step ruff ruff check --no-cache "${python[@]}"
	step "ruff format" ruff format --no-cache --check "${python[@]}"
	step mypy mypy --strict --cache-dir "$cache/mypy" "${typed[@]}"
	step "mypy on the SDK" sdk_types
	step "mypy on the frameworks' adapters" framework_types
}

build_for_arm64() { step "build for linux/arm64" compile env GOOS=linux GOARCH=arm64 go build ./...; }
