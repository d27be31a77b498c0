apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "mitten.name" . }}
  labels: {{- include "mitten.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- include "mitten.config" . | nindent 4 }}
