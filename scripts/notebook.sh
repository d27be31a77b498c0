# shellcheck shell=bash disable=SC2154
# Part of scripts/test: what the REPL's tests need beside e2e/requirements.txt.

oldest_python=3.6.15
plotly_version=7.3.0
ipython_version=9.19.1

# Each package has a folder of its own, so that a test can do without the other.
install_notebook() {
	local folder=$cache/notebook-$oldest_python-$plotly_version-$ipython_version
	(
		flock 9
		[[ ! -e $folder/complete ]] || exit 0
		echo "== installing plotly, IPython and Python $oldest_python in $folder"
		rm -rf "$folder"
		if command -v micromamba >/dev/null; then
			micromamba create --quiet --yes --no-deps --always-copy --prefix "$folder/oldest" --channel conda-forge "python=$oldest_python"
		fi &
		uv pip install --quiet --python "$MITTEN_TEST_PYTHON" --link-mode copy --target "$folder/plotly" "plotly==$plotly_version"
		uv pip install --quiet --python "$MITTEN_TEST_PYTHON" --link-mode copy --target "$folder/ipython" "ipython==$ipython_version"
		wait $!
		touch "$folder/complete"
	) 9>"$cache/notebook.lock"
	export MITTEN_TEST_NOTEBOOK=$folder
}
