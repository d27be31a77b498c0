# shellcheck shell=bash disable=SC2154
# Part of scripts/test: checks the TypeScript SDK, in a copy beside the packages that it is tested with.

# The tests run TypeScript as it is, and the AI SDK needs Node 22 too.
with_new_node() { PATH=${MITTEN_TEST_CLIENTS:?install npm}/node/bin:$PATH "$@"; }

copy_typescript() {
	local folder manifest=sdk/typescript/package.json
	[[ ! -e $work/typescript ]] || return 0
	folder=$cache/typescript-$(node -p "JSON.stringify(require('./$manifest').devDependencies)" | sha256sum | cut -c-12)
	(
		flock 9
		[[ ! -e $folder/complete ]] || exit 0
		echo "== installing the TypeScript SDK's test packages in $folder"
		install -D -m 644 -t "$folder" "$manifest" &&
			with_new_node npm install --prefix "$folder" --include dev --loglevel error --ignore-scripts --no-audit --no-fund &&
			touch "$folder/complete"
	) 9>"$cache/typescript.lock" || return
	mkdir "$work/typescript" && cp -r sdk/typescript/{src,test,package.json,tsconfig.json} "$work/typescript" &&
		ln -s "$folder/node_modules" "$work/typescript"
}

typescript_types() { copy_typescript && with_new_node "$work/typescript/node_modules/.bin/tsc" --noEmit --project "$work/typescript"; }

# node_tests FILE [COMMAND...] runs those files of the copy's tests, under a command if one is given, and tallies them.
node_tests() {
	local report
	copy_typescript && report=$(mktemp "$work/node-report.XXXXXX") || return
	# tally counts the failed tests, and fails if there is no report.
	(cd "$work/typescript" && with_new_node "${@:2}" node --test --test-timeout 300000 --test-concurrency 2 --test-reporter junit "test/$1" </dev/null) >"$report" || true
	"$MITTEN_TEST_PYTHON" scripts/tally.py "$work/results" "$report" sdk/typescript
}

test_typescript() { node_tests '*.test.js'; }
test_typescript_installed() { MITTEN_TEST_REPOSITORY=$PWD MITTEN_TEST_SYSTEM_NODE=$(command -v node) node_tests installed.js; }

test_typescript_as_user() {
	local uid
	uid=$(unused_id)
	node_tests checkpoints.test.js setpriv --reuid "$uid" --regid "$uid" --clear-groups --inh-caps=-all env HOME=/nonexistent
}

typescript() {
	step "the TypeScript SDK" test_typescript
	step "the TypeScript SDK, installed" test_typescript_installed
	((EUID != 0)) || step "the TypeScript SDK as an ordinary user" test_typescript_as_user
}
