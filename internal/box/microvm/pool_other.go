//go:build !linux || !(amd64 || arm64)

package microvm

import (
	"context"

	"github.com/mitten/mitten/internal/box/microvm/boot"
	"github.com/mitten/mitten/policy"
)

// A Pool has nothing to keep where no sandbox starts.
type Pool struct{}

// Keep returns at once.
func (*Pool) Keep(context.Context, boot.Settings, string, policy.Limits, func(error)) {}

// Waiting is always 0.
func (*Pool) Waiting() int { return 0 }
