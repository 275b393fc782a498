package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/tools"
)

func newTools() *cobra.Command {
	var flags config.Options
	var format string
	cmd := &cobra.Command{
		Use:   "tools [flags]",
		Short: "Print the agent tools' definitions for function calling",
		Long: `Print the tools of "sable mcp" as a JSON array for a model API's "tools" field.
The descriptions state the limits, hosts and interpreters that these flags give,
which a short-lived sandbox is started to find.`,
		Example: "  sable tools --format anthropic --memory 1g",
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			form, ok := map[string]func(tools.Definition) json.RawMessage{"openai": tools.Definition.OpenAI, "anthropic": tools.Definition.Anthropic}[format]
			if !ok {
				return fmt.Errorf("%q is not a format; give --format openai or --format anthropic", format)
			}
			return withTools(cmd, &flags, func(_ context.Context, definitions []tools.Definition, _ func() *tools.Set) error {
				var list []json.RawMessage
				for _, d := range definitions {
					list = append(list, form(d))
				}
				encoder := json.NewEncoder(os.Stdout)
				encoder.SetEscapeHTML(false)
				encoder.SetIndent("", "  ")
				return encoder.Encode(list)
			})
		},
	}
	cmd.Flags().StringVar(&format, "format", "openai", "the `API` to print them for: openai or anthropic")
	addSandboxFlags(cmd, &flags)
	return cmd
}

// withTools describes the tools that the flags give, which also proves that their sandbox can start.
func withTools(cmd *cobra.Command, flags *config.Options, use func(context.Context, []tools.Definition, func() *tools.Set) error) error {
	if err := refuseScriptDeps(flags); err != nil {
		return err
	}
	ctx := interruptible(cmd.Context())
	backend, spec, done, err := resolve(flags)
	if err != nil {
		return err
	}
	newSet := func() *tools.Set { return tools.New(backend, spec) }
	definitions, err := newSet().Definitions(ctx)
	if err == nil {
		err = use(ctx, definitions, newSet)
	}
	if cleanUp := done(); cleanUp != nil || !errors.Is(err, context.Canceled) {
		return errors.Join(err, cleanUp)
	}
	return context.Cause(ctx)
}
