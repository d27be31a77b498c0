//go:build !linux

package cli

import "github.com/mitten/mitten/internal/supervise"

// No sandbox starts off Linux, so there is no terminal to relay.
func relayTerminal(*supervise.Command) (finish func() string) { return func() string { return "" } }
