# shellcheck shell=bash disable=SC2154
# Part of scripts/cluster/run: what an operator and a client do with the chart.

chart=deploy/helm/mitten
# Emulation is tens of times slower than a real node.
values=(
	--set 'image=example.com/mitten:test,imagePullPolicy=Never,secret=stores,replicas=2,storage.className=local,storage.size=1Gi'
	--set 'resources.requests.cpu=100m,resources.requests.memory=256Mi,resources.limits.memory=1Gi'
	--set 'probes.periodSeconds=60,probes.timeoutSeconds=60,config.cluster.lease=60s,config.policy.timeout=5m,config.shell.unlisted=allow'
)

k() { kubectl --namespace "$namespace" "$@"; }
fail() { echo "$*" >&2 && return 1; }
same() { [[ $1 == "$2" ]] || fail "got \"$1\", want \"$2\""; }
has() { [[ $1 =~ $2 ]] || fail "got \"$1\", want a match of $2"; }
lacks() { [[ ! $1 =~ $2 ]] || fail "got \"$1\", want no match of $2"; }

image_is_clean() {
	local root=$bed/image layer
	mkdir "$root"
	for layer in $(tar -xOf "$1" manifest.json | jq -r '.[0].Layers[]'); do tar -xOf "$1" "$layer" | tar -xz -C "$root" --exclude ./dev; done
	ls "$root"/usr/bin/{bash,git,python3,tini} "$root/etc/ssl/certs/ca-certificates.crt" >/dev/null
	same "$(find "$root"/{etc/apt,usr/local/share,var/lib/apt,var/log} -type f -size +0 ! -name 70debconf ! -name extended_states 2>/dev/null)" ""
	same "$(find "$root/etc" -name hostname -o -name resolv.conf -o -name machine-id)" ""
	same "$(grep -c 'BEGIN CERTIFICATE' "$root/etc/ssl/certs/ca-certificates.crt")" "$(find "$root/usr/share/ca-certificates" -name '*.crt' | wc -l)"
	rm -r "$root"
}

# enter_namespace NAME LEVEL makes one that enforces a level of Pod Security, with a database and a bucket of its own.
enter_namespace() {
	namespace=$1
	kubectl create namespace "$1" >/dev/null
	kubectl label namespace "$1" "pod-security.kubernetes.io/enforce=$2" >/dev/null
	sql postgres "CREATE DATABASE $1"
	await "the object store" make_bucket "$1"
	k create secret generic stores --from-literal "database=postgres://mitten:$database_password@$host/$1?sslmode=disable" \
		--from-literal "objects=http://mitten:$objects_secret@$host:9000/$1" >/dev/null
}

refusal_is_recorded() { has "$(k get events --field-selector involvedObject.kind=StatefulSet)" 'violates PodSecurity "restricted.*procMount'; }

# This also shows the API server the objects that no other install has.
default_is_refused() {
	enter_namespace refused restricted
	helm install mitten "$chart" --namespace "$namespace" "${values[@]}" --set plainHTTP=true,autoscaling.enabled=true,autoscaling.minReplicas=1 \
		--set storage.className=none >/dev/null 2>&1
	k get horizontalpodautoscaler/mitten poddisruptionbudget/mitten networkpolicy/mitten >/dev/null
	await "the refusal" refusal_is_recorded
	same "$(k get pods --output name)" ""
	helm uninstall mitten --namespace "$namespace" >/dev/null
}

is_ready() { same "$(k get statefulset mitten --output 'jsonpath={.status.replicas} {.status.readyReplicas}')" "$1 $1"; }

# The default profile gets TLS, and the other plain HTTP.
install_chart() {
	local transport=plainHTTP=true scheme=http name notes
	if [[ $profile == default ]]; then
		enter_namespace privileged privileged
		certificate service "DNS:mitten.$namespace.svc"
		k create secret tls certificate --cert "$bed/service.crt" --key "$bed/service.key" >/dev/null
		transport=tlsSecret=certificate scheme=https
	else
		enter_namespace restricted restricted
	fi
	notes=$(helm install mitten "$chart" --namespace "$namespace" "${values[@]}" --set "profile=$profile,$transport")
	await "two replicas" is_ready 2

	name=mitten.$namespace.svc:7420
	url=$scheme://$name
	has "$notes" "Mitten is at $url"
	# There is no cluster DNS.
	client=(curl -q --silent --show-error --noproxy '*' --connect-timeout 60 --max-time 600 --resolve "$name:$(k get service mitten --output 'jsonpath={.spec.clusterIP}')")
	[[ $scheme == http ]] || client+=(--cacert "$bed/service.crt")
	token=$(bash -c "$(grep 'token create' <<<"$notes")" 2>/dev/null)
	await "the Service" "${client[@]}" --fail "$url/readyz"
}

rpc() { "${client[@]}" --header "Authorization: Bearer $token" --json "$2" "$url/mitten.v1.MittenService/$1"; }
call() { rpc CallTool "$(jq -n --arg session "$1" --arg command "$2" '{$session, tool: "system:shell", arguments: {$command}}')"; }

# shell SESSION COMMAND prints what the command does, or else the whole reply.
shell() {
	local reply
	reply=$(call "$@") || return
	jq -er 'select(.result.ok) | .result.output | .stdout + .stderr' <<<"$reply" || echo "$reply"
}

owners() { sql "$namespace" "SELECT string_agg(DISTINCT owner, ' ' ORDER BY owner) FROM sessions"; }

# The Service picks a pod at random, so this makes sessions until each pod has one.
spread_sessions() {
	local session
	until [[ $(owners) == "mitten-0 mitten-1" ]]; do
		((${#sessions[@]} < 20)) || fail "of two replicas, only $(owners) takes sessions"
		session=s$((${#sessions[@]} + 1)) && sessions+=("$session")
		has "$(rpc CreateSession "{\"name\": \"$session\"}")" "\"name\": ?\"$session\""
		same "$(shell "$session" "echo $session >file && echo $session >~/file && chmod 600 file && echo written")" written
	done
}

make_sessions() {
	sessions=()
	spread_sessions
	same "$(shell s1 'git init -q repository && python3 -c "print(6 * 7)"')" 42
}

# A request may find a pod that has gone, or a session that is on its way.
answers() { reply=$(shell "$@") && lacks "$reply" '"unavailable"'; }

find_files() {
	local session reply
	for session in "${sessions[@]}"; do
		# shellcheck disable=SC2016
		await "an answer from $session" answers "$session" 'echo $(stat -c %a file && cat file ~/file)'
		same "$reply" "600 $session $session"
	done
}

# This takes an overlay and the layers' own sandbox, which a shell call does not.
start_from_checkpoint() {
	has "$(rpc CreateCheckpoint '{"session": "s1", "name": "first"}')" '"name": ?"first"'
	has "$(rpc CreateSession '{"name": "copy", "checkpoint": "first"}')" '"name": ?"copy"'
	same "$(shell copy 'cat file && echo changed >file')" s1
}

credentials_are_hidden() {
	local look='env; cat /proc/[0-9]*/environ /run/mitten/tls/tls.key 2>&1 | tr -d "\0"; echo looked' outside inside
	outside=$(k exec mitten-0 -- sh -c "$look")
	has "$outside" "$database_password"
	[[ $profile != default ]] || has "$outside" 'PRIVATE KEY'
	inside=$(shell s1 "$look")
	has "$inside" 'looked$'
	lacks "$inside" "$database_password|$objects_secret|PRIVATE KEY"
	same "$(k exec mitten-0 -- find /run/ -name token)" ""
}

doctor_names_fields() {
	local report
	report=$(k exec mitten-0 -- mitten doctor) || fail "$report"
	has "$report" 'resources.limits.memory'
	lacks "$report" 'systemd|sysctl|docker|usermod'
	[[ $profile == landlock ]] || return 0
	report=$(k exec mitten-0 -- mitten doctor --isolation namespaces 2>&1) && fail "namespaces work under the restricted level: $report"
	has "$report" 'hostUsers: false.*procMount: Unmasked.*seccompProfile'
	lacks "$report" 'systemd|sysctl|docker|usermod'
}

restarts() { k get pods --selector app.kubernetes.io/name=mitten --output 'jsonpath={.items[*].status.containerStatuses[0].restartCount}'; }
has_restarted() { same "$(restarts)" "$1"; }

crash_pod() {
	has_restarted "0 0"
	# shellcheck disable=SC2016
	k exec mitten-1 -- sh -c 'kill -KILL $(cat /proc/1/task/1/children)' 2>/dev/null || true # the shell may end with its container
	await "the restart" has_restarted "0 1"
	await "two replicas" is_ready 2
	find_files
	same "$(owners)" "mitten-0 mitten-1"
}

delete_pod() {
	k delete pod mitten-0 >/dev/null
	await "the new pod" k wait --for condition=Ready pod/mitten-0 --timeout 1m
	find_files
}

database_outage() {
	local before
	before=$(restarts)
	stop_database
	has "$(call s1 'touch unrecorded')" 'unavailable.*database'
	sleep 60 # the lease
	"${client[@]}" --fail --fail-early "$url/healthz" "$url/readyz" >/dev/null
	has "$(call s1 'touch unrecorded')" 'unavailable.*database'
	is_ready 2
	start_database
	find_files
	has_restarted "$before"
	same "$(shell s1 'ls')" "file"$'\n'"repository"
}

scale_down() {
	spread_sessions
	helm upgrade mitten "$chart" --namespace "$namespace" --reuse-values --set replicas=1 >/dev/null
	await "one replica" is_ready 1
	find_files
	same "$(owners)" mitten-0
}

has_no_pods() { same "$(k get pods --output name)" ""; }

uninstall_chart() {
	k exec mitten-0 -- mitten audit verify >/dev/null
	lacks "$(k logs mitten-0)" "$database_password|$objects_secret"
	helm uninstall mitten --namespace "$namespace" >/dev/null
	await "the pods to end" has_no_pods
}
