// Package procs reads a sandbox's process table.
package procs
