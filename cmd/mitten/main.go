// Mitten carries out an agent's tool calls, confined by the Linux kernel.
package main

import (
	"os"

	"github.com/mitten/mitten/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
