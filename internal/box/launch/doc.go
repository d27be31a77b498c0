// Package launch starts this program again as a sandbox's first process, which
// then waits on its socket for a set-up.
package launch
