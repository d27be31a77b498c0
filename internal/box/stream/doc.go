// Package stream is the host's side of a guest: a sandbox on another kernel, behind one byte
// stream. All that the supervisor would do with a descriptor, or see in /proc, goes through its PID 1.
package stream
