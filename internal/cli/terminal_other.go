//go:build !linux

package cli

import "github.com/mitten/mitten/internal/box"

// No sandbox starts off Linux, so there is no terminal to relay.
func relayTerminal(*box.Command) (finish func() string) { return func() string { return "" } }
