# shellcheck shell=bash disable=SC2154
# Part of scripts/test: checks the Python SDK, and the examples that need a vendor's package.

sdk_sources=(sdk/python/src sdk/python/hatch_build.py examples/coding-agent examples/openai-agents examples/rollouts.py)
# The version that the standard sandbox suite describes in full.
older_deepagents=deepagents==0.6.12

# The vendors' packages get an environment of their own, so that they need not
# agree on versions with the other tests' packages.
install_sdk_packages() {
	local requirements=sdk/python/tests/requirements.txt venv
	venv=$cache/sdk-$({ "$MITTEN_TEST_PYTHON" -VV && cat "$requirements" && echo "$older_deepagents"; } | sha256sum | cut -c-12)
	(
		flock 9
		[[ ! -e $venv/complete ]] || exit 0
		echo "== installing the SDK's test packages in $venv"
		"$MITTEN_TEST_PYTHON" -m venv --clear --without-pip "$venv"
		uv pip install --quiet --python "$venv/bin/python" -r "$requirements"
		uv pip install --quiet --python "$venv/bin/python" --no-deps --target "$venv/older" "$older_deepagents"
		touch "$venv/complete"
	) 9>"$cache/sdk.lock"
	sdk_python=$venv/bin/python
}

sdk_types() {
	mypy --strict --config-file sdk/python/pyproject.toml --cache-dir "$cache/mypy-sdk" --python-executable "$sdk_python" \
		"${framework_sources[@]/#/--exclude=}" "${sdk_sources[@]}"
}

# pytest_in FOLDER COMMAND... runs a pytest command there, and tallies its report.
pytest_in() {
	local report=$work/sdk-reports/$RANDOM$RANDOM.xml
	install -d -m 1777 "$work/sdk-reports"
	# tally counts the failed tests, and fails if there is no report.
	(cd "$1" && timeout 10m "${@:2}" -q --no-summary -p no:cacheprovider -p asyncio --disable-plugin-autoload --junitxml "$report" </dev/null) || true
	"$MITTEN_TEST_PYTHON" scripts/tally.py "$work/results" "$report"
}

test_sdk() { pytest_in sdk/python "$sdk_python" -m pytest "$@"; }

test_sdk_with_older_deepagents() {
	pytest_in sdk/python env "PYTHONPATH=${sdk_python%/bin/python}/older" "$sdk_python" -m pytest tests/test_standard_sandbox.py
}

test_sdk_as_user() {
	local copy=$work/sdk uid
	uid=$(unused_id)
	mkdir -p "$copy/home" && cp -a sdk "$copy" && chown -hR "$uid:$uid" "$copy" || return
	pytest_in "$copy/sdk/python" setpriv --reuid "$uid" --regid "$uid" --clear-groups --inh-caps=-all \
		env -i "HOME=$copy/home" PATH=/usr/bin:/bin LANG=C.UTF-8 "MITTEN_TEST_BINARY=$MITTEN_TEST_BINARY" \
		"$sdk_python" -m pytest tests/test_session.py -k 'smoke or files or dies'
}
