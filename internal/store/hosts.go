package store

import (
	"context"
	"fmt"
	"time"
)

// Hosts keeps what people have allowed through network:request, for good.
type Hosts interface {
	// RememberHosts adds all of them or none.
	RememberHosts(ctx context.Context, hosts []Host) error
	// RememberedHosts lists one user's for one workspace, or with both empty all that there are.
	RememberedHosts(ctx context.Context, user, workspace string) ([]Host, error)
	// ForgetHost removes one, if it is there.
	ForgetHost(ctx context.Context, h Host) error
}

// Host is one that a user's sessions may reach from one workspace.
type Host struct {
	// Host is spelled as under policy.network.
	Host string `json:"host"`
	User string `json:"user"`
	// Workspace is its id, or else its path with links resolved.
	Workspace string    `json:"workspace"`
	By        string    `json:"by"`
	Given     time.Time `json:"given"`
}

// MaxHosts bounds those of one user in one workspace.
const MaxHosts = 256

// ErrTooManyHosts says that MaxHosts would be passed.
var ErrTooManyHosts = fmt.Errorf("a workspace can have %d remembered hosts for each user", MaxHosts)
