package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/sable/sable"
)

func newExec() *cobra.Command {
	var shot oneShot
	cmd := &cobra.Command{
		Use:   "exec [flags] -- CMD [ARG...]",
		Short: "Run a command in a fresh sandbox",
		Long:  "Run a command in a fresh sandbox. No shell sees its arguments.\n\n" + exitHelp,
		Example: `  sable exec --workspace . -- make test
  sable exec -it -- bash`,
		RunE: func(cmd *cobra.Command, argv []string) error {
			if len(argv) == 0 {
				return errors.New("there is no command to run; write it after --, as in `sable exec -- ls -l`")
			}
			if err := refuseScriptDeps(&shot.options); err != nil {
				return err
			}
			if shot.tty && shot.json {
				return errors.New("a terminal's output cannot go into --json; leave out one of -t and --json")
			}
			if cmd.Flags().Changed("sandbox") {
				return shot.execRemote(cmd, argv)
			}
			return shot.run(cmd, userInput{}, func(ctx context.Context, sandbox *sable.Sandbox, options sable.Options) (*sable.Result, error) {
				if shot.tty {
					options.Timeout = shot.options.Limits.Timeout // none unless it was asked for
					return interact(ctx, sandbox, sable.Command{Argv: argv, Options: options})
				}
				return sandbox.Exec(ctx, sable.Command{Argv: argv, Options: options})
			})
		},
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().BoolP("interactive", "i", false, "accepted as docker run spells it; stdin is always passed on")
	cmd.Flags().BoolVarP(&shot.tty, "tty", "t", false, "give the command a terminal, with no time limit unless --timeout is given")
	shot.register(cmd)
	return cmd
}
