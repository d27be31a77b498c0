{{- if and (eq .Values.profile "default") (not .Values.seccomp.localhostProfile) }}
{{- $name := printf "%s-seccomp" (include "mitten.name" .) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "mitten.labels" . | nindent 4 }}
data:
  seccomp.json: |
    {{- .Files.Get "files/seccomp.json" | nindent 4 }}
---
# The kubelet takes a seccomp profile only from a file on its node.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  labels: {{- include "mitten.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: mitten-seccomp
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  template:
    metadata:
      labels: *labels
    spec:
      {{- include "mitten.placement" . | nindent 6 }}
      affinity: {{ pick .Values.affinity "nodeAffinity" | toJson }}
      terminationGracePeriodSeconds: 0
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: install
          image: {{ include "mitten.image" . }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [sh, -c, 'cp /profile/seccomp.json "$0.$HOSTNAME" && mv "$0.$HOSTNAME" "$0"', /node/{{ include "mitten.seccompFile" . }}]
          securityContext: {runAsUser: 0, allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: profile, mountPath: /profile}
            - {name: node, mountPath: /node}
      containers:
        - name: wait
          image: {{ include "mitten.image" . }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [sleep, infinity]
          securityContext: {runAsUser: 1000, allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: 1m, memory: 4Mi}}
      volumes:
        - {name: profile, configMap: {name: {{ $name }}}}
        - {name: node, hostPath: {path: {{ printf "%s/seccomp" .Values.seccomp.kubeletRoot | quote }}, type: DirectoryOrCreate}}
{{- end }}
