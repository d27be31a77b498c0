# shellcheck shell=bash disable=SC2154
# Part of scripts/test: lets root run tests as an ordinary user. It creates no
# account, and its mounts exist only in a mount namespace of its own.

unused_id() {
	local id=${first_id-54321}
	while getent passwd "$id" >/dev/null || getent group "$id" >/dev/null; do ((id++)); done
	echo "$id"
}

# run_as_user PATTERN PKG... prints what go test -json would. It leaves out the tests that match $skip.
# With $ranged, the user has subordinate ids.
run_as_user() {
	local pattern=$1 home source uid module listed package name
	shift
	uid=$(unused_id)
	home=$work/home-$uid source=$work/src-$uid

	# A copy, since the checkout may lie where only root can go.
	mkdir -p "$home/.cargo" "$work/bin" && cp -aT . "$source" || return
	chown -hR "$uid:$uid" "$home" "$source" || return

	local lent=() path=
	lend_toolchains || return
	[[ -z ${ranged-} ]] || lend_range || return
	local environment=(
		"HOME=$home" USER=tester "PATH=$path" LANG=C.UTF-8 SHELL=/bin/bash "CI=${CI-}" CGO_ENABLED=0 "MITTEN_TEST_RUNSC=${MITTEN_TEST_RUNSC-}"
		"GOMODCACHE=$home/.gomodcache" GOPROXY=off GOTOOLCHAIN=local GOFLAGS=-buildvcs=false
		"MITTEN_TEST_BINARY=$MITTEN_TEST_BINARY" "MITTEN_TEST_PYTHON=$MITTEN_TEST_PYTHON" "MITTEN_TEST_SERVERS=${MITTEN_TEST_SERVERS-}"
		"MITTEN_TEST_CLIENTS=${MITTEN_TEST_CLIENTS-}" "MITTEN_TEST_AGENTS=${MITTEN_TEST_AGENTS-}" "MITTEN_TEST_NOTEBOOK=${MITTEN_TEST_NOTEBOOK-}"
		"MITTEN_TEST_PLAYWRIGHT=${MITTEN_TEST_PLAYWRIGHT-}" "MITTEN_TEST_DEBIAN=${MITTEN_TEST_DEBIAN-}" "MITTEN_TEST_RANGED=${ranged-}" "MITTEN_TEST_E2B=${MITTEN_TEST_E2B-}"
		"MITTEN_TEST_POSTGRES=${MITTEN_TEST_POSTGRES-}" "MITTEN_TEST_MINIO=${MITTEN_TEST_MINIO-}" "MITTEN_TEST_CLUSTER_BINARY=${MITTEN_TEST_CLUSTER_BINARY-}"
		"MITTEN_TEST_KERNEL=${MITTEN_TEST_KERNEL-}" "MITTEN_TEST_VIRTIOFSD=${MITTEN_TEST_VIRTIOFSD-}"
	)

	module=$(go list -m) || return
	listed=$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' "$@") || return
	for package in $listed; do
		name=$work/bin/${package//\//_}.test
		# Root compiles, with its warm build cache.
		go test -vet=off -ldflags='-s -w' -c -o "$name" "$package" >&2 || {
			echo "{\"Action\": \"fail\", \"Package\": \"$package\"}"
			continue
		}
		go tool test2json -t -p "$package" \
			unshare --mount --propagation private bash -ec "$(declare -f mount_then_run)"'; mount_then_run "$@"' bash "${lent[@]}" -- \
			setpriv --reuid "$uid" --regid "$uid" --clear-groups --inh-caps=-all \
			env -i -C "$source${package#"$module"}" "${environment[@]}" \
			"$name" -test.v=test2json -test.paniconexit0 -test.timeout 15m -test.run "$pattern" -test.skip "${skip-}" </dev/null || true
	done
}

# lend_toolchains sets lent, to pairs of a folder of root's and its place in the
# user's home, and path, to the user's PATH. Only toolchains are lent: none of
# root's settings or credentials.
lend_toolchains() {
	local folder entries entry
	lend "$(go env GOROOT)" .goroot && lend "$(go env GOMODCACHE)" .gomodcache || return
	lend "${RUSTUP_HOME:-$HOME/.rustup}" .rustup && lend "${CARGO_HOME:-$HOME/.cargo}/bin" .cargo/bin || return
	lend "$HOME/.nvm/versions" .nvm/versions || return

	# pyenv is left out: its shims spell out root's home, and the tests' own Python comes first.
	path=$home/.goroot/bin
	IFS=: read -ra entries <<<"$PATH"
	for entry in "${entries[@]}"; do
		folder=${entry#"$HOME"/}
		case $folder in
		/*) path+=:$entry ;;
		.cargo/bin | .nvm/versions/*) path+=:$home/$folder ;;
		esac
	done
}

# lend_range adds files that give the user an account and a range. newuidmap needs both.
lend_range() {
	{ cat /etc/passwd && echo "tester:x:$uid:$uid::$home:/bin/bash"; } >"$work/passwd" || return
	echo "tester:1800000000:65536" >"$work/subid" || return
	lent+=("$work/passwd" /etc/passwd "$work/subid" /etc/subuid "$work/subid" /etc/subgid)
}

lend() {
	[[ -d $1 ]] || return 0
	lent+=("$1" "$home/$2")
	mkdir -p "$home/$2"
}

# mount_then_run [FROM TO]... -- COMMAND...
mount_then_run() {
	while [[ $1 != -- ]]; do
		mount --no-mtab --bind -o ro "$1" "$2"
		shift 2
	done
	exec "${@:2}"
}
