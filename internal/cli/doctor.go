package cli

import (
	"fmt"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/session"
)

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Try a real sandbox, and say what this host enforces",
		Long: `Try a real sandbox, and say what this host enforces, what it lacks and the fix.

A check is ok, weaker (enforced by a lesser means) or failed. The exit code is 1
when any has failed.`,
		Args: noArguments,
	}
	asJSON := cmd.Flags().Bool("json", false, "print the report as JSON")
	apparmor := cmd.Flags().Bool("apparmor", false, "print only an AppArmor profile that lets this program use namespaces")
	f := addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *apparmor {
			program, err := os.Executable()
			if err == nil {
				_, err = fmt.Print(box.AppArmorProfile(program))
			}
			return err
		}
		s, cleanUp, err := f.setUpAnywhere()
		defer cleanUp()
		var sb session.Sandbox
		if err == nil {
			sb, err = s.sandbox()
		}
		checks := []box.Check{configCheck(s, err)}
		if err == nil {
			checks = append(checks, box.Probe(cmd.Context(), s.policy(), sb.Options)...)
		}
		ok := !slices.ContainsFunc(checks, func(c box.Check) bool { return c.Status == "failed" })
		if *asJSON {
			err = printJSON(map[string]any{"ok": ok, "version": version(), "checks": checks})
		} else {
			err = printChecks(checks)
		}
		if err == nil && !ok {
			return exitCode(1)
		}
		return err
	}
	return cmd
}

func configCheck(s *setup, err error) box.Check {
	switch {
	case err != nil:
		check := box.Check{Name: "config", Status: "failed"}
		check.Detail, check.Fix = hint.Split(err)
		return check
	case s.config.Path == "":
		return box.Check{Name: "config", Status: "ok", Detail: "no file; the defaults apply"}
	}
	return box.Check{Name: "config", Status: "ok", Detail: s.config.Path}
}

func printChecks(checks []box.Check) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, c := range checks {
		fmt.Fprintf(table, "%s\t%s\t%s\n", c.Status, c.Name, display.ForTerminal(c.Detail, ""))
		if c.Fix != "" {
			fmt.Fprintf(table, "\t\tfix: %s\n", display.ForTerminal(c.Fix, ""))
		}
	}
	return table.Flush()
}
