apiVersion: v1
kind: Service
metadata:
  name: {{ include "mitten.name" . }}
  labels: {{- include "mitten.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "mitten.selector" . | nindent 4 }}
  ports:
    - {name: api, port: {{ .Values.service.port }}, targetPort: api}
---
# This gives each pod a name, as for scraping its /metrics. Replicas find each other through the database.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "mitten.name" . }}-peers
  labels: {{- include "mitten.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "mitten.selector" . | nindent 4 }}
  ports:
    - {name: api, port: 7420, targetPort: api}
    - {name: peers, port: 7421, targetPort: peers}
