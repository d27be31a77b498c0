{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $private := list "10.0.0.0/8" "172.16.0.0/12" "192.168.0.0/16" "100.64.0.0/10" }}
# A sandbox's connections leave from its pod, so this is a second fence behind Mitten's own policy.
# Only DNS may go to link-local addresses, where clouds serve a node's credentials.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "mitten.name" $ }}
  labels: {{- include "mitten.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "mitten.selector" $ | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 7420}]
      from: {{ toJson .clients }}
    - ports: [{port: 7421}]
      from:
        - podSelector:
            matchLabels: {{- include "mitten.selector" $ | nindent 14 }}
  egress:
    - ports: [{port: 7421}]
      to:
        - podSelector:
            matchLabels: {{- include "mitten.selector" $ | nindent 14 }}
    # To any address, since a node's own DNS cache has a link-local one.
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- with .privatePorts }}
    - ports:
        {{- range . }}
        - port: {{ . }}
        {{- end }}
      to:
        - namespaceSelector: {}
        {{- range append $private "fc00::/7" }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
    {{- end }}
    {{- if .internet }}
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: {{ append $private "169.254.0.0/16" | toJson }}}
        - ipBlock: {cidr: "2000::/3"}
    {{- end }}
    {{- range .egress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
