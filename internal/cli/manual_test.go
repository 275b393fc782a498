package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/testing/testenv"
)

// flagRow describes a flag as --help does, on one line.
func flagRow(flag *pflag.Flag) string {
	alone := pflag.NewFlagSet("", pflag.ContinueOnError)
	alone.AddFlag(flag)
	name, help, _ := strings.Cut(strings.TrimSpace(alone.FlagUsages()), "   ")
	return testenv.Row("`"+name+"`", strings.TrimSpace(help))
}

func TestTheManualShowsEveryCommandAndFlag(t *testing.T) {
	var page strings.Builder
	page.WriteString("# Commands and flags\n\nThis is the text of `sable COMMAND --help`. [Running code](cli.md) explains the common cases.\n\n")
	page.WriteString("## Sandbox flags\n\nThese describe a new sandbox. [Config](config.md) has the same options as keys and as Python keywords.\n")
	page.WriteString(testenv.Head("Flag", "Effect"))
	common := &cobra.Command{}
	addSandboxFlags(common, new(config.Options))
	common.Flags().VisitAll(func(flag *pflag.Flag) { page.WriteString(flagRow(flag)) })

	var describe func(*cobra.Command)
	describe = func(cmd *cobra.Command) {
		text := cmd.Long
		if text == "" {
			text = cmd.Short + "."
		}
		if !cmd.HasSubCommands() {
			text = cmd.UseLine() + "\n\n" + text
		}
		if cmd.Example != "" {
			text += "\n\nExamples:\n" + cmd.Example
		}
		fmt.Fprintf(&page, "\n## %s\n\n```text\n%s\n```\n", cmd.CommandPath(), text)
		var own, shared []string
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			switch same := common.Flags().Lookup(flag.Name); {
			case flag.Hidden:
			case same != nil && same.Usage == flag.Usage:
				shared = append(shared, "`--"+flag.Name+"`")
			default:
				own = append(own, flagRow(flag))
			}
		})
		if len(own) > 0 {
			page.WriteString(testenv.Head("Flag", "Effect") + strings.Join(own, ""))
		}
		var lacking []string
		common.Flags().VisitAll(func(flag *pflag.Flag) {
			if cmd.Flags().Lookup(flag.Name) == nil {
				lacking = append(lacking, "`--"+flag.Name+"`")
			}
		})
		switch {
		case len(lacking) == 0:
			page.WriteString("\nIt takes all the [sandbox flags](#sandbox-flags).\n")
		case len(lacking) < len(shared):
			fmt.Fprintf(&page, "\nIt takes the [sandbox flags](#sandbox-flags), except %s.\n", strings.Join(lacking, ", "))
		case len(shared) > 0:
			fmt.Fprintf(&page, "\nIt takes these [sandbox flags](#sandbox-flags): %s.\n", strings.Join(shared, ", "))
		}
		for _, member := range cmd.Commands() {
			if !member.Hidden && cmd.Name() != "completion" { // each shell's text is cobra's own
				describe(member)
			}
		}
	}
	for _, cmd := range newRoot().Commands() {
		if !cmd.Hidden {
			describe(cmd)
		}
	}
	testenv.Generated(t, "../../docs/reference/flags.md", page.String())
}
