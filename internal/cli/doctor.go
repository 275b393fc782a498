package cli

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/cli/doctor"
	"github.com/sable/sable/internal/config"
)

func newDoctor() *cobra.Command {
	var flags config.Options
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Show which back ends work here, and prove their guards",
		Long: `Try each local back end, or the one named with --backend, and say how to fix one
that does not work. Then prove each guard with a bounded probe against canaries and a
loopback listener of this command's own, as the usual user and again as root in a
writable root. With --backend kubernetes, the template says where the pods run.

The probes need python3, and Docker pulls its default image unless --image names
another. The table says one of these of each guard, as does its state in JSON:

  holds     every probe was stopped
  weakened  the same, but not by the kernel; the table says how, as in "by watchdog"
  absent    the back end says that nothing holds the guard
  refused   the back end refuses the option
  fails     FAILS in the table: a probe got through, or could not be run

The exit status is 1 if a claimed guard does not hold, or if no back end works.`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := interruptible(cmd.Context())
			chosen, spec := &flags, sable.Spec{Image: flags.Spec.Image, Progress: os.Stderr}
			entries, err := candidates(chosen)
			if err != nil {
				return err
			}
			if flags.Backend == "kubernetes" { // of a template, only what decides a pod is taken
				t, err := config.LoadTemplate(flags.ConfigFile, flags.TemplateName)
				if err != nil {
					return err
				}
				chosen = overTemplate(&flags, t)
				if t.Backend == flags.Backend {
					spec.Image, spec.Isolation = chosen.Spec.Image, chosen.Spec.Isolation
				}
			} else if flags.Given("config") || flags.Given("template") {
				return errors.New("here a template only says where pods run; give --backend kubernetes, or leave --config and --template out")
			}
			var reports []doctor.Report
			for _, b := range entries {
				report, err := doctor.Examine(ctx, b.name, b.build(chosen), spec)
				if err != nil {
					return cmp.Or(context.Cause(ctx), err)
				}
				reports = append(reports, report)
			}
			return printReports(reports, asJSON)
		},
	}
	addFlags(cmd, &flags, choosesBackend)
	addFlags(cmd, &flags, named("config", "template", "image"))
	cmd.Flags().Lookup("image").Usage = "the `image` to probe with; it needs python3 (default each back end's own)"
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the findings as JSON")
	return cmd
}

func printReports(reports []doctor.Report, asJSON bool) (err error) {
	healthy := doctor.Healthy(reports)
	if asJSON {
		err = printJSON(map[string]any{"healthy": healthy, "backends": reports})
	} else {
		err = doctor.Print(os.Stdout, reports)
	}
	if err == nil && !healthy {
		return exitStatus(1)
	}
	return err
}
