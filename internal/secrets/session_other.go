//go:build !unix

package secrets

import "os/exec"

// ownSession does nothing where there are no sessions, and no sandboxes either.
func ownSession(*exec.Cmd) {}
