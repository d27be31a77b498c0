//go:build !linux || !(amd64 || arm64)

package cli

import "github.com/mitten/mitten/internal/box"

// imageChecks has nothing to add where no sandbox starts.
func (*setup) imageChecks() []box.Check { return nil }
