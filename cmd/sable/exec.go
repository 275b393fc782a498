package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/sable/sable"
)

func newExec() *cobra.Command {
	var shot oneShot
	var tty bool
	cmd := &cobra.Command{
		Use:   "exec [flags] -- CMD [ARG...]",
		Short: "Run a command in a fresh sandbox",
		Long:  "Run a command in a fresh sandbox. No shell sees its arguments.\n\n" + exitHelp,
		Example: `  sable exec --workspace . -- make test
  sable exec -it -- bash`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, argv []string) error {
			if len(argv) == 0 {
				return errors.New("there is no command to run; write it after --, as in `sable exec -- ls -l`")
			}
			if err := refuseScriptDeps(cmd.Flags()); err != nil {
				return err
			}
			if tty && shot.json {
				return errors.New("a terminal's output cannot go into --json; leave out one of -t and --json")
			}
			if cmd.Flags().Changed("sandbox") {
				return shot.execRemote(cmd, argv, tty)
			}
			return shot.run(cmd, userInput{}, func(ctx context.Context, box *sable.Sandbox, options sable.Options) (*sable.Result, error) {
				if tty {
					options.Timeout = shot.spec.Limits.Timeout // none unless it was asked for
					return interact(ctx, box, sable.Command{Argv: argv, Options: options})
				}
				return box.Exec(ctx, sable.Command{Argv: argv, Options: options})
			})
		},
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().BoolP("interactive", "i", false, "accepted as docker run spells it; stdin is always passed on")
	cmd.Flags().BoolVarP(&tty, "tty", "t", false, "give the command a terminal, with no time limit unless --timeout is given")
	shot.register(cmd)
	return cmd
}
