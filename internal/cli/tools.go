package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/modelapi"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/tool"
)

func toolsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tools",
		Short: "List the tools, and those unavailable with the reason",
		Args:  noArguments,
	}
	cmd.AddCommand(acceptCommand(), loginCommand(), logoutCommand(), removeCommand())
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array, with each tool's schema")
	format := cmd.Flags().String("format", "", "print definitions in a vendor's `FORMAT`: openai, responses, anthropic, gemini or interactions")
	only := cmd.Flags().StringArray("only", nil, "with --format, keep the tools that match `GLOB`; may be repeated")
	most := cmd.Flags().Int("max", 0, "with --format, print at most `N` tools (default 128)")
	vendorTools := cmd.Flags().Bool("vendor-tools", false, "with --format, declare the vendor's own shell and editor in place of Mitten's")
	cmd.MarkFlagsMutuallyExclusive("json", "format")
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(modelapi.Names(), cobra.ShellCompDirectiveNoFileComp)) // the flag exists
	f := addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("format") {
			return f.printDefinitions(cmd.Context(), *format, *only, *most, *vendorTools)
		} else if len(*only) > 0 || *most != 0 || *vendorTools {
			return errors.New("--vendor-tools, --only and --max need --format")
		}
		tools, err := f.listTools(cmd.Context())
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(describeTools(tools))
		case len(tools) == 0:
			report("no tool is enabled", "list some under enabled_tools, or remove that key")
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		for _, t := range tools {
			fmt.Fprintf(table, "%s\t%s\n", display.ForTerminal(t.Name, ""), summary(t))
		}
		return table.Flush()
	}
	return cmd
}

func (f *flags) listTools(ctx context.Context) (tools []tool.Entry, err error) {
	err = f.inSession(func(running *session.Session) error {
		err := running.Ready(ctx)
		tools = running.Tools()
		return err
	})
	return tools, err
}

func (f *flags) printDefinitions(ctx context.Context, format string, only []string, most int, vendorTools bool) error {
	return f.inSession(func(running *session.Session) error {
		definitions, err := running.ToolDefinitions(ctx, format, only, most, vendorTools)
		if err != nil {
			return err
		}
		return printJSON(definitions)
	})
}

func (f *flags) inSession(use func(*session.Session) error) error {
	return f.anywhere(func(s *setup) error { return s.withSession(use) })
}

type toolJSON struct {
	Name        string          `json:"name"`
	Advertised  string          `json:"advertised_name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters"`
	ReadOnly    bool            `json:"read_only"`
	Available   bool            `json:"available"`
	Reason      string          `json:"reason,omitempty"`
}

func describeTools(tools []tool.Entry) []toolJSON {
	list := make([]toolJSON, len(tools))
	for i, t := range tools {
		list[i] = toolJSON{t.Name, t.Advertised, t.Description, t.Parameters, t.ReadOnly, t.Unavailable == "", t.Unavailable}
	}
	return list
}

// summary is the first sentence of a tool's description, or why it is unavailable.
func summary(t tool.Entry) string {
	if t.Unavailable != "" {
		return "unavailable: " + display.ForTerminal(t.Unavailable, "")
	}
	line, _, _ := strings.Cut(t.Description, "\n")
	sentence, _, _ := strings.Cut(line, ". ")
	return display.ForTerminal(strings.TrimSuffix(sentence, "."), "")
}
