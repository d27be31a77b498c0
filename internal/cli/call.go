package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/tool"
)

func callCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "call [flags] TOOL [JSON | - | KEY=VALUE...]",
		Short: "Make one tool call",
		Long: `Make one tool call, as an agent would.

The arguments are one JSON object, - to read it from stdin, or KEY=VALUE pairs,
which get their types from the tool's schema. The exit code is 0 if the call is
ok and any exit_code in its output is 0, and 1 otherwise.

A call that needs approval asks on the terminal. Without one it fails with
approval_required and an id for mitten approvals.`,
		Example: `  mitten call fs:read_file path=README.md start_line=1 end_line=20
  mitten call --json system:shell '{"command": "go test ./..."}'
  mitten call --yes fs:delete path=build recursive=true`,
	}
	asJSON := cmd.Flags().Bool("json", false, "print the whole result as JSON")
	approved := cmd.Flags().BoolP("yes", "y", false, "approve the call, if it needs approval")
	f := addFlags(cmd)
	cmd.ValidArgsFunction = f.completeCall
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return hint.With(errors.New("call needs a tool's name"), "mitten tools lists them")
		}
		s, err := f.setUp()
		if err != nil {
			return err
		}
		options := session.CallOptions{Approved: *approved}
		if tty := openTerminal(); tty != nil {
			defer tty.Close()
			options.Approver = askOn(tty)
		}
		return s.withSession(func(running *session.Session) error {
			t, unknown := running.Tool(cmd.Context(), args[0]) // the call refuses an unknown name, and records it
			arguments, malformed := callArguments(args[1:], t.Parameters, os.Stdin)
			if malformed != nil {
				// No tool takes an array, so the session refuses the words and records them.
				arguments, _ = json.Marshal(args[1:])
			}
			// Only now, so that Ctrl-C still ends a wait for stdin.
			ctx, stop := untilStopped(cmd.Context())
			defer stop()
			if unknown == nil && running.Confinement(t.Name) == nil {
				if err := running.Prepare(ctx); err != nil { // a pull is no part of the call's time
					return err
				}
			}
			result := running.Call(ctx, args[0], arguments, options)
			if e := result.Error; malformed != nil && e != nil && e.Code == tool.InvalidArguments {
				result.Error = tool.Errorf(e.Code, "%v", malformed).WithHint("give KEY=VALUE pairs, one JSON object, or - to read that from stdin")
			}
			if leavesProcesses(result) {
				defer report("the session ends with this call, and so does what it left running", "keep a server up with mitten run, or use a session of mitten mcp")
			}
			return printResult(result, *asJSON)
		})
	}
	return cmd
}

func leavesProcesses(result tool.Result) bool {
	var output struct {
		Left []any `json:"left_running"`
	}
	_ = json.Unmarshal(result.Output, &output) // output of any other shape names none
	return len(output.Left) > 0 || result.OK && result.Tool == "process:start"
}

func printResult(result tool.Result, asJSON bool) error {
	write := printPlain
	if asJSON {
		write = func(result tool.Result) error { return printJSON(result) }
	}
	if err := write(result); err != nil {
		return err
	}
	var command struct {
		ExitCode float64 `json:"exit_code"`
	}
	// Output of any other shape has no exit code.
	_ = json.Unmarshal(result.Output, &command)
	if !result.OK || command.ExitCode != 0 {
		return exitCode(1)
	}
	return nil
}

// printPlain writes the output to stdout, and any error to stderr.
func printPlain(result tool.Result) error {
	text := result.Rendered
	if text == "" && len(result.Output) > 0 && string(result.Output) != "null" {
		var indented bytes.Buffer
		if err := json.Indent(&indented, result.Output, "", "  "); err != nil {
			return err
		}
		text = indented.String()
	}
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	if isTerminal(os.Stdout) {
		text = display.ForTerminal(strings.ReplaceAll(text, "\r\n", "\n"), "\n\t")
	}
	_, err := os.Stdout.WriteString(text)
	if e := result.Error; e != nil {
		report(string(e.Code)+": "+e.Message, e.Hint)
	}
	return err
}

// completeCall offers the tools' names, and then the parameters of the one chosen.
func (f *flags) completeCall(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	tools, err := f.listTools(cmd.Context())
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	var words []cobra.Completion
	directive := cobra.ShellCompDirectiveNoFileComp
	for _, t := range tools {
		if len(args) == 0 && t.Unavailable == "" {
			words = append(words, cobra.CompletionWithDesc(t.Name, summary(t)))
		} else if len(args) > 0 && (args[0] == t.Name || args[0] == t.Advertised) {
			directive |= cobra.ShellCompDirectiveNoSpace
			for _, key := range slices.Sorted(maps.Keys(parseSchema(t.Parameters).Properties)) {
				words = append(words, key+"=")
			}
		}
	}
	return slices.DeleteFunc(words, func(word string) bool { return !strings.HasPrefix(word, typed) }), directive
}
