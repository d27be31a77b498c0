{{- define "mitten.name" -}}
{{- $name := ternary .Release.Name (printf "%s-mitten" .Release.Name) (contains "mitten" .Release.Name) -}}
{{- if gt (len $name) 52 }}{{ fail (printf "a StatefulSet's name may have 52 characters, and %s has more: shorten the release's name" $name) }}{{ end -}}
{{- $name -}}
{{- end -}}

{{- define "mitten.selector" -}}
app.kubernetes.io/name: mitten
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "mitten.labels" -}}
{{ include "mitten.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version | replace "+" "_" }}
{{- end -}}

{{- define "mitten.image" -}}
{{ required "set image to the one that scripts/image built, as in registry.example.com/mitten:1" .Values.image | quote }}
{{- end -}}

{{/* Named after its content, so that an upgrade never changes the profile of older pods. */}}
{{- define "mitten.seccompFile" -}}
mitten-{{ .Files.Get "files/seccomp.json" | sha256sum | trunc 12 }}.json
{{- end -}}

{{- define "mitten.placement" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end -}}

{{- define "mitten.config" -}}
{{- $v := .Values -}}
{{- if eq (empty $v.tlsSecret) (not $v.plainHTTP) -}}
  {{- fail "set either tlsSecret, or plainHTTP=true behind a proxy that has TLS" -}}
{{- end -}}

{{- $set := dict "cluster.database" "secret" "cluster.objects" "secret" "cluster.name" "" "cluster.listen" "" "cluster.address" ""
  "serve.listen" "service.port" "serve.tls" "tlsSecret" "serve.allow_plain_http" "plainHTTP" "serve.hosts" "hosts" "serve.url" "url" "serve.drain" "drainSeconds" -}}
{{- range $key, $value := $set -}}
  {{- $path := splitList "." $key -}}
  {{- if hasKey (get $v.config (first $path) | default dict) (last $path) -}}
    {{- fail (printf "the chart sets config.%s: %s" $key (empty $value | ternary "leave it out" (printf "use the value %s" $value))) -}}
  {{- end -}}
{{- end -}}

{{- $serve := dict "listen" ":7420" "drain" (printf "%ds" (int $v.drainSeconds)) -}}
{{- if $v.tlsSecret -}}
  {{- $_ := set $serve "tls" (dict "cert" "/run/mitten/tls/tls.crt" "key" "/run/mitten/tls/tls.key") -}}
{{- else -}}
  {{- $name := include "mitten.name" . -}}
  {{- $long := printf "%s.%s" $name .Release.Namespace -}}
  {{- $_ := set $serve "allow_plain_http" true -}}
  {{- $_ := set $serve "hosts" (concat (list $name $long (print $long ".svc") (print $long ".svc.cluster.local")) $v.hosts) -}}
{{- end -}}
{{- with $v.url }}{{ $_ := set $serve "url" . }}{{ end -}}
{{- with $v.oidc -}}
  {{- if or .issuer .clientID .secret .admins .approvers -}}
    {{- $_ := required "oidc needs url, to which the provider sends people back" $v.url -}}
    {{- $oidc := dict "issuer" (required "set oidc.issuer" .issuer) "client_id" (required "set oidc.clientID" .clientID) "admins" .admins "approvers" .approvers -}}
    {{- if .secret }}{{ $_ := set $oidc "client_secret_env" "MITTEN_OIDC_CLIENT_SECRET" }}{{ end -}}
    {{- $_ := set $serve "oidc" $oidc -}}
  {{- end -}}
{{- end -}}

{{- $cluster := dict "database" "${DATABASE_URL}" "objects" "${OBJECTS_URL}" "name" "${POD_NAME}" "listen" ":7421" "address" "${POD_IP}" -}}
{{- $own := dict "serve" $serve "cluster" $cluster -}}
{{- if eq $v.profile "landlock" -}}
  {{- if ne ($v.config.isolation | default "landlock") "landlock" }}{{ fail "profile: landlock allows no other config.isolation" }}{{ end -}}
  {{- $_ := set $own "isolation" "landlock" -}}
{{- end -}}
{{- mergeOverwrite (deepCopy $v.config) $own | toYaml -}}
{{- end -}}
