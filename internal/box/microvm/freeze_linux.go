//go:build amd64 || arm64

package microvm

import (
	"context"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/pid1/procs"
)

// Sync has the guest write out what its commands have put in mapped files. All other writes reach the host at once.
// It reports false if ctx ends first: a slow disk holds it up, which is no fault of the guest's.
func (i *instance) Sync(ctx context.Context) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = i.machine.pid1.Call(&wire.Message{Op: wire.OpSync}) // a guest that has ended has nothing more to write
	}()
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}

// Kernel returns the host's processes behind the machine. Stopping those freezes a guest, whatever it says.
func (i *instance) Kernel() procs.View {
	if i.warm != nil {
		return bothStages{i.Table, i.warm.stage.Table}
	}
	return i.Table
}

// warmPIDs is above every number that a kernel gives a process.
const warmPIDs = 1 << 23

// bothStages lists and signals the processes of a sandbox's stage, and from warmPIDs on those of its warm guest's.
type bothStages struct {
	procs.View
	warm procs.View
}

func (b bothStages) List() ([]procs.Process, error) {
	list, err := b.warm.List()
	if err != nil {
		return nil, err
	}
	for i := range list {
		list[i].PID += warmPIDs
		list[i].Parent += warmPIDs
	}
	own, err := b.View.List()
	return append(list, own...), err
}

func (b bothStages) Signal(pid int, signal unix.Signal) {
	if pid > warmPIDs {
		b.warm.Signal(pid-warmPIDs, signal)
	} else {
		b.View.Signal(pid, signal)
	}
}
