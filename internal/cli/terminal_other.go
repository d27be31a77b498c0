//go:build !linux

package cli

import "github.com/mitten/mitten/sandbox"

// No sandbox starts off Linux, so there is no terminal to relay.
func relayTerminal(*sandbox.Cmd) (finish func() string) { return func() string { return "" } }
