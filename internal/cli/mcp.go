package cli

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/server/mcpapi"
	"github.com/sable/sable/tools"
)

func newMCP() *cobra.Command {
	var flags config.Options
	cmd := &cobra.Command{
		Use:   "mcp [flags]",
		Short: "Serve the agent tools over MCP on stdin and stdout",
		Long: `Serve a code interpreter to one MCP client on stdin and stdout. The sandbox is
made on first use and destroyed when the client leaves. These flags are its
policy, which no tool call can widen.`,
		Example: `  sable mcp
  sable mcp --workspace ~/analysis --memory 2g --timeout 2m`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			started := false
			err := withTools(cmd, &flags, func(ctx context.Context, definitions []tools.Definition, newSet func() *tools.Set) error {
				started = true
				server := mcpapi.New(definitions, newSet)
				stdout, finish := guarded(os.Stdout, os.Stdout)
				defer finish()
				err := server.ServeStream(ctx, os.Stdin, stdout)
				return cmp.Or(server.Close(), err)
			})
			if !started && !errors.As(err, new(exitStatus)) && !term.IsTerminal(int(os.Stdin.Fd())) {
				mcpapi.Decline(os.Stdin, os.Stdout, "sable could not start: "+errdefs.SpellingOf(cmd.Context()).Message(err))
			}
			return err
		},
	}
	addSandboxFlags(cmd, &flags)
	return cmd
}
