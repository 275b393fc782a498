package dockerfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/build"
	"github.com/sable/sable/internal/protocol"
)

const platform = "linux/" + runtime.GOARCH

// planner turns the stages that a target needs into steps. It runs none, so that any refusal comes first.
type planner struct {
	*dockerfile
	parsed
	builder *build.Builder
	lex     *shell.Lex
	args    []string // those from before the first FROM, as NAME=VALUE
	folder  build.Files
	planned map[int]*stage
	images  map[string]*stage // those that are only copied from
	order   []*stage          // each after those that it needs
}

// stage is a stage of the Dockerfile, or an image that one copies from.
type stage struct {
	index int
	// It starts as a fork of parent if that is not nil, and else as built.
	parent *stage
	built  *build.Stage
	steps  []build.Step

	// env has the variables of ENV and ARG, as far as the steps are planned.
	env      []string
	onBuild  []string
	hasCmd   bool
	isSource bool
	// Files is set once a stage that is a source is built.
	build.Files
}

func (d *dockerfile) build(ctx context.Context, b *build.Builder) (*build.Stage, error) {
	p := &planner{dockerfile: d, builder: b, planned: map[int]*stage{}, images: map[string]*stage{}}
	target, err := p.plan(ctx)
	if err != nil {
		return nil, err
	}
	for _, s := range p.order {
		if err := s.build(ctx); err != nil {
			return nil, err
		}
	}
	return target.built, nil
}

func (s *stage) build(ctx context.Context) (err error) {
	if s.parent != nil {
		s.built, err = s.parent.built.Fork()
	}
	for _, step := range s.steps {
		if err == nil {
			err = s.built.Apply(ctx, step)
		}
	}
	if err == nil && s.isSource {
		s.Files, err = s.built.Files(ctx)
	}
	return err
}

func (p *planner) plan(ctx context.Context) (_ *stage, err error) {
	if p.parsed, err = p.parse(); err != nil {
		return nil, err
	}
	p.lex = shell.NewLex(p.escape)
	target := len(p.stages) - 1
	if p.Target != "" {
		if target = p.named(p.Target, len(p.stages)); target < 0 {
			return nil, errdefs.Invalidf("%s has no stage %.100q; name one as it stands after AS", p.name, p.Target)
		}
	}
	if p.folder, err = newIgnoring(p.builder.Folder(p.context), p.ignore); err != nil {
		return nil, err
	}
	if err := p.planGlobals(cmp.Or(p.stages[target].Name, "default")); err != nil {
		return nil, err
	}
	return p.stage(ctx, target)
}

func (p *planner) planGlobals(target string) error {
	predefined := map[string]string{"TARGETSTAGE": target}
	for suffix, value := range map[string]string{"PLATFORM": platform, "OS": "linux", "OSVERSION": "", "ARCH": runtime.GOARCH, "VARIANT": ""} {
		predefined["BUILD"+suffix], predefined["TARGET"+suffix] = value, value
	}
	for name, value := range predefined {
		p.args = append(p.args, name+"="+cmp.Or(p.Args[name], value))
	}
	for _, c := range p.globals {
		args, err := p.declare(p.args, &c)
		if err != nil {
			return blame(p.place(c.Location()), c.String(), err)
		}
		p.args = args
	}
	return nil
}

// declare adds arguments to env. A value is the caller's, or else the default, or else that from before the first FROM.
func (p *planner) declare(env []string, c *instructions.ArgCommand) (_ []string, err error) {
	for _, arg := range c.Args {
		value, ok := p.Args[arg.Key]
		if !ok && arg.Value != nil {
			if value, _, err = p.lex.ProcessWord(*arg.Value, shell.EnvsFromSlice(env)); err != nil {
				return nil, err
			}
		} else if !ok {
			if value, ok = shell.EnvsFromSlice(p.args).Get(arg.Key); !ok {
				continue
			}
		}
		env = build.WithVariable(env, arg.Key, value)
	}
	return env, nil
}

// named returns the index of the last stage before end that has the name, or -1.
func (p *planner) named(name string, end int) int {
	for i, s := range slices.Backward(p.stages[:end]) {
		if strings.EqualFold(s.Name, name) {
			return i
		}
	}
	return -1
}

// blame says which line is wrong, unless err does.
func blame(place, text string, err error) error {
	if _, ok := errors.AsType[*build.StepError](err); ok || err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	if !slices.ContainsFunc([]error{errdefs.ErrInvalid, errdefs.ErrUnsupported, errdefs.ErrUnavailable}, func(class error) bool { return errors.Is(err, class) }) {
		err = errdefs.Invalidf("%w", termsafe.Error(err, 300))
	}
	return &build.StepError{Place: place, Text: text, Err: err}
}

func (p *planner) stage(ctx context.Context, index int) (*stage, error) {
	if s := p.planned[index]; s != nil {
		return s, nil
	}
	written := p.stages[index]
	s, from := &stage{index: index}, p.place(written.Location)
	triggers, err := p.planBase(ctx, s, &written)
	if err != nil {
		return nil, blame(from, written.SourceCode, err)
	}
	for _, trigger := range triggers {
		c, err := parseTrigger(trigger)
		if err == nil {
			err = p.instruction(ctx, s, c, build.Step{Place: from, Text: "ONBUILD " + fmt.Sprint(c)})
		}
		if err != nil {
			return nil, blame(from, "ONBUILD "+trigger, err)
		}
	}
	for _, c := range written.Commands {
		step := build.Step{Place: p.place(c.Location()), Text: fmt.Sprint(c)}
		if err := p.instruction(ctx, s, c, step); err != nil {
			return nil, blame(step.Place, step.Text, err)
		}
	}
	p.planned[index], p.order = s, append(p.order, s)
	return s, nil
}

// planBase plans a FROM, and returns the base's ONBUILD instructions.
func (p *planner) planBase(ctx context.Context, s *stage, written *instructions.Stage) (triggers []string, err error) {
	wanted, _, err := p.lex.ProcessWord(written.Platform, shell.EnvsFromSlice(p.args))
	if err != nil {
		return nil, err
	} else if wanted != "" && !isOurs(wanted) {
		return nil, errdefs.Invalidf("--platform=%.60q is not supported, since Sable builds only for this machine's %s; leave it out", wanted, platform)
	}
	name, _, err := p.lex.ProcessWord(written.BaseName, shell.EnvsFromSlice(p.args))
	if err != nil {
		return nil, err
	} else if name == "" {
		return nil, errdefs.Invalidf("the image's name is empty; give its argument a value, in an ARG before the first FROM")
	}
	if i := p.named(name, s.index); i >= 0 {
		if s.parent, err = p.stage(ctx, i); err != nil {
			return nil, err
		}
		s.env, triggers = s.parent.env, s.parent.onBuild
	} else {
		if s.built, err = p.builder.From(ctx, name); err != nil {
			return nil, err
		}
		config := &s.built.Config
		if _, ok := shell.EnvsFromSlice(config.Env).Get("PATH"); !ok {
			config.Env = build.WithVariable(config.Env, "PATH", protocol.UsualPath)
		}
		s.env, triggers = config.Env, config.OnBuild
	}
	s.steps = append(s.steps, build.Step{
		Place: p.place(written.Location), Text: written.SourceCode, Configure: func(c *build.Config) { c.OnBuild = nil },
	})
	return triggers, nil
}

func isOurs(wanted string) bool {
	arch, _, _ := strings.Cut(strings.TrimPrefix(strings.ToLower(wanted), "linux/"), "/")
	return arch == "linux" || cmp.Or(map[string]string{"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64"}[arch], arch) == runtime.GOARCH
}

func parseTrigger(trigger string) (instructions.Command, error) {
	result, err := parser.Parse(strings.NewReader(trigger))
	if err != nil {
		return nil, err
	} else if len(result.AST.Children) != 1 {
		return nil, errdefs.Invalidf("it is not one instruction; rebuild the base image")
	}
	return instructions.ParseCommand(result.AST.Children[0])
}

// source returns the files that a --from names in a stage: those of an earlier stage, of an image, or with "" of the context.
func (p *planner) source(ctx context.Context, in *stage, from string) (_ build.Files, err error) {
	if from == "" {
		return p.folder, nil
	}
	if strings.Contains(from, "$") {
		return nil, errdefs.Invalidf("--from takes no variable; give the image a stage of its own, as in FROM $NAME AS source")
	}
	index, notNumber := strconv.Atoi(from)
	if notNumber != nil {
		if index = p.named(from, in.index); index < 0 {
			index = p.named(from, len(p.stages))
		}
	}
	s := p.images[from]
	switch {
	case index >= in.index || index < 0 && notNumber == nil:
		return nil, errdefs.Invalidf("%.100q is no earlier stage; name one, or move that stage before this", from)
	case index >= 0:
		s, err = p.stage(ctx, index)
	case s == nil:
		s = &stage{}
		s.built, err = p.builder.From(ctx, from)
		p.images[from], p.order = s, append(p.order, s)
	}
	if err != nil {
		return nil, err
	}
	s.isSource = true
	return s, nil
}
