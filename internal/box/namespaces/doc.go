// Package namespaces is the default kind of isolation. PID 1 builds a root of its own in
// fresh namespaces, and a [MountGuard] keeps mounts over hidden and protected paths.
package namespaces
