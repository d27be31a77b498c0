// Package gvisor prepares a sandbox for gVisor: it finds the runtime, says what
// a policy asks that gVisor cannot do, and turns a plan into an OCI bundle.
//
// The runtime does not run on the host's files. A stage builds the same mounts
// as for the namespaces kind, under [Root], and starts the runtime beside them.
// So the host's kernel still enforces every read-only and hidden path.
package gvisor
