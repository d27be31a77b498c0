package cli

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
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
		var checks []box.Check
		err := f.anywhere(func(s *setup) error {
			sb, err := s.sandbox()
			if err == nil {
				inForce := []box.Check{{Name: "config", Status: "ok", Detail: s.configName()}, {Name: "state", Status: "ok", Detail: cmp.Or(s.state, "no folder")}}
				checks = slices.Concat(inForce, box.Probe(cmd.Context(), s.policy(), s.trial(sb)), s.imageChecks())
				if extension != nil {
					checks = append(checks, extension.Checks(cmd.Context(), s.config, s.state)...)
				}
			}
			return err
		})
		if err != nil {
			detail, fix := hint.Split(err)
			checks = []box.Check{{Name: "config", Status: "failed", Detail: detail, Fix: fix}}
		}
		if hostfs.InPod() {
			wordForPod(checks)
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

func (s *setup) configName() string { return cmp.Or(s.config.Path, "no file; the defaults apply") }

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
