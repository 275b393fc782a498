package main

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/doctor"
)

func newDoctor() *cobra.Command {
	var chosen backendChoice
	var template templateFlags
	var asJSON bool
	spec := sable.Spec{Progress: os.Stderr}
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Show which back ends work here, and prove their guards",
		Long: `Try each local back end, or the one named with --backend, and say how to fix one
that does not work. Then prove each guard with a bounded probe against canaries and a
loopback listener of this command's own. With --backend kubernetes, the template says
where the pods run.

The exit status is 1 if a claimed guard does not hold, or if no back end works.`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := interruptible(cmd.Context())
			names, err := chosen.candidates()
			if err != nil {
				return err
			}
			if chosen.name == "kubernetes" { // of a template, only what decides a pod is taken
				t, err := template.load()
				if err != nil {
					return err
				}
				if chosen = chosen.over(choiceOf(t), cmd.Flags()); t.Backend == chosen.name {
					fill(&spec.Image, t.Spec.Image)
					fill(&spec.Isolation, t.Spec.Isolation)
				}
			} else if template != (templateFlags{}) {
				return errors.New("here a template only says where pods run; give --backend kubernetes, or leave --config and --template out")
			}
			var reports []doctor.Report
			for _, name := range names {
				report, err := doctor.Examine(ctx, name, chosen.build(name), spec)
				if err != nil {
					return cmp.Or(context.Cause(ctx), err)
				}
				reports = append(reports, report)
			}
			return printReports(reports, asJSON)
		},
	}
	chosen.register(cmd.Flags())
	template.register(cmd.Flags())
	cmd.Flags().StringVar(&spec.Image, "image", "", "the `image` to probe with; it needs python3 (default each back end's own)")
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
