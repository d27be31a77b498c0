//go:build unix

package secrets

import (
	"os/exec"
	"syscall"
)

// ownSession keeps a command off the terminal, which may be an MCP client's,
// and lets a time limit end its children too.
func ownSession(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
