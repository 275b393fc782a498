package cli

import (
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sable/sable"
	"github.com/sable/sable/audit"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
)

// addFlags gives cmd a flag for each of the options that is wanted, which sets it in o.
func addFlags(cmd *cobra.Command, o *config.Options, wanted func(config.Option) bool) {
	for _, option := range o.Table() {
		if option.Help == "" || !wanted(option) {
			continue
		}
		flag := cmd.Flags().VarPF(option, option.Name, option.Short, option.Help)
		if cmd.Name() != "create" {
			flag.Usage += option.LocalHelp
		}
		if option.Type() == string(config.KindBool) {
			flag.NoOptDefVal = "true"
		}
		if option.Name == "backend" {
			flag.Usage += ": auto, " + strings.Join(backendNames(""), ", ") + ` (default "auto")`
		}
	}
}

// addSandboxFlags is for every command that makes a sandbox on this machine.
func addSandboxFlags(cmd *cobra.Command, o *config.Options, except ...string) {
	cmd.Flags().SortFlags = false
	addFlags(cmd, o, func(option config.Option) bool { return !option.ServerOnly && !slices.Contains(except, option.Name) })
}

func named(names ...string) func(config.Option) bool {
	return func(option config.Option) bool { return slices.Contains(names, option.Name) }
}

func choosesAudit(option config.Option) bool {
	return named("no-audit", "audit-output-limit", "audit-files")(option)
}

// resolve turns flags into what the library takes. Call done after the last sandbox is closed.
func resolve(flags *config.Options) (backend sable.Backend, spec sable.Spec, done func() error, err error) {
	t, err := config.LoadTemplate(flags.ConfigFile, flags.TemplateName)
	if err == nil {
		backend, spec, err = resolveOver(flags, t)
	}
	if err == nil {
		spec.Recorder, done, err = openRecorder(flags)
	}
	return backend, spec, done, err
}

// resolveOver merges flags with a template. The spec has no recorder yet.
func resolveOver(flags *config.Options, t *config.Template) (backend sable.Backend, spec sable.Spec, err error) {
	o := overTemplate(flags, t)
	if spec, err = o.FullSpec(); err != nil {
		return backend, spec, err
	}
	spec.Progress = os.Stderr
	backend, err = backendFor(o)
	if err != nil && !slices.ContainsFunc(flags.Table(), func(option config.Option) bool { return choosesBackend(option) && flags.Given(option.Name) }) {
		err = t.Errorf("%w", err)
	}
	return backend, spec, err
}

// openRecorder returns nil for --no-audit. Call done after the last sandbox is closed.
func openRecorder(o *config.Options) (_ sable.Recorder, done func() error, err error) {
	if o.NoAudit {
		if o.Audit != (audit.Options{}) {
			return nil, nil, errdefs.Invalidf("{NoAudit} records nothing, so {Audit.Files} and {Audit.OutputLimit} would do nothing; leave out one or the other")
		}
		return nil, func() error { return nil }, nil
	}
	log, err := audit.Open(o.Audit)
	if err != nil {
		return nil, nil, err
	}
	return log, log.Close, nil
}

// refuseScriptDeps is for a command whose sandbox is made before any script is known.
func refuseScriptDeps(flags *config.Options) error {
	if flags.Spec.Packages.ScriptDeps {
		return errdefs.Invalidf("{Packages.ScriptDeps} needs the script before the sandbox is made, as run and batch have it; name the packages with {Packages.Pip}")
	}
	return nil
}
