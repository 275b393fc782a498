// Command sable runs untrusted code in throwaway sandboxes.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sable/sable/internal/version"
)

// exitRefused means that Sable itself failed or refused.
const exitRefused = 125

// exitStatus is an error that asks for an exit status, with nothing more to say.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func main() {
	var status exitStatus
	if err := newRoot().Execute(); err != nil && !errors.As(err, &status) {
		say(err.Error())
		status = exitRefused
	}
	os.Exit(int(status))
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "sable",
		Short:         "Run untrusted code in a throwaway sandbox",
		Version:       version.Release,
		SilenceErrors: true,
		SilenceUsage:  true,
		Args:          noSuchCommand,
		RunE:          func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return refuseEmpty(cmd.Flags()) }
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if strings.Contains(err.Error(), "; ") { // it has its remedy
			return err
		}
		if _, unknown := errors.AsType[*pflag.NotExistError](err); unknown && cmd.Name() == "run" && cmd.Flags().NArg() > 0 { // it follows the file
			return fmt.Errorf("%w; put the script's arguments after --, or see `%s --help`", err, cmd.CommandPath())
		}
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.AddCommand(
		newRun(), newExec(), newBatch(), newMCP(), newTools(),
		newServe(), newKey(), newCreate(), newLs(), newCp(), newRm(),
		newChanges(), newAudit(), newImage(), newDoctor(), newVersion(),
	)
	addCompletion(root)
	return root
}

// noSuchCommand is the Args of a command that only holds others.
func noSuchCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	return fmt.Errorf("%q is not a command; see `%s --help`", args[0], cmd.CommandPath())
}

// noArguments is the Args of a command that takes only flags.
func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	return fmt.Errorf("%q was not expected; see `%s --help`", args[0], cmd.CommandPath())
}
