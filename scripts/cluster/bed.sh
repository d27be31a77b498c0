# shellcheck shell=bash disable=SC2154
# Part of scripts/cluster/run: starts Kubernetes, PostgreSQL and an object store in the
# current network namespace. Their files and logs go to $bed. $node is what build_node made.

host=10.99.0.1
database_password=database-canary-7c1e objects_secret=objects-canary-52ab
export KUBECONFIG=$bed/files/kubeconfig KUBECACHEDIR=$bed/home/kube HELM_{CACHE,CONFIG,DATA}_HOME=$bed/home/helm

# await WHAT COMMAND... repeats a command until it succeeds. The limit allows for an emulated node on a busy host.
await() {
	local end=$((SECONDS + 1200))
	until "${@:2}" >"$bed/awaited" 2>&1; do
		((SECONDS < end)) || { echo "gave up waiting for $1:" && cat "$bed/awaited" && return 1; }
		sleep 2
	done
}

# daemon NAME COMMAND... needs no stopping, since it ends with the PID namespace.
daemon() { "${@:2}" >>"$bed/$1.log" 2>&1 </dev/null & }

# certificate NAME SUBJECT_ALT_NAME makes one that is its own authority.
certificate() {
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj "/CN=$1" -addext "subjectAltName=$2" \
		-keyout "$bed/$1.key" -out "$bed/$1.crt" 2>/dev/null
}

start_network() {
	ip link set lo up
	ip tuntap add node mode tap
	ip address add "$host/24" dev node
	ip link set node up
	# Services and pods, as a load balancer would reach them.
	ip route add 10.96.0.0/16 via 10.99.0.2
	ip route add 10.244.0.0/24 via 10.99.0.2
}

start_control_plane() {
	local token shared=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
	token=$(openssl rand -hex 16)
	echo "$token,admin,admin,system:masters" >"$bed/tokens"
	certificate api "IP:$host"
	{
		kubectl config set-cluster bed --server "https://$host:6443" --certificate-authority "$bed/api.crt" --embed-certs
		kubectl config set-credentials admin --token "$token"
		kubectl config set-context bed --cluster bed --user admin
		kubectl config use-context bed
	} >/dev/null
	daemon etcd etcd --data-dir "$bed/etcd" --unsafe-no-fsync --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
	# A busy host must not get the node tainted, so that plugin and its controller are off.
	daemon api kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address "$host" --advertise-address "$host" \
		--tls-cert-file "$bed/api.crt" --tls-private-key-file "$bed/api.key" --token-auth-file "$bed/tokens" --authorization-mode RBAC \
		--service-account-issuer https://bed.example.com --service-account-key-file "$bed/api.crt" --service-account-signing-key-file "$bed/api.key" \
		--service-cluster-ip-range 10.96.0.0/16 --kubelet-preferred-address-types InternalIP --disable-admission-plugins TaintNodesByCondition
	await "the API server" kubectl get --raw /readyz
	daemon controllers kube-controller-manager "${shared[@]}" --controllers '*,-node-lifecycle-controller' \
		--root-ca-file "$bed/api.crt" --flex-volume-plugin-dir "$bed/flex"
	daemon scheduler kube-scheduler "${shared[@]}"
}

# PostgreSQL refuses to run as root.
postgres() { setpriv --reuid nobody --regid nogroup --clear-groups env -C "$bed/postgres" PGDATA=data "$MITTEN_TEST_POSTGRES/$1" "${@:2}"; }
sql() { "$MITTEN_TEST_POSTGRES/psql" -XqAt "postgres://mitten:$database_password@$host/$1" -c "$2"; }
stop_database() { postgres pg_ctl stop --silent --mode fast; }
start_database() {
	daemon postgres postgres postgres -h "$host" -k '' -c fsync=off -c dynamic_shared_memory_type=mmap
	await PostgreSQL sql postgres 'SELECT 1'
}

make_bucket() {
	curl -q --silent --show-error --fail --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 --user "mitten:$objects_secret" \
		--header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' --request PUT "http://$host:9000/$1"
}

start_stores() {
	install -d -o nobody "$bed/postgres"
	echo "$database_password" >"$bed/postgres/password"
	postgres initdb --no-sync --username mitten --pwfile password --auth scram-sha-256 --encoding UTF8 --locale C.UTF-8 >/dev/null
	echo 'host all all 10.0.0.0/8 scram-sha-256' >>"$bed/postgres/data/pg_hba.conf"
	start_database
	daemon minio env -i "HOME=$bed/home" MINIO_ROOT_USER=mitten "MINIO_ROOT_PASSWORD=$objects_secret" MINIO_UPDATE=off \
		MINIO_CALLHOME_ENABLE=off MINIO_BROWSER=off MINIO_CI_CD=on "$MITTEN_TEST_MINIO" server --address "$host:9000" "$bed/objects"
}

# Each pod's first container only sleeps.
make_pause_image() {
	mkdir -p "$bed/pause" && cd "$bed/pause" || return
	tar -c -C "$(dirname "$(command -v busybox)")" -f layer.tar busybox
	jq -n --arg layer "sha256:$(sha256sum <layer.tar | cut -c-64)" '{os: "linux", architecture: "amd64",
		config: {User: "65535", Entrypoint: ["/busybox", "sleep", "inf"]}, rootfs: {type: "layers", diff_ids: [$layer]}}' >config.json
	jq -n '[{Config: "config.json", RepoTags: ["example.com/pause:test"], Layers: ["layer.tar"]}]' >manifest.json
	tar -c -f ../pause.tar ./*
}

# load_images ARCHIVE... runs the node's containerd on the host, where unpacking takes seconds and not minutes.
load_images() {
	local root=$node/root archive pid
	mount --bind "$bed/files" "$root/opt"
	mount -t tmpfs run "$root/run"
	mount -t proc proc "$root/proc"
	mount --rbind /dev "$root/dev"
	printf 'version = 3\ndisabled_plugins = ["io.containerd.cri.v1.runtime", "io.containerd.internal.v1.opt"]\n' >"$root/run/config.toml"
	daemon import chroot "$root" containerd --config /run/config.toml --root /opt/containerd
	pid=$!
	await containerd chroot "$root" ctr version
	for archive; do
		chroot "$root" ctr --namespace k8s.io images import --local - <"$archive" >/dev/null
	done
	kill "$pid" && wait "$pid"
}

start_node() {
	local options=(
		root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 nvme_core.io_timeout=600 no_timer_check
		nokaslr norandmaps mitigations=off cryptomgr.notests # each saves time under emulation
		init=/bin/sh -- -c '"mount -t proc proc /proc; mount -t devtmpfs dev /dev; modprobe virtio_blk; mount /dev/vda /opt && exec /opt/boot"'
	)
	make_disk "$bed/files" "$bed/disk" 4G
	# With two emulated CPUs, the kernel sometimes panics. The disks are of two kinds, since two of one kind get their names in any order.
	daemon qemu qemu-system-x86_64 -accel tcg -M q35 -smp 1 -m 3G -nodefaults -no-user-config -display none -no-reboot \
		-kernel "$node/kernel" -append "${options[*]}" -serial "file:$bed/node.log" \
		-drive "if=none,id=root,format=raw,snapshot=on,file=$node/disk" -device nvme,drive=root,serial=root \
		-drive "if=none,id=files,format=raw,cache=unsafe,file=$bed/disk" -device virtio-blk-pci,drive=files \
		-netdev tap,id=net,ifname=node,script=no,downscript=no -device virtio-net-pci,netdev=net,romfile=
}

make_volumes() {
	local name
	for name in "$bed"/files/volumes/*; do
		jq -n --arg name "${name##*/}" '{apiVersion: "v1", kind: "PersistentVolume", metadata: {name: $name}, spec: {
			storageClassName: "local", capacity: {storage: "1Gi"}, accessModes: ["ReadWriteOnce"], local: {path: "/opt/volumes/\($name)"},
			nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: "kubernetes.io/hostname", operator: "In", values: ["node"]}]}]}}}}'
	done | kubectl create -f - >/dev/null
}

# start_bed IMAGE
start_bed() {
	cp -r scripts/cluster/node "$bed/files"
	mkdir -p "$bed"/files/volumes/volume-{1..6}
	start_network
	(make_pause_image)
	load_images "$bed/pause.tar" "$1"
	start_control_plane
	start_node
	start_stores
	make_volumes
	await "the node" kubectl wait --for condition=Ready node/node --timeout 1m
}
