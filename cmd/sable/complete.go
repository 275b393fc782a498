package main

import (
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sable/sable/internal/config"
)

// addCompletion must come after every other command.
func addCompletion(root *cobra.Command) {
	switch {
	case len(os.Args) < 2:
	case strings.HasPrefix(os.Args[1], cobra.ShellCompRequestCmd):
		completeValues(root)
	case os.Args[1] == "completion":
		// For an unknown shell, cobra would succeed and print its help into the user's script.
		root.InitDefaultCompletionCmd()
		if cmd, _, err := root.Find(os.Args[1:2]); err == nil {
			cmd.Args, cmd.RunE = noSuchCommand, root.RunE
		}
	}
}

// completeValues teaches the shell's completion the values of flags, on cmd and all beneath it.
func completeValues(cmd *cobra.Command) {
	fixed := func(values ...string) cobra.CompletionFunc {
		return cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)
	}
	for flag, complete := range map[string]cobra.CompletionFunc{
		"backend":    fixed(append([]string{"auto"}, backendNames...)...),
		"isolation":  fixed("process", "container", "user-kernel", "vm", "hosted"),
		"lang":       fixed("python", "javascript", "bash"),
		"format":     fixed("openai", "anthropic"),
		"status":     fixed(auditStatuses...),
		"log-format": fixed("text", "json"),
		"log-level":  fixed("debug", "info", "warn", "error"),
		"workspace":  cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		"template":   completeTemplates,
	} {
		_ = cmd.RegisterFlagCompletionFunc(flag, complete) // fails where the command has no such flag
	}
	// Back quotes name a flag's value for the help, and a shell would show them.
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { _, flag.Usage = pflag.UnquoteUsage(flag) })
	for _, sub := range cmd.Commands() {
		completeValues(sub)
	}
}

func completeTemplates(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	path, err := cmd.Flags().GetString("config")
	if err != nil { // the command uses a server's templates
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	cfg, err := config.Load(path)
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	return slices.Sorted(maps.Keys(cfg.Templates)), cobra.ShellCompDirectiveNoFileComp
}
