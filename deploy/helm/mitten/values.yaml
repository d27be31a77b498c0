# The image that scripts/image built, with its tag or digest. Required.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# A Secret with the keys database and objects, which hold the two URLs. Required.
secret: ""

# default: the default isolation, in a pod that has a user namespace of its own.
# landlock: isolation: landlock, in a pod that Pod Security's restricted level admits.
profile: default
# How the default profile gets files/seccomp.json onto the nodes.
seccomp:
  # Empty means that a DaemonSet of this chart installs it. Otherwise, where you put it beneath the kubelet's seccomp folder.
  localhostProfile: ""
  kubeletRoot: /var/lib/kubelet
runtimeClassName: ""

# Give one of these two: a Secret of the type kubernetes.io/tls, or plain HTTP behind a proxy that has TLS.
tlsSecret: ""
plainHTTP: false
# Where clients reach the cluster, as in https://mitten.example.com.
url: ""
# Further names that plain HTTP answers to, beside the Service's own and that of url.
hosts: []
service:
  type: ClusterIP
  port: 7420
  annotations: {}

# The rest of Mitten's config. Give credentials through env, since this becomes a ConfigMap.
config: {}
env: []
# For a private certificate authority, say.
volumes: []
volumeMounts: []

# The provider's other keys go under config.serve.oidc.
oidc:
  issuer: ""
  clientID: ""
  # A Secret with the key client-secret.
  secret: ""
  admins: {}    # users and groups
  approvers: {}
otlp:
  # A collector that takes OTLP over HTTP, as in http://collector.example.com:4318.
  endpoint: ""
  # A Secret with the key headers, in the form of OTEL_EXPORTER_OTLP_HEADERS.
  secret: ""

replicas: 3
# The limits bind a replica and all of its sandboxes together.
resources:
  requests: {cpu: "2", memory: 8Gi}
  limits: {memory: 8Gi}
storage:
  size: 100Gi
  # Empty means the cluster's default. Choose a block device: NFS takes no overlay.
  className: ""

# A stopping pod waits drainSeconds for running calls, and then has handoverSeconds to upload its sessions.
drainSeconds: 30
handoverSeconds: 600
# Each readiness probe starts a sandbox.
probes: {periodSeconds: 10, timeoutSeconds: 10}

disruptionBudget:
  enabled: true
autoscaling:
  enabled: false
  minReplicas: 3
  maxReplicas: 10
  # Of the requested CPU.
  cpuPercent: 70

networkPolicy:
  enabled: true
  # Who may reach the public port, as a NetworkPolicy's peers. Empty means anyone.
  clients: []
  # The TCP ports that replicas may reach on pods and private addresses: PostgreSQL, the object store and OTLP.
  privatePorts: [5432, 9000, 4318]
  # Public addresses: a hosted object store or provider, registries, and whatever Mitten's own policy allows sandboxes.
  internet: true
  # Further rules, as in a NetworkPolicy.
  egress: []

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
