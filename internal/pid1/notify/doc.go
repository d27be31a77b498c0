// Package notify receives and answers the system calls that a seccomp listener holds.
package notify
