package cli

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sable/sable"
	"github.com/sable/sable/images/dockerfile"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/host/image"
)

type imageBuild struct {
	flags config.Options
	file  dockerfile.Options
	build sable.BuildOptions
	args  []string
}

func newImageBuild() *cobra.Command {
	var b imageBuild
	cmd := imageCommand(&cobra.Command{
		Use:   "build -t NAME [flags] DIR",
		Short: "Build a Dockerfile with no daemon, each RUN in a sandbox",
		Long: `Build a Dockerfile with no daemon, and print the image's names and digest. DIR is
the folder that COPY reads. Each RUN is a sandbox, with no network unless it is
allowed. Its limits default to those of --project, with an hour for each RUN.`,
		Example: "  sable image build -t my-app:1 --allow-host @apt .",
	}, cobra.ExactArgs(1), func(ctx context.Context, _ *image.Store, args []string) error { return b.run(ctx, args[0]) })
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVarP(&b.build.Tags, "tag", "t", nil, "store the image under this `name`; may be repeated")
	flags.VarP(config.Text(&b.file.File, "file"), "file", "f", "the Dockerfile; - is standard input (default DIR/Dockerfile)")
	flags.StringArrayVar(&b.args, "build-arg", nil, "set an ARG, as `NAME=VALUE`, or as NAME to take it from the environment")
	flags.Var(config.Text(&b.file.Target, "stage"), "target", "build this stage, not the last")
	flags.BoolVar(&b.build.NoCache, "no-cache", false, "run every step again, with empty cache mounts")
	addFlags(cmd, &b.flags, choosesBackend)
	addFlags(cmd, &b.flags, named("isolation", "allow-host", "add-host", "secret", "max-connections", "max-traffic", "hide", "no-hide",
		"memory", "cpus", "pids-limit", "ulimit", "timeout", "cpu-time", "disk", "strict", "accept-weakened", "config", "template"))
	addFlags(cmd, &b.flags, choosesAudit)
	return cmd
}

func (b *imageBuild) run(ctx context.Context, dir string) (err error) {
	if len(b.build.Tags) == 0 {
		return errors.New("the image has no name; give it one with -t")
	}
	if b.file.File == "-" {
		b.file.Source = os.Stdin
	}
	b.file.Args = map[string]string{}
	for _, arg := range b.args {
		name, value, ok := strings.Cut(arg, "=")
		if !ok {
			value, ok = os.LookupEnv(name)
		}
		if ok {
			b.file.Args[name] = value
		}
	}
	recipe, err := dockerfile.Read(dir, b.file)
	if err != nil {
		return err
	}
	backend, spec, done, err := resolve(&b.flags)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, done()) }()
	built, err := sable.Build(ctx, backend, spec, recipe, b.build)
	if err != nil {
		return err
	}
	for _, tag := range b.build.Tags {
		name, _ := image.ParseName(tag) // the build has checked it
		if err := printStored(image.Image{Name: name.Short, Digest: built.Digest, Note: built.Note}); err != nil {
			return err
		}
		built.Note = ""
	}
	return nil
}
