# shellcheck shell=bash disable=SC2154
# Part of scripts/test: boots Debian 12 under QEMU, and runs scripts/guest/suite
# in it. The guest has no network device and sees none of the host's files.

guest_packages=(
	base-files bash dash coreutils diffutils findutils grep sed mawk util-linux mount libc-bin
	procps git curl python3 systemd dbus libpam-systemd busybox-static bash-static
)

# guest_kernel prints the kernel's package, and fails on a host that cannot make the guest.
guest_kernel() {
	[[ $(uname -m) == x86_64 ]] && command -v qemu-system-x86_64 >/dev/null && [[ -x /sbin/mke2fs ]] &&
		apt-cache depends linux-image-cloud-amd64 2>/dev/null | grep -o 'linux-image-6\.1\..*'
}

# build_guest FOLDER KERNEL PACKAGE... unpacks the packages. None is installed on the host.
build_guest() {
	local apt=(apt-get -qq -o APT::Sandbox::User=root -o Debug::NoLocking=true) package name
	rm -rf "$1"
	mkdir -p "$1"/{debs/partial,root/{opt,srv,mnt,usr/{bin,sbin,lib,lib64}}}
	cd "$1" || return
	"${apt[@]}" download "$2"
	dpkg-deb --fsys-tarfile linux-image-*.deb | tar -xO --wildcards './boot/vmlinuz-*' >kernel
	dpkg-deb --fsys-tarfile linux-image-*.deb | tar -xO --wildcards '*/overlay.ko' >root/overlay.ko
	"${apt[@]}" -o Dir::State::status=/dev/null -o Dir::Cache="$1" -o Dir::Cache::archives=debs \
		install --download-only --no-install-recommends "${@:3}" >/dev/null
	for name in bin sbin lib lib64; do ln -s "usr/$name" "root/$name"; done
	for package in debs/*.deb; do
		dpkg-deb --fsys-tarfile "$package" | tar -x -C root --keep-directory-symlink --exclude=./usr/share/{doc,man,locale,info}
	done
	ln -s mawk root/usr/bin/awk
	/usr/bin/python3 -m compileall -q -s root -p / root/usr/lib/python3.*
	make_disk root disk 2G
	rm -r root debs ./*.deb
	touch complete
}

# make_disk FOLDER DISK SIZE. In the guest, root owns the files.
make_disk() {
	local as_root=()
	((EUID == 0)) || as_root=(unshare --map-root-user)
	"${as_root[@]}" /sbin/mke2fs -q -t ext4 -O ^has_journal -d "$@" >/dev/null
}

# run_guest [SETUP [PATTERN]] leaves the guest's output in $work/guest.
run_guest() {
	local kernel folder name files=$work/guest/files limit=25m
	[[ -z ${2-} ]] || limit=60m
	kernel=$(guest_kernel) || return
	folder=$cache/guest-$({ echo "${guest_packages[*]}" && declare -f build_guest; } | sha256sum | cut -c-12)
	(
		flock 9
		[[ -e $folder/complete ]] ||
			bash -euo pipefail -c "$(declare -f build_guest make_disk)"'; build_guest "$@"' bash "$folder" "$kernel" "${guest_packages[@]}"
	) 9>"$cache/guest.lock" || return

	# A test that was renamed would drop out unseen.
	for name in $(grep -o '\bTest[A-Z]\w*' scripts/guest/suite); do
		grep -rq "^func $name(" sandbox internal/box || die "scripts/guest/suite names $name, which does not exist"
	done
	mkdir -p "$files" && cp scripts/guest/* "$files" || return
	printf '%s\n' "${1-all}" "${2-}" >"$files/choice"
	go test -c -o "$files" ./sandbox ./internal/box ./internal/box/limits && go build -o "$files" ./cmd/mitten || return
	make_disk "$files" "$work/guest/disk" 512M || return

	local options=(
		root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 nvme_core.io_timeout=600
		nokaslr norandmaps mitigations=off cryptomgr.notests # each saves time under emulation
		init=/bin/sh -- -c '"mount -t proc proc /proc; mount -t devtmpfs dev /dev; mount /dev/nvme0n2 /opt && exec /opt/boot"'
	)
	# With -icount, the guest's clock counts instructions, so a busy host makes no test time out.
	# Emulation alone is used, because KVM is missing or hangs on many CI machines.
	exec timeout --verbose --kill-after 10 "$limit" qemu-system-x86_64 -accel tcg -icount shift=2 -smp 1 -m 2G \
		-nodefaults -no-user-config -display none -nic none -no-reboot -kernel "$folder/kernel" \
		-append "${options[*]}" -device nvme,serial=disks \
		-drive "if=none,id=root,format=raw,snapshot=on,file=$folder/disk" -device nvme-ns,drive=root,nsid=1 \
		-drive "if=none,id=files,format=raw,file=$work/guest/disk" -device nvme-ns,drive=files,nsid=2 \
		-serial "file:$work/guest/console" -serial "file:$work/guest/output" </dev/null
}

# start_guest [SETUP [PATTERN]] runs the guest in the background.
start_guest() {
	mkdir -p "$work/guest"
	run_guest "$@" >"$work/guest/log" 2>&1 &
	guest_pid=$!
}

stop_guest() { [[ -z ${guest_pid-} ]] || { kill "$guest_pid" && wait "$guest_pid"; } 2>/dev/null || true; }

# finish_guest waits for the guest, and tallies each part of its output.
finish_guest() {
	local part package label last=
	wait "$guest_pid" || true # the output says whether it got to the end
	guest_pid=
	cat "$work/guest/log"
	if ! guest_kernel >/dev/null; then
		echo "the guest needs Debian 12 on amd64, with current package lists, qemu-system-x86 and e2fsprogs"
		[[ ${CI-} != true ]] && echo skipped >>"$work/results"
		return
	fi
	[[ -e $work/guest/output ]] || return
	tr -d '\r' <"$work/guest/output" | csplit --quiet --elide-empty-files --digits 3 --prefix "$work/guest/part" - '/^@@ /' '{*}'
	for part in "$work/guest/part"*; do
		read -r _ package label <"$part" || continue
		[[ $package == ./* ]] || continue
		[[ $label == "$last" ]] || echo "-- $label"
		last=$label
		tail -n +2 "$part" | go tool test2json -t -p "$(go list -m)${package#.}" | tally || echo failed >>"$work/results"
	done
	grep -q '^@@ end' "$work/guest/output" || {
		echo "the guest did not finish; the end of its output and of its console:"
		tail -n 30 "$work/guest/"{output,console}
		return 1
	}
}
