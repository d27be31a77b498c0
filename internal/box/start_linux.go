//go:build amd64 || arm64

package box

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/box/gvisor"
	"github.com/mitten/mitten/internal/box/landlock"
	"github.com/mitten/mitten/internal/box/microvm"
	"github.com/mitten/mitten/internal/box/namespaces"
	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/policy"
)

func (o Options) backend() (backend.Backend, error) {
	switch o.Isolation {
	case "", "namespaces":
		return namespaces.Backend{}, nil
	case "gvisor":
		return gvisor.Backend{Runtime: o.GVisor}, nil
	case "microvm":
		return microvm.Backend{Settings: o.MicroVM, Pool: o.Pool}, nil
	case "landlock":
		return landlock.Backend{MaxABI: o.MaxABI}, nil
	}
	return nil, fmt.Errorf("there is no %q isolation", o.Isolation)
}

// Start builds a sandbox. ctx bounds the start alone.
func Start(ctx context.Context, p policy.Policy, o Options) (*Box, error) {
	kind, err := o.backend()
	if err = cmp.Or(p.Validate(), err); err != nil {
		return nil, err
	}
	for _, check := range kind.Check(p) {
		if check.Status == "refused" {
			return nil, hint.With(errors.New(check.Detail), "%s", check.Fix)
		}
	}
	if !KindOf(o.Isolation).Mounts && (o.Volume != nil || o.Workspace != nil || o.Workdir != "") {
		return nil, hint.With(fmt.Errorf("isolation: %s has no mounts, which an image, a checkpoint and a workdir need", o.Isolation), "use the default isolation")
	}
	started, err := takeRoom()
	if err != nil {
		return nil, err
	}
	defer started()

	b := newBox(KindOf(o.Isolation), p.Limits)
	spec := backend.Spec{Policy: p, Observer: observer{b}, Plan: plan.Options{
		Name: o.Name, Program: o.Program, Owner: o.Owner, State: o.State, Config: o.Config, Protected: o.Protected,
		Output: o.Output, OutputAt: OutputDir, WorkspaceID: o.WorkspaceID,
		Volume: o.Volume, Workspace: o.Workspace, Workdir: o.Workdir, Users: b.kind.Users, Env: o.Env,
	}}
	if o.Volume != nil {
		spec.Spare = o.Spare
	}
	if err := b.openGateway(&spec, o); err != nil {
		return nil, err
	}
	conn, theirs, err := wire.Pair(1)
	if err != nil {
		b.gateway.Close()
		return nil, hostfs.Explain(err)
	}
	defer unix.Close(theirs)
	spec.Writes = theirs
	instance, err := kind.Start(ctx, spec)
	if err != nil {
		b.gateway.Close()
		return nil, errors.Join(err, conn.Close())
	}
	b.attach(instance)
	b.env = o.Env
	b.writes.serve(conn, b, o)
	return b, nil
}
