# shellcheck shell=bash disable=SC2154
# Part of scripts/test: unpacks a kernel and virtiofsd for isolation: microvm. Neither is installed on the host.

virtiofsd_version=1.13.2

install_microvm() {
	local kernel
	# The guest needs Linux 6.6, which is newer than Debian 12's default.
	kernel=$(apt-cache depends linux-image-6.12-cloud-amd64 2>/dev/null | grep -o 'linux-image-6\.12\..*') || return 0
	(
		flock 9
		[[ -d $cache/$kernel ]] || unpack_kernel "$cache/$kernel" "$kernel"
		[[ -d $cache/virtiofsd-$virtiofsd_version ]] || unpack_virtiofsd "$cache/virtiofsd-$virtiofsd_version"
	) 9>"$cache/microvm.lock"
	export MITTEN_TEST_KERNEL=$cache/$kernel/boot/vmlinuz-${kernel#linux-image-}
	export MITTEN_TEST_VIRTIOFSD=$cache/virtiofsd-$virtiofsd_version/usr/libexec/virtiofsd
}

# unpack_kernel FOLDER PACKAGE
unpack_kernel() {
	echo "== unpacking $2 in $1"
	rm -rf "$1.new" && mkdir "$1.new" && cd "$1.new" || return
	apt-get download -qq -o APT::Sandbox::User=root "$2"
	dpkg-deb -x ./*.deb files
	mv files "$1" && rm -rf "$1.new"
}

# Debian 12's own virtiofsd needs root. Debian 13's asks for glibc 2.39, but only for two weak symbols that it
# can do without. So this copy asks for 2.35 instead, by the version's name and by that name's ELF hash.
unpack_virtiofsd() {
	rm -rf "$1.whole"
	unpack_from_trixie "$1.whole" virtiofsd "$virtiofsd_version"
	/usr/bin/python3 - "$1.whole/usr/libexec/virtiofsd" <<-'END'
		import pathlib, sys
		program = pathlib.Path(sys.argv[1])
		code = program.read_bytes()
		for old, new in (b"GLIBC_2.39\0", b"GLIBC_2.35\0"), (b"\xb9\x91\x96\x06", b"\xb5\x91\x96\x06"):
		    assert code.count(old) == 1, old
		    code = code.replace(old, new)
		program.write_bytes(code)
	END
	"$1.whole/usr/libexec/virtiofsd" --version >/dev/null
	mv "$1.whole" "$1"
}
