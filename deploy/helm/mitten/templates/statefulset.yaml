{{- $name := include "mitten.name" . }}
{{- $secret := required "set secret to the name of a Secret with the keys database and objects" .Values.secret }}
{{- $namespaces := eq .Values.profile "default" }}
{{- $scheme := empty .Values.tlsSecret | ternary "HTTP" "HTTPS" -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "mitten.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  serviceName: {{ $name }}-peers
  # Each pod alone has its sessions' files, so none should wait for another to start.
  podManagementPolicy: Parallel
  # A pod that could not hand a session on still has it on its volume.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  selector:
    matchLabels: {{- include "mitten.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "mitten.labels" . | nindent 8 }}
      annotations: {{ merge (dict "checksum/config" (include "mitten.config" . | sha256sum)) .Values.podAnnotations | toJson }}
    spec:
      {{- include "mitten.placement" . | nindent 6 }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "mitten.selector" . | nindent 14 }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      # It drains twice: its own calls, and after the hand-over those that it forwards. The rest is for preStop and the last spans.
      terminationGracePeriodSeconds: {{ add (mul 2 .Values.drainSeconds) .Values.handoverSeconds 15 }}
      {{- if $namespaces }}
      hostUsers: false
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        # Otherwise each start would change the mode of every file of every session.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mitten
          image: {{ include "mitten.image" . }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args: [serve]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            {{- if $namespaces }}
            # The kernel gives a sandbox a /proc of its own only where the container's is whole.
            procMount: Unmasked
            # The runtimes' default profile forbids every mount.
            appArmorProfile: {type: Unconfined}
            seccompProfile:
              type: Localhost
              localhostProfile: {{ .Values.seccomp.localhostProfile | default (include "mitten.seccompFile" .) | quote }}
            {{- end }}
          env:
            - {name: MITTEN_CONFIG, value: /run/mitten/config/config.yaml}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: DATABASE_URL, valueFrom: {secretKeyRef: {name: {{ quote $secret }}, key: database}}}
            - {name: OBJECTS_URL, valueFrom: {secretKeyRef: {name: {{ quote $secret }}, key: objects}}}
            {{- with .Values.oidc.secret }}
            - {name: MITTEN_OIDC_CLIENT_SECRET, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: client-secret}}}
            {{- end }}
            {{- with .Values.otlp.endpoint }}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.otlp.secret }}
            - {name: OTEL_EXPORTER_OTLP_HEADERS, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: headers}}}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: api, containerPort: 7420}
            - {name: peers, containerPort: 7421}
          # A new replica listens once it has its lease, and may first migrate the database.
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: {{ .Values.probes.timeoutSeconds }}
            failureThreshold: 1800
          # Neither path depends on the database or the object store. Without them, a replica stays up to say so.
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            periodSeconds: {{ .Values.probes.periodSeconds }}
            timeoutSeconds: {{ .Values.probes.timeoutSeconds }}
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: {{ .Values.probes.periodSeconds }}
            timeoutSeconds: {{ .Values.probes.timeoutSeconds }}
            failureThreshold: 6
          lifecycle:
            # Nodes send new connections here until they have heard that the pod is stopping.
            preStop: {sleep: {seconds: 5}}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: state, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /run/mitten/config, readOnly: true}
            {{- if .Values.tlsSecret }}
            - {name: tls, mountPath: /run/mitten/tls, readOnly: true}
            {{- end }}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: config, configMap: {name: {{ $name }}}}
        {{- with .Values.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}, defaultMode: 0440}}
        {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: {requests: {storage: {{ .Values.storage.size }}}}
