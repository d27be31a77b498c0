package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/cli/starter"
	"github.com/mitten/mitten/policy"
)

func initCommand() *cobra.Command {
	var file, client string
	f := new(flags)
	cmd := &cobra.Command{
		Use:   "init [--import FILE | --client NAME]",
		Short: "Print a starter config, or an MCP client's entry for Mitten",
		Long: `Print a commented starter config. No file is changed.

--import reads the servers of Claude, Cursor, Gemini, Windsurf, VS Code, Codex or
Loom. It leaves their tokens behind, and says what each server is likely to need.

--client prints that client's entry for Mitten, which names the config and the
state folder that are in force here. On stderr it says where the entry goes, and
how to turn the client's own shell off.`,
		Example: `  mitten init > mitten.yaml
  mitten init --import ~/.claude.json
  mitten init --import .vscode/mcp.json
  mitten init --client claude-code > .mcp.json`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if client != "" {
				return printClientEntry(client, f)
			} else if f.workspace+f.config+f.state != "" {
				return usageError(cmd, errors.New("--workspace, --config and --state go with --client"))
			}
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
	cmd.Flags().Var(text{&client}, "client", "print the entry for the client `NAME`: "+strings.Join(starter.Clients(), ", "))
	cmd.Flags().Var(text{&f.workspace}, "workspace", "the `DIR` that the entry works in (default: the current folder)")
	cmd.Flags().Var(text{&f.config}, "config", "the config `FILE` that the entry names (default: the one in force)")
	cmd.Flags().Var(text{&f.state}, "state", "the state `DIR` that the entry names (default: the one in force)")
	cmd.MarkFlagsMutuallyExclusive("import", "client")
	_ = cmd.RegisterFlagCompletionFunc("client", cobra.FixedCompletions(starter.Clients(), cobra.ShellCompDirectiveNoFileComp)) // the flag exists
	return cmd
}

// printClientEntry spells out every path, since a client may start Mitten in another folder and with few variables.
func printClientEntry(client string, f *flags) error {
	s, err := f.setUp()
	if err != nil {
		return err
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	// A link on PATH outlasts an upgrade, and the file behind it may not.
	if link, err := exec.LookPath("mitten"); err == nil {
		if info, err := os.Stat(link); err == nil && isSame(info, program) {
			program = link
		}
	}
	launch := starter.Launch{Program: program, Workspace: s.workspace, Config: s.config.Path, State: s.state, Timeout: s.policy().MaxTimeout}
	for _, secret := range s.config.Secrets {
		if secret.FromEnv != "" {
			launch.Variables = append(launch.Variables, secret.FromEnv)
		}
	}
	// Every client passes on the usual ones, such as PATH.
	usual := policy.ForTools(s.workspace).EnvPassthrough
	for _, name := range s.policy().EnvPassthrough {
		if !slices.Contains(usual, name) {
			launch.Variables = append(launch.Variables, name)
		}
	}
	entry, advice, err := starter.Entry(client, launch)
	if err != nil {
		return err
	}
	if _, err = fmt.Print(entry); err == nil {
		_, err = fmt.Fprint(os.Stderr, "\n", advice)
	}
	return err
}
