# shellcheck shell=bash disable=SC2154
# Part of scripts/test: builds a release, installs Mitten outside the checkout in
# each way that the docs give, and has each copy do its main job.

test_installed() {
	local out=$work/installed arch
	arch=$(go env GOARCH)
	# Making Debian's files takes a minute, so the image starts from those that the tests have.
	scripts/release "$out/dist" --base "root:${MITTEN_TEST_DEBIAN:?install mmdebstrap}" >/dev/null 2>"$work/release.log" || { cat "$work/release.log"; return 1; }
	(cd "$out/dist" && sha256sum --quiet --check SHA256SUMS && (($(wc -l <SHA256SUMS) == 10))) || return
	go version -m "$out/dist/mitten-linux-arm64" | grep -q GOARCH=arm64 || return
	! ldd "$out/dist/mitten-linux-$arch" &>/dev/null || { echo "the program is not static"; return 1; }
	"$out/dist/mitten-cluster-linux-$arch" replicas --help >/dev/null || return
	[[ -z ${MITTEN_TEST_HELM-} ]] ||
		"$MITTEN_TEST_HELM" template "$out"/dist/mitten-chart-*.tgz --set image=mitten,secret=stores,plainHTTP=true >/dev/null || return

	install -D "$out/dist/mitten-linux-$arch" "$out/program/mitten" || return
	uv venv --quiet --python "$MITTEN_TEST_PYTHON" "$out/wheel" || return
	uv pip install --quiet --python "$out/wheel/bin/python" "$out"/dist/*"$(uname -m)".whl || return
	follow_readme "$out" || return

	# These tests drive the program that they are given over MCP, in a home and a project of their own.
	local program
	for program in "$out"/{program,wheel/bin,source/bin}/mitten; do
		MITTEN_TEST_BINARY=$program test_as_self ./e2e -run '^TestMCPCannot(Read|Change)CanaryFiles$' || return
	done
	mkdir "$out/project"
	env -C "$out/project" "$out/program/mitten" run --state "$out/state" --image "docker-archive:$out/dist/mitten-image.tar" -- \
		mitten-cluster replicas --help </dev/null >/dev/null || return
	env -i -C "$out/project" "HOME=$out" PATH=/usr/bin:/bin "$out/wheel/bin/python" -c '
from mitten import Client
with Client.local(workspace=".") as client, client.session() as s:
    assert s.call("system:shell", {"command": "echo done > proof"}).ok
' && grep -qx done "$out/project/proof"
}

# follow_readme FOLDER runs the README's first commands in a fresh clone. They install Mitten in FOLDER/source/bin.
follow_readme() {
	local commands
	commands=$(sed -n '/^```sh$/,/^```$/ { /^```$/q; /^```/!p }' README.md)
	git clone --quiet --depth 1 "file://$PWD" "$1/clone" || return
	env -C "$1/clone" "GOMODCACHE=$(go env GOMODCACHE)" "GOPATH=$1/source" GOBIN= "XDG_STATE_HOME=$1/state" LC_ALL=C \
		bash -ec "$commands" </dev/null >"$1/readme.log" || return
	grep -q 'created  *docs/' "$1/readme.log" && grep -q 'working tree clean' "$1/readme.log" || { cat "$1/readme.log"; return 1; }
	rm -rf "$1/clone"
}
