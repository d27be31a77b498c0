# shellcheck shell=bash disable=SC2154
# Part of scripts/test: installs Kubernetes into the cache, and runs scripts/cluster/run
# in namespaces of its own. Its node is a QEMU guest, which reaches nothing but that namespace.

helm_version=4.2.0
kubernetes_packages=(kubernetes-{server,node,client}=1.34.3 etcd=3.4.16)
# These come from Debian 14, since pods with hostUsers: false need containerd 2.
node_packages=(base-files dash coreutils mount util-linux kmod liblzma5 iproute2 nftables containerd runc containernetworking-plugins)

# from_conda FOLDER PACKAGE...
from_conda() {
	(
		flock 9
		[[ ! -e $1/complete ]] || exit 0
		echo "== installing ${*:2} in $1"
		rm -rf "$1"
		micromamba create --quiet --yes --always-copy --prefix "$1" --channel conda-forge "${@:2}" && touch "$1/complete"
	) 9>"$cache/kubernetes.lock"
}

install_helm() {
	if command -v micromamba >/dev/null; then
		from_conda "$cache/helm-$helm_version" "kubernetes-helm=$helm_version"
		export MITTEN_TEST_HELM=$cache/helm-$helm_version/bin/helm
	elif command -v helm >/dev/null; then
		export MITTEN_TEST_HELM=helm
	fi
}

# build_node FOLDER KUBERNETES PACKAGE... unpacks the node's programs. None is installed on the host.
build_node() {
	local apt=(apt-get -qq -o APT::Sandbox::User=root -o Debug::NoLocking=true) mirror kernel name package
	rm -rf "$1"
	mkdir -p "$1"/{debs/partial,lists/partial,root/{opt,proc,sys,dev,run,usr/{bin,sbin,lib,lib64}}}
	cd "$1" || return
	kernel=$(apt-cache depends linux-image-6.12-cloud-amd64 | grep -o 'linux-image-6\.12\..*')
	"${apt[@]}" download "$kernel"
	# shellcheck disable=SC2016
	mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p)
	echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror forky main" >sources.list
	apt+=(-o "Dir::Etc::SourceList=$1/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$1/lists"
		-o Dir::State::status=/dev/null -o "Dir::Cache=$1" -o Dir::Cache::archives=debs -o Acquire::Languages=none)
	"${apt[@]}" update
	"${apt[@]}" install --download-only --no-install-recommends "${@:3}" >/dev/null
	for name in bin sbin lib lib64; do ln -s "usr/$name" "root/$name"; done
	for package in debs/*.deb linux-image-*.deb; do
		dpkg-deb --fsys-tarfile "$package" | tar -x -C root --keep-directory-symlink --exclude=./usr/share/{doc,man,locale,info}
	done
	mv root/boot/vmlinuz-* kernel
	chroot root depmod "${kernel#linux-image-}"
	cp "$2"/bin/{kubelet,kube-proxy} root/usr/bin
	make_disk root disk 2G
	rm -r debs lists sources.list ./*.deb
	touch complete
}

install_kubernetes() {
	((EUID == 0)) && [[ $(uname -m) == x86_64 ]] && command -v micromamba >/dev/null ||
		die "--cluster needs root on Debian 12 for amd64, and micromamba"
	kubernetes=$cache/kubernetes-$(echo "${kubernetes_packages[*]}" | sha256sum | cut -c-12)
	node=$cache/node-$({ echo "${node_packages[*]} $kubernetes" && declare -f build_node; } | sha256sum | cut -c-12)
	from_conda "$kubernetes" "${kubernetes_packages[@]}"
	(
		flock 9
		[[ ! -e $node/complete ]] || exit 0
		echo "== unpacking a node in $node"
		bash -euo pipefail -c "$(declare -f build_node make_disk)"'; build_node "$@"' bash "$node" "$kubernetes" "${node_packages[@]}"
	) 9>"$cache/kubernetes.lock"
}

test_cluster() {
	mkdir "$work/cluster"
	scripts/image --tag example.com/mitten:test --output "$work/cluster/mitten.tar" || return
	# When the first process of the PID namespace ends, so do all the others, and with them the mounts and the network.
	PATH=$kubernetes/bin:${MITTEN_TEST_HELM%/*}:$PATH:/usr/sbin \
		unshare --net --mount --pid --ipc --fork --kill-child --mount-proc scripts/cluster/run "$work/cluster" "$node" "$work/results"
}
