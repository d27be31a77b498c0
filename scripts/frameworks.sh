# shellcheck shell=bash disable=SC2154
# Part of scripts/test: checks the SDK's adapters for Inspect AI, Harbor and DeerFlow.

frameworks=sdk/python/tests_frameworks
framework_sources=(sdk/python/src/mitten/{inspect,_compose,harbor,deerflow}.py)

# Harbor needs Python 3.12. One that the machine has is quicker than conda-forge's.
find_python_for_frameworks() {
	local python
	for python in python3.12 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.12.*/bin/python "$cache/python-3.12/bin/python"; do
		"$python" -c 'import sqlite3, ssl, sys; print(sys.executable)' 2>/dev/null && return
	done
	command -v micromamba >/dev/null || die "Harbor's tests need python3.12, or micromamba to install it"
	micromamba create --quiet --yes --always-copy --prefix "$cache/python-3.12" --channel conda-forge python=3.12 >&2
	echo "$python"
}

install_frameworks() {
	local venv
	venv=$cache/frameworks-$(sha256sum <"$frameworks/requirements.txt" | cut -c-12)
	(
		flock 9
		[[ ! -e $venv/complete ]] || exit 0
		echo "== installing Inspect AI and Harbor in $venv"
		python=$(find_python_for_frameworks)
		"$python" -m venv --clear --without-pip "$venv"
		uv pip install --quiet --python "$venv/bin/python" -r "$frameworks/requirements.txt"
		touch "$venv/complete"
	) 9>"$cache/frameworks.lock"
	frameworks_python=$venv/bin/python
}

framework_types() {
	MYPYPATH=$frameworks/standins mypy --strict --config-file sdk/python/pyproject.toml --cache-dir "$cache/mypy-frameworks" \
		--python-version 3.12 --python-executable "$frameworks_python" "${framework_sources[@]}"
}

# Without bytecode, each of the frameworks' command lines would compile for ten seconds.
test_frameworks() {
	pytest_in sdk/python env -u PYTHONDONTWRITEBYTECODE "PYTHONPYCACHEPREFIX=$cache/bytecode" "$frameworks_python" -m pytest "${frameworks##*/}" "$@"
}
