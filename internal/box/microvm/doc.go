// Package microvm is the kind of isolation in which commands run in a virtual machine.
//
// QEMU and virtiofsd run in a stage: a sandbox of the default kind that has the policy's files beneath
// one folder, and beside it only what those two programs need. So the host's kernel and the write broker
// enforce paths, history and protected names, whatever the guest does. The guest has no network device.
package microvm
