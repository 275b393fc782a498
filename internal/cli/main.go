// Package cli is the sable command: it turns flags into calls of the library or of a server, and prints what they give.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/base/version"
	"github.com/sable/sable/internal/config"
)

// exitRefused means that Sable itself failed or refused.
const exitRefused = 125

type exitStatus = errdefs.ExitStatus

// Main runs the command that os.Args names, and returns its exit status.
func Main() int { return execute(handOver) }

// execute calls before once the flags are parsed, ahead of the command.
func execute(before func(*cobra.Command) error) int {
	root := newRoot()
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return before(cmd) }
	var status exitStatus
	if err := root.ExecuteContext(errdefs.WithSpelling(context.Background(), config.Flag)); err != nil && !errors.As(err, &status) {
		sayError(statedir.Explain(err))
		status = exitRefused
	}
	return int(status)
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "sable",
		Short:         "Run untrusted code in a throwaway sandbox",
		Version:       version.Release,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		bad, invalid := errors.AsType[*pflag.InvalidValueError](err)
		if invalid && errors.Is(err, config.ErrEmpty) {
			return fmt.Errorf("--%s is empty; give it a value, or leave it out", bad.GetFlag().Name)
		}
		if invalid && !errors.As(err, new(*strconv.NumError)) { // Sable's parsers give a remedy, and pflag's do not
			return err
		}
		if _, unknown := errors.AsType[*pflag.NotExistError](err); unknown && cmd.Name() == "run" && cmd.Flags().NArg() > 0 { // it follows the file
			return fmt.Errorf("%w; put the script's arguments after --, or see `%s --help`", err, cmd.CommandPath())
		}
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	if len(os.Args) > 1 && os.Args[1] == "run" { // defining the other commands' flags would take half a millisecond
		return group(root, newRun())
	}
	group(root,
		newRun(), newExec(), newBatch(), newMCP(), newTools(),
		newServe(), newKey(), newCreate(), newLs(), newCp(), newRm(),
		newChanges(), newAudit(), newImage(), newCache(), newDoctor(), newAppArmor(), newVersion(),
	)
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		group(completion) // for an unknown shell, cobra would succeed and print its help into the user's script
	}
	if len(os.Args) > 1 && strings.HasPrefix(os.Args[1], cobra.ShellCompRequestCmd) {
		completeValues(root)
	}
	return root
}

// group makes cmd one that only holds other commands.
func group(cmd *cobra.Command, members ...*cobra.Command) *cobra.Command {
	cmd.Args = cobra.ArbitraryArgs
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("%q is not a command; see `%s --help`", args[0], cmd.CommandPath())
		}
		return cmd.Help()
	}
	cmd.AddCommand(members...)
	return cmd
}

// noArguments is the Args of a command that takes only flags.
func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	return fmt.Errorf("%q was not expected; see `%s --help`", args[0], cmd.CommandPath())
}
