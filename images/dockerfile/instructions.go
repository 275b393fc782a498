package dockerfile

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/docker/go-connections/nat"
	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/build"
)

// instruction fills in a step, and adds it to the stage.
func (p *planner) instruction(ctx context.Context, s *stage, command instructions.Command, step build.Step) error {
	err := p.expand(s, command)
	if err != nil {
		return err
	}
	switch c := command.(type) {
	case *instructions.RunCommand:
		step.Run, err = p.run(ctx, s, c)
	case *instructions.CopyCommand:
		step.Copy, err = p.copy(ctx, s, c)
	case *instructions.AddCommand:
		step.Copy, err = p.add(c)
	case *instructions.WorkdirCommand:
		step.WorkDir = c.Path
	case *instructions.ArgCommand:
		s.env, err = p.declare(s.env, c)
	case *instructions.MaintainerCommand:
		step.Author = c.Maintainer
	default:
		step.Configure, err = p.setting(s, command)
	}
	s.steps = append(s.steps, step)
	return err
}

// expand replaces the variables in an instruction. Those of RUN are left to its shell.
func (p *planner) expand(s *stage, command instructions.Command) error {
	with := func(lex *shell.Lex) instructions.SingleWordExpander {
		return func(word string) (string, error) {
			word, _, err := lex.ProcessWord(word, shell.EnvsFromSlice(s.env))
			return word, err
		}
	}
	if _, isArg := command.(*instructions.ArgCommand); isArg { // its default counts only if it has no value
		return nil
	}
	if c, ok := command.(instructions.SupportsSingleWordExpansion); ok {
		if err := c.Expand(with(p.lex)); err != nil {
			return err
		}
	}
	if c, ok := command.(instructions.SupportsSingleWordExpansionRaw); ok { // a heredoc keeps its quotes
		lex := shell.NewLex('\\')
		lex.SkipProcessQuotes = true
		return c.ExpandRaw(with(lex))
	}
	return nil
}

// setting returns the change that an instruction makes to the image's configuration.
func (p *planner) setting(s *stage, command instructions.Command) (func(*build.Config), error) {
	switch c := command.(type) {
	case *instructions.EnvCommand:
		s.env = withPairs(s.env, c.Env)
		return func(config *build.Config) { config.Env = withPairs(config.Env, c.Env) }, nil
	case *instructions.LabelCommand:
		labels := map[string]string{}
		for _, label := range c.Labels {
			labels[label.Key] = label.Value
		}
		return func(config *build.Config) { config.Labels = merged(config.Labels, labels) }, nil
	case *instructions.UserCommand:
		return func(config *build.Config) { config.User = c.User }, nil
	case *instructions.ShellCommand:
		return func(config *build.Config) { config.Shell = c.Shell }, nil
	case *instructions.StopSignalCommand:
		return func(config *build.Config) { config.StopSignal = c.Signal }, nil
	case *instructions.CmdCommand:
		s.hasCmd = true
		return func(config *build.Config) {
			config.Cmd, config.ArgsEscaped = argv(config, c.ShellDependantCmdLine), true
		}, nil
	case *instructions.EntrypointCommand:
		keepsCmd := s.hasCmd // the base's was meant for another entry point
		return func(config *build.Config) {
			if config.Entrypoint = argv(config, c.ShellDependantCmdLine); !keepsCmd {
				config.Cmd = nil
			}
		}, nil
	case *instructions.HealthCheckCommand:
		h := c.Health
		return func(config *build.Config) {
			config.Healthcheck = &build.Healthcheck{
				Test: h.Test, Interval: h.Interval, Timeout: h.Timeout, StartPeriod: h.StartPeriod, StartInterval: h.StartInterval, Retries: h.Retries,
			}
		}, nil
	case *instructions.VolumeCommand:
		if slices.Contains(c.Volumes, "") {
			return nil, errdefs.Invalidf("a volume's path is empty; give its variable a value")
		}
		return func(config *build.Config) { config.Volumes = merged(config.Volumes, setOf(c.Volumes)) }, nil
	case *instructions.ExposeCommand:
		ports, err := p.ports(s, c.Ports)
		return func(config *build.Config) { config.ExposedPorts = merged(config.ExposedPorts, setOf(ports)) }, err
	case *instructions.OnbuildCommand:
		s.onBuild = append(s.onBuild, c.Expression)
		return func(config *build.Config) { config.OnBuild = append(config.OnBuild, c.Expression) }, nil
	}
	return nil, unsupported(strings.ToUpper(command.Name()), "leave it out")
}

func unsupported(what string, remedy errdefs.Text) error {
	return errdefs.Invalidf("%s is not supported; %s", what, remedy)
}

func withPairs(env []string, pairs instructions.KeyValuePairs) []string {
	for _, pair := range pairs {
		env = build.WithVariable(env, pair.Key, pair.Value)
	}
	return env
}

func merged[V any](old, added map[string]V) map[string]V {
	all := map[string]V{}
	maps.Copy(all, old)
	maps.Copy(all, added)
	return all
}

func setOf(names []string) map[string]struct{} {
	set := map[string]struct{}{}
	for _, name := range names {
		set[name] = struct{}{}
	}
	return set
}

func argv(config *build.Config, line instructions.ShellDependantCmdLine) []string {
	if line.PrependShell {
		return config.InShell(strings.Join(line.CmdLine, " "))
	}
	return line.CmdLine
}

// ports spells each port as 80/tcp. One variable may hold several.
func (p *planner) ports(s *stage, written []string) (ports []string, err error) {
	words, err := p.lex.ProcessWords(strings.Join(written, " "), shell.EnvsFromSlice(s.env))
	if err != nil {
		return nil, err
	}
	exposed, _, err := nat.ParsePortSpecs(words)
	for port := range exposed {
		ports = append(ports, string(port))
	}
	return ports, err
}
