//go:build linux && amd64

package microvm

// KVMTimeout lets a test wait less for a guest that will never boot.
var KVMTimeout = &kvmTimeout

// MostDescriptors lets a test reach that limit with few files.
var MostDescriptors = &mostDescriptors
