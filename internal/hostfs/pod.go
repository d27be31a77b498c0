package hostfs

import "os"

// InPod reports whether this process runs under Kubernetes, where a fix is a field of the pod. The kubelet sets this variable in every container.
func InPod() bool { return os.Getenv("KUBERNETES_SERVICE_HOST") != "" }
