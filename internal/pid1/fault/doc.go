// Package fault tells a real memory fault from a SIGSEGV that a process sent.
//
// PID 1 can neither ignore that signal nor leave it to Go. Ignored, a nil
// pointer kills the process where it should only panic. Left to Go, a command
// could make any goroutine panic at any instruction.
package fault
