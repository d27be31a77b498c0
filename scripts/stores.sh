# shellcheck shell=bash disable=SC2154
# Part of scripts/test: installs the database and the object store that internal/cluster/clustertest starts.

minio_version=2025.01.20.14.49.07

install_stores() {
	mkdir -p "$cache"
	install_postgres
	install_minio
}

# Installing Debian's server would start it as a service. So one that is missing is unpacked here instead.
install_postgres() {
	local folder=$cache/postgresql program
	for program in /usr/lib/postgresql/*/bin/postgres; do
		[[ ! -x $program ]] || export MITTEN_TEST_POSTGRES=${program%/*}
	done
	[[ -z ${MITTEN_TEST_POSTGRES-} ]] && ((EUID == 0)) && command -v apt-get >/dev/null || return 0
	(
		flock 9
		[[ -d $folder ]] || unpack_postgres "$folder"
	) 9>"$cache/postgresql.lock"
	MITTEN_TEST_POSTGRES=$(echo "$folder"/usr/lib/postgresql/*/bin)
	export MITTEN_TEST_POSTGRES
}

unpack_postgres() {
	local server libraries
	echo "== unpacking PostgreSQL in $1"
	apt-get update -qq || true # it fails while another apt runs, and the lists may be fresh enough
	server=$(apt-cache depends postgresql | awk '$1 == "Depends:" && $2 ~ /^postgresql-[0-9]+$/ { print $2 }')
	mapfile -t libraries < <(apt-get install --simulate --no-install-recommends "$server" | awk '$1 == "Inst" && $2 ~ /^lib/ && $2 !~ /perl/ && $3 ~ /^\(/ { print $2 }')
	((${#libraries[@]} == 0)) ||
		DEBIAN_FRONTEND=noninteractive apt-get install -qq -o DPkg::Lock::Timeout=600 --no-install-recommends "${libraries[@]}" >/dev/null
	rm -rf "$1.new" && mkdir "$1.new" && cd "$1.new" || return
	apt-get download -qq -o APT::Sandbox::User=root "$server" "${server/-/-client-}"
	find . -maxdepth 1 -name '*.deb' -exec dpkg-deb -x {} files ';'
	mv files "$1" && rm -rf "$1.new"
}

install_minio() {
	local folder=$cache/minio-$minio_version
	command -v micromamba >/dev/null || return 0
	(
		flock 9
		[[ ! -e $folder/complete ]] || exit 0
		echo "== installing MinIO in $folder"
		rm -rf "$folder"
		micromamba create --quiet --yes --no-deps --always-copy --prefix "$folder" --channel conda-forge "minio-server=$minio_version"
		touch "$folder/complete"
	) 9>"$cache/minio.lock"
	export MITTEN_TEST_MINIO=$folder/bin/minio
}
