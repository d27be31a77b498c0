// Package vfork runs a prepared list of system calls in a new process.
//
// Go has no hook between fork and exec, and a Go process cannot enter a user
// namespace because it has threads. A Script fills both gaps: the child shares
// the caller's memory and runs a short assembly loop over the list, so no Go
// code ever executes in it.
package vfork
