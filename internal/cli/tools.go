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

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/internal/modelapi"
	"github.com/mitten/mitten/tool"
)

func toolsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "tools",
		Short:             "List the tools, and those unavailable with the reason",
		Args:              noArguments,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	cmd.AddCommand(acceptCommand(), removeCommand())
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array, with each tool's schema")
	format := cmd.Flags().String("format", "", "print definitions in a vendor's `FORMAT`: openai, responses, anthropic or gemini")
	var filter mitten.ToolFilter
	cmd.Flags().StringArrayVar(&filter.Patterns, "only", nil, "with --format, keep the tools that match `GLOB`; may be repeated")
	cmd.Flags().IntVar(&filter.Max, "max", 0, "with --format, print at most `N` tools (default 128)")
	cmd.MarkFlagsMutuallyExclusive("json", "format")
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(modelapi.Names(), cobra.ShellCompDirectiveNoFileComp)) // the flag exists
	f := addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("format") {
			return f.printDefinitions(cmd.Context(), mitten.Format(*format), filter)
		} else if filter.Patterns != nil || filter.Max != 0 {
			return errors.New("--only and --max need --format")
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
			fmt.Fprintf(table, "%s\t%s\n", escape(t.Name, ""), summary(t))
		}
		return table.Flush()
	}
	return cmd
}

func (f *flags) listTools(ctx context.Context) (tools []tool.Entry, err error) {
	s, cleanUp, err := f.setUpAnywhere()
	defer cleanUp()
	if err != nil {
		return nil, err
	}
	err = s.withSession(ctx, func(session *mitten.Session) error {
		err := session.Ready(ctx)
		tools = session.Tools()
		return err
	})
	return tools, err
}

func (f *flags) printDefinitions(ctx context.Context, format mitten.Format, filter mitten.ToolFilter) error {
	s, cleanUp, err := f.setUpAnywhere()
	defer cleanUp()
	if err != nil {
		return err
	}
	return s.withSession(ctx, func(session *mitten.Session) error {
		definitions, err := session.ToolDefinitions(ctx, format, filter)
		if err != nil {
			return err
		}
		return printJSON(definitions)
	})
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
		return "unavailable: " + escape(t.Unavailable, "")
	}
	line, _, _ := strings.Cut(t.Description, "\n")
	sentence, _, _ := strings.Cut(line, ". ")
	return escape(strings.TrimSuffix(sentence, "."), "")
}
