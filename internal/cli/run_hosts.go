package cli

import (
	"context"
	"log/slog"
	"slices"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

// withRemembered returns a sandbox that also reaches the hosts that a person has allowed for the workspace.
// Most workspaces have none, so sb was started without waiting for the database. It has run nothing, and is replaced if need be.
func withRemembered(ctx context.Context, hosts []policy.Destination, sb *sandbox.Sandbox, r runPlan) (*sandbox.Sandbox, error) {
	if len(hosts) == 0 {
		return sb, nil
	} else if err := sb.Close(); err != nil {
		return nil, err
	}
	r.policy.Network.Allow = slices.Concat(r.policy.Network.Allow, hosts)
	return sandbox.Start(ctx, r.policy, r.options...)
}

// remembered asks a session, since that knows which hosts the rules forbid.
func (s *setup) remembered(ctx context.Context, db store.Store) ([]policy.Destination, error) {
	if s.offline {
		return nil, nil
	}
	if found, err := db.RememberedHosts(ctx, hostfs.AccountName(), hostfs.Real(s.workspace)); err != nil || len(found) == 0 {
		return nil, err
	}
	rt, err := session.New(session.Options{Config: s.config, State: s.state, Store: db, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	defer rt.Close()
	asked, err := rt.Open(session.Terms{Workspace: s.workspace})
	if err != nil {
		return nil, err
	}
	return asked.Remembered(ctx)
}
