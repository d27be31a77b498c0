// Package gvisor is the kind of isolation in which commands have a kernel of their own, in user space.
//
// The runtime does not run on the host's files. A stage builds the same mounts
// as for the namespaces kind, and starts the runtime beside them. So the host's
// kernel still enforces every read-only and hidden path.
package gvisor
