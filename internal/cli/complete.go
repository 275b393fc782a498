package cli

import (
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sable/sable/internal/config"
)

// completeValues teaches the shell's completion the values of flags, on cmd and all beneath it.
func completeValues(cmd *cobra.Command) {
	fixed := func(values ...string) cobra.CompletionFunc {
		return cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)
	}
	for flag, complete := range map[string]cobra.CompletionFunc{
		"backend":    fixed(append([]string{"auto"}, backendNames("")...)...),
		"isolation":  fixed("process", "container", "user-kernel", "vm", "hosted"),
		"lang":       fixed("python", "javascript", "typescript", "bash"),
		"format":     fixed("openai", "anthropic"),
		"status":     fixed(auditStatuses...),
		"log-format": fixed("text", "json"),
		"log-level":  fixed("debug", "info", "warn", "error"),
		"project":    cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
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
	flag := cmd.Flags().Lookup("config")
	if flag == nil { // the command uses a server's templates
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	cfg, err := config.Load(flag.Value.String())
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	return slices.Sorted(maps.Keys(cfg.Templates)), cobra.ShellCompDirectiveNoFileComp
}
