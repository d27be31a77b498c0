//go:build amd64 || arm64

package gvisor

import (
	"slices"

	"github.com/mitten/mitten/internal/pid1/procs"
)

// Kernel returns the host's processes that make up the guest's kernel. To freeze the guest, stop those and not its own:
// gVisor hangs up on a command's whole process group when one member is reaped while another is stopped.
func (i *instance) Kernel() procs.View { return kernel{i.stage} }

type kernel struct{ procs.Table }

// List leaves out the processes in which the guest's programs run. They have no command line, and the runtime may trace them.
func (k kernel) List() ([]procs.Process, error) {
	list, err := k.Table.List()
	return slices.DeleteFunc(list, func(p procs.Process) bool { return k.Command(p.PID) == "" }), err
}
