package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/amount"
	"github.com/sable/sable/internal/config"
)

// sandboxFlags are the flags of every command that makes a sandbox.
type sandboxFlags struct {
	templateFlags
	spec     sable.Spec
	backend  backendChoice
	packages packageFlags
	audit    auditFlags
	volumes  []string
	env      []string
}

func (f *sandboxFlags) register(cmd *cobra.Command) {
	flags, spec, limits := cmd.Flags(), &f.spec, &f.spec.Limits
	flags.SortFlags = false
	f.backend.register(flags)
	flags.StringVar((*string)(&spec.Isolation), "isolation", "", "the weakest `level` that will do: process, container, user-kernel, vm or hosted (default container)")
	flags.StringVar(&spec.Image, "image", "", "an OCI `image`, a hosted back end's template, or host for this system's /usr (default host, where the back end can)")
	flags.StringVar(&spec.Python, "python", "", "`path` of a venv, conda, uv or pyenv interpreter to use, read-only")

	f.packages.register(flags, &spec.Packages)

	flags.VarP(sizeValue(&limits.Memory), "memory", "m", "memory, with no swap (default 512m)")
	flags.Var(value[float64]{&limits.CPUs, "number", amount.Number}, "cpus", "CPUs (default 1)")
	flags.Var(countValue(&limits.Pids), "pids-limit", "processes and threads (default 128)")
	flags.Var(value[int]{&limits.OpenFiles, "nofile=N", amount.Ulimit}, "ulimit", "open files for each process (default 1024)")
	flags.Var(timeValue(&limits.Timeout), "timeout", "wall time for each call; a bare number is seconds (default 30s)")
	flags.Var(timeValue(&limits.CPUTime), "cpu-time", "CPU time for each call (default no cap)")
	flags.Var(sizeValue(&limits.Disk), "disk", "scratch space, and growth of writable mounts (default half of --memory)")
	flags.Var(sizeValue(&limits.Output), "output-limit", "output kept for each stream in a result (default 1m)")

	flags.StringVar(&spec.Workspace, "workspace", "", "mount this `folder` read-write at /workspace (default empty scratch)")
	if cmd.Name() != "batch" { // each of its jobs would leave changes of its own
		flags.BoolVar(&spec.Review, "review", false, "leave the workspace untouched, and keep the code's changes for 'sable changes'")
	}
	flags.StringArrayVarP(&f.volumes, "volume", "v", nil, "mount `HOST:GUEST[:ro|:rw]`, read-only unless :rw is given")
	flags.StringArrayVarP(&f.env, "env", "e", nil, "set `KEY=VALUE` for the code; a bare KEY passes this shell's value")
	flags.StringArrayVar(&spec.Hide, "hide", nil, "entries of mounted folders that match this `glob` read as empty, as .env and .env.* do")
	flags.BoolVar(&spec.NoHide, "no-hide", false, "show .env and .env.* to the code")
	flags.BoolVar(&spec.UnsafeMounts, "unsafe-mounts", false, "allow mounting /, a whole home folder or SABLE_HOME")

	registerNetwork(flags, &spec.Network)

	flags.BoolVar(&spec.Strict, "strict", false, "refuse to start when nothing beyond the code's reach bounds a resource")
	flags.StringArrayVar(&spec.AcceptWeakened, "accept-weakened", nil, "with --strict, start even so if this `guard` is weakened")
	f.audit.register(flags)
	f.templateFlags.register(flags)
}

// resolve turns the flags into what the library takes. Call done after the last sandbox is closed.
func (f *sandboxFlags) resolve(cmd *cobra.Command) (backend sable.Backend, spec sable.Spec, done func() error, err error) {
	t, err := f.load()
	if err == nil {
		backend, spec, err = f.over(t, cmd.Flags())
	}
	if err == nil {
		done, err = f.audit.attach(&spec)
	}
	return backend, spec, done, err
}

// over lays the flags over a template. The spec has no recorder yet.
func (f *sandboxFlags) over(t *config.Template, flags *pflag.FlagSet) (backend sable.Backend, spec sable.Spec, err error) {
	spec = f.spec
	spec.Progress = os.Stderr
	for _, volume := range f.volumes {
		mount, err := config.ParseVolume(volume)
		if err != nil {
			return backend, spec, fmt.Errorf("-v %w", err)
		}
		spec.Mounts = append(spec.Mounts, mount)
	}
	if spec.Env, err = parseEnv(f.env); err != nil {
		return backend, spec, err
	}
	inherit(&spec, t, flags)
	if err := f.packages.inherit(&spec, t, flags); err != nil {
		return backend, spec, err
	}
	backend, err = f.backend.over(choiceOf(t), flags).resolve()
	if err != nil && !slices.ContainsFunc([]string{"backend", "runtime", "kernel", "unsafe-emulation"}, flags.Changed) {
		err = t.Errorf("%w", err)
	}
	return backend, spec, err
}

func parseEnv(list []string) (map[string]string, error) {
	env := map[string]string{}
	for _, variable := range list {
		key, value, ok := strings.Cut(variable, "=")
		if !ok {
			if value, ok = os.LookupEnv(key); !ok {
				return nil, fmt.Errorf("-e %q has no value, and is not set in this shell; write KEY=VALUE", key)
			}
		}
		env[key] = value
	}
	return env, nil
}
