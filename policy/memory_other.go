//go:build !linux

package policy

// Sandboxes run on Linux alone, so a policy made here is for another machine,
// whose size is unknown. Assume a small one.
func machineMemory() Size { return 4 * GiB }
