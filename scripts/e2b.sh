# shellcheck shell=bash disable=SC2154
# Part of scripts/test: runs E2B's own SDKs against mitten serve --e2b.

e2b_node_packages=(e2b@2.62.1 @e2b/code-interpreter@2.9.1)
# What the OpenAI Agents SDK pins.
older_e2b=e2e/e2b/requirements-older.txt

install_e2b() {
	local requirements=e2e/e2b/requirements.txt folder
	folder=$cache/e2b-$({ "$MITTEN_TEST_PYTHON" -VV && cat "$requirements" "$older_e2b" && echo "${e2b_node_packages[*]}"; } | sha256sum | cut -c-12)
	(
		flock 9
		[[ ! -e $folder/complete ]] || exit 0
		echo "== installing E2B's SDKs in $folder"
		"$MITTEN_TEST_PYTHON" -m venv --clear --without-pip "$folder/venv"
		npm install --prefix "$folder" --loglevel error --save-exact --ignore-scripts --no-audit --no-fund "${e2b_node_packages[@]}" &
		uv pip install --quiet --python "$folder/venv/bin/python" -r "$requirements"
		uv pip install --quiet --python "$folder/venv/bin/python" --no-deps --target "$folder/older" -r "$older_e2b"
		wait $!
		touch "$folder/complete"
	) 9>"$cache/e2b.lock"
	export MITTEN_TEST_E2B=$folder
}

test_e2b() { pytest_in e2e/e2b "$MITTEN_TEST_E2B/venv/bin/python" -m pytest "$@"; }
