package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/cli/starter"
)

func initCommand() *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use:   "init [--import FILE]",
		Short: "Print a starter config, taking over an MCP client's servers",
		Long: `Print a commented starter config. No file is changed.

--import reads the servers of Claude, Cursor, Gemini, Windsurf, VS Code, Codex or
Loom. It leaves their tokens behind, and says what each server is likely to need.`,
		Example: `  mitten init > mitten.yaml
  mitten init --import ~/.claude.json
  mitten init --import .vscode/mcp.json`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			text := starter.Config()
			switch {
			case !cmd.Flags().Changed("import"):
			case file == "":
				err = usageError(cmd, errors.New("--import needs a file"))
			case file == "-":
				text, err = starter.Import("/dev/stdin")
			default:
				text, err = starter.Import(file)
			}
			if err == nil {
				_, err = fmt.Print(text)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&file, "import", "", "take over the servers in an MCP client's `FILE`, or - for stdin")
	return cmd
}
