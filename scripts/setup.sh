# shellcheck shell=bash
# Part of scripts/test: installs what the checks need, outside the source tree.

golangci_lint_version=2.12.2
python_tools=(uv==0.13.15 ruff==0.17.8 mypy==2.5.0)
runsc_version=0.0~20240729.0
node_servers=(@modelcontextprotocol/server-{filesystem,everything,memory}@2026.8.31)
python_servers=(mcp-server-git==2026.10.19)
node_clients=(@modelcontextprotocol/conformance@0.2.0-alpha.12 @bufbuild/buf@1.76.0)
agent_clients=(@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.61.0)
grpcurl_version=1.9.3
node_version=22.22.3
debian_packages=python3,python3-pip,git,tini
browser_driver=playwright-core@1.66.1

# Each entry is a program, then the Debian packages that bring it.
system_packages=(
	"git git" "git-lfs git-lfs" "pre-commit pre-commit" "curl curl ca-certificates" "gcc gcc libc6-dev" "make make" "ps procps" "setpriv util-linux" "openssl openssl"
	"node nodejs" "ruby ruby" "npm npm" "cargo cargo" "gdb gdb" "strace strace" "javac default-jdk-headless"
	"mvn maven" "wget wget"
	"redis-server redis-server" "redis-cli redis-tools" "runsc runsc" "chromium chromium"
	"g++ g++" "cmake cmake" "jq jq" "less less" "vim vim" "ssh-keygen openssh-client" "valgrind valgrind" "pdftotext poppler-utils"
	"qemu-system-x86_64 qemu-system-x86" "/sbin/mke2fs e2fsprogs" "xz xz-utils" "zstd zstd"
	"newuidmap uidmap" "runc runc" "busybox busybox-static" "bash-static bash-static" "mmdebstrap mmdebstrap" "docker-registry docker-registry"
)

# Root's home is closed to the ordinary user who runs the tests a second time.
if ((EUID == 0)); then
	cache=${MITTEN_TEST_CACHE:-/var/cache/mitten-test}
else
	cache=${MITTEN_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/mitten-test}
fi
golangci_lint=$cache/golangci-lint-$golangci_lint_version/bin/golangci-lint

die() {
	echo "scripts/test: $*" >&2
	exit 1
}

install_system_packages() {
	command -v go >/dev/null || die "go is not on PATH: install Go $(sed -n 's/^go //p' go.mod) or later from https://go.dev/dl"
	local entry packages missing=()
	for entry in "${system_packages[@]}"; do
		read -ra packages <<<"$entry"
		command -v "${packages[0]}" >/dev/null || missing+=("${packages[@]:1}")
	done
	/usr/bin/python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
	((${#missing[@]})) || return 0

	if ((EUID == 0)) && command -v apt-get >/dev/null; then
		echo "== installing ${missing[*]}"
		apt-get update -qq
		DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
	else
		echo "scripts/test: some tests will be skipped; on Debian, apt-get install ${missing[*]}" >&2
	fi
}

install_python_tools() {
	local requirements python=/usr/bin/python3 venv
	requirements=$(printf '%s\n' "${python_tools[@]}" && find . -path ./e2e/requirements.txt -exec cat {} +)
	# The system's Python comes first, because every user can run it.
	"$python" -c 'import ensurepip' 2>/dev/null || python=python3
	# Named after its contents, so that a change never disturbs a run that is under way.
	venv=$cache/venv-$({ "$python" -VV && echo "$requirements"; } | sha256sum | cut -c-12)
	mkdir -p "$cache"
	(
		flock 9
		[[ ! -e $venv/complete ]] || exit 0
		echo "== installing Python tools in $venv"
		"$python" -m venv --clear "$venv" || die "cannot make a virtual environment: install python3-venv"
		"$venv/bin/python" -m pip install --quiet -r <(echo "$requirements")
		touch "$venv/complete"
	) 9>"$cache/lock"
	export MITTEN_TEST_PYTHON=$venv/bin/python PATH=$venv/bin:$PATH
}

# Real MCP servers for e2e to confine. The Python one has a virtual environment
# of its own, so that its version of the SDK need not be the tests'.
install_mcp_servers() {
	command -v npm >/dev/null || return 0
	local folder
	folder=$cache/servers-$(echo "${node_servers[*]} ${python_servers[*]} $("$MITTEN_TEST_PYTHON" -VV)" | sha256sum | cut -c-12)
	(
		flock 9
		[[ ! -e $folder/complete ]] || exit 0
		echo "== installing MCP servers in $folder"
		"$MITTEN_TEST_PYTHON" -m venv --clear "$folder/venv"
		"$folder/venv/bin/python" -m pip install --quiet "${python_servers[@]}"
		npm install --prefix "$folder" --loglevel error --save-exact --ignore-scripts --no-audit --no-fund "${node_servers[@]}"
		touch "$folder/complete"
	) 9>"$cache/servers.lock"
	export MITTEN_TEST_SERVERS=$folder
}

# buf, grpcurl, and the MCP conformance suite with its fixture server and the newer Node that it needs.
install_clients() {
	command -v npm >/dev/null || return 0
	local folder sdk=github.com/modelcontextprotocol/go-sdk
	folder=$cache/clients-$(echo "${node_clients[*]} $grpcurl_version $node_version $(go list -m "$sdk")" | sha256sum | cut -c-12)
	(
		flock 9
		[[ ! -e $folder/complete ]] || exit 0
		echo "== installing clients in $folder"
		rm -rf "$folder" && mkdir -p "$folder/bin"
		if command -v micromamba >/dev/null &&
			micromamba create --quiet --yes --always-copy --prefix "$folder/node" --channel conda-forge "nodejs=$node_version" "grpcurl=$grpcurl_version"; then
			ln -s ../node/bin/grpcurl "$folder/bin"
		else
			node_clients+=("node-linux-$(node -p process.arch)@$node_version")
			rm -rf "$folder/node" && ln -s "node_modules/${node_clients[-1]%@*}" "$folder/node"
			GOBIN=$folder/bin go install "github.com/fullstorydev/grpcurl/cmd/grpcurl@v$grpcurl_version"
		fi
		npm install --prefix "$folder" --loglevel error --save-exact --ignore-scripts --no-audit --no-fund "${node_clients[@]}"
		go build -o "$folder/bin" "$sdk/conformance/everything-server"
		touch "$folder/complete"
	) 9>"$cache/clients.lock"
	export MITTEN_TEST_CLIENTS=$folder
}

# Claude Code, Codex and Gemini CLI, which e2e runs against a scripted model. They are laid out as by npm install -g.
install_agents() {
	command -v npm >/dev/null || return 0
	local folder
	folder=$cache/agents-$(echo "global ${agent_clients[*]}" | sha256sum | cut -c-12)
	(
		flock 9
		[[ ! -e $folder/complete ]] || exit 0
		echo "== installing agents in $folder"
		npm install --global --prefix "$folder" --loglevel error --ignore-scripts --no-audit --no-fund "${agent_clients[@]}"
		# This links the program for this platform in place of a stub.
		node "$folder/lib/node_modules/@anthropic-ai/claude-code/install.cjs"
		touch "$folder/complete"
	) 9>"$cache/agents.lock"
	export MITTEN_TEST_AGENTS=$folder
}

# unpack_from_trixie FOLDER PACKAGE VERSION unpacks one of Debian 13's packages, without what it depends on.
unpack_from_trixie() (
	echo "== unpacking $2 in $1"
	rm -rf "$1.new" && mkdir -p "$1.new/lists/partial" && cd "$1.new" || exit
	trap 'rm -rf "$1.new"' EXIT
	# shellcheck disable=SC2016
	mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p) || exit
	echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >sources.list
	apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$PWD/lists"
		-o "Dir::Cache=$PWD" -o Acquire::Languages=none)
	"${apt[@]}" update && "${apt[@]}" download "$2=$3*" && dpkg-deb -x "$2"_*.deb files && mv files "$1"
)

# Under Debian 12's runsc, that release's own ls and stat fail. So most tests use
# Debian 13's, which is one static program: it is unpacked here, and not installed.
install_runsc() {
	local folder=$cache/runsc-$runsc_version
	if [[ ! -x $folder/usr/bin/runsc ]] && command -v apt-get >/dev/null; then
		(
			flock 9
			[[ ! -x $folder/usr/bin/runsc ]] || exit 0
			unpack_from_trixie "$folder" runsc "$runsc_version" || true
		) 9>"$cache/runsc.lock"
	fi
	[[ ! -x $folder/usr/bin/runsc ]] || export MITTEN_TEST_RUNSC=$folder/usr/bin/runsc
}

# The files of a Debian image, for imagetest.Debian. They are made in the background, and finish_debian waits.
start_debian() {
	local tar=$cache/debian-bookworm-${debian_packages//,/-}.tar
	command -v mmdebstrap >/dev/null || return 0
	mkdir -p "$cache"
	(
		flock 9
		[[ ! -e $tar ]] || exit 0
		echo "== making $tar"
		# shellcheck disable=SC2016
		mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p)
		# In a mount namespace, so that an interrupted run leaves no mount behind.
		((EUID != 0)) || apart=(unshare --mount)
		"${apart[@]}" mmdebstrap --quiet --variant=apt --include="$debian_packages" --format=tar \
			--dpkgopt='path-exclude=/usr/share/'{doc,man,info,locale}'/*' bookworm "$tar.new" "$mirror"
		mv "$tar.new" "$tar"
	) 9>"$cache/debian.lock" </dev/null &
	debian_pid=$! debian_tar=$tar
}

finish_debian() {
	if [[ -n ${debian_pid-} ]] && wait "$debian_pid"; then
		export MITTEN_TEST_DEBIAN=$debian_tar
	fi
}

# What drives the system's Chromium for the console's test. It downloads no browser.
install_browser_driver() {
	command -v npm >/dev/null || return 0
	local folder=$cache/${browser_driver/@/-}
	(
		flock 9
		[[ ! -e $folder/complete ]] || exit 0
		echo "== installing $browser_driver in $folder"
		npm install --prefix "$folder" --loglevel error --save-exact --ignore-scripts --no-audit --no-fund "$browser_driver"
		touch "$folder/complete"
	) 9>"$cache/browser.lock"
	export MITTEN_TEST_PLAYWRIGHT=$folder/node_modules/playwright-core
}

install_golangci_lint() {
	[[ ! -x $golangci_lint ]] || return 0
	if command -v micromamba >/dev/null &&
		micromamba create --quiet --yes --no-deps --always-copy --prefix "${golangci_lint%/bin/*}" --channel conda-forge "golangci-lint=$golangci_lint_version"; then
		return
	fi
	echo "== building golangci-lint $golangci_lint_version, once; this takes a few minutes"
	GOBIN=${golangci_lint%/*} go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$golangci_lint_version"
}
