//go:build !linux

package mcpserver

import (
	"io"
	"os"
)

func input() (in io.Reader, restore func()) { return os.Stdin, func() {} }
