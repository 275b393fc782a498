package service

import (
	"cmp"
	"context"
	"io"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/fault"
)

// MaxInterpreters bounds the named interpreters of a sandbox.
const MaxInterpreters = 16

// Output takes a call's output as it comes. Either may be nil.
type Output struct{ Stdout, Stderr io.Writer }

// Run runs a script in a fresh sandbox, which is gone by the time it returns, or soon after if it is of a pool.
func (s *Service) Run(ctx context.Context, c Caller, request *api.Run, out Output) (*sable.Result, error) {
	code, err := codeOf(&request.Source, out)
	if err != nil {
		return nil, err
	}
	request.Script = &request.Source
	b, paced, err := s.create(ctx, c, &request.Setup, true)
	if err != nil {
		return nil, err
	}
	defer paced()
	result, err := b.settle(b.sandbox.RunScript(ctx, code))
	if b.doom(); !b.pooled {
		<-b.gone // a failure is logged, and is no reason to withhold what the code did
	}
	return result, err
}

// prepare bounds a call's limits, waits for the tenant's turn and writes the call's files.
func (b *Box) prepare(ctx context.Context, options *sable.Options, limits api.CallLimits, env map[string]string, files []api.File) (paced func(), err error) {
	asked, err := config.Limits{}.With(api.Limits{CallLimits: limits})
	if err != nil {
		return nil, err
	}
	ceiling := config.Limits{Limits: sable.Limits{Timeout: b.limits.MaxTimeout}}
	if b.service.operator == nil {
		ceiling.CPUTime = b.limits.CPUTime
	}
	if err := cmp.Or(asked.Within(ceiling), checkEnv(env), checkFiles(files)); err != nil {
		return nil, err
	}
	options.Timeout, options.CPUTime, options.Env = asked.Timeout, asked.CPUTime, env
	if paced, err = b.service.pace(ctx, b.tenant); err != nil {
		return nil, err
	}
	if err := b.writeFiles(ctx, files); err != nil {
		paced()
		return nil, err
	}
	return paced, nil
}

// Run runs a cell, or a script.
func (b *Box) Run(ctx context.Context, request *api.Cell, out Output) (*sable.Result, error) {
	return b.RunWith(ctx, request, nil, out)
}

// RunWith is Run, with variables that last only as long as a cell.
func (b *Box) RunWith(ctx context.Context, request *api.Cell, passing map[string]string, out Output) (*sable.Result, error) {
	code, err := codeOf(&request.Source, out)
	if err := cmp.Or(err, checkEnv(passing)); err != nil {
		return nil, err
	}
	run := b.sandbox.RunScript
	if !request.Script && code.Stdin == nil && len(code.Args) == 0 {
		run = func(ctx context.Context, code sable.Code) (*sable.Result, error) {
			return b.inner().Cell(ctx, code, passing)
		}
		code.Args, code.Interpreter = nil, request.Interpreter
		if err := b.nameInterpreter(code.Interpreter); err != nil {
			return nil, err
		}
	}
	paced, err := b.prepare(ctx, &code.Options, request.Limits, request.Env, request.Files)
	if err != nil {
		return nil, err
	}
	defer paced()
	return b.settle(run(ctx, code))
}

func (b *Box) nameInterpreter(name string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if name == "" || b.interpreters[name] {
		return nil
	}
	if len(b.interpreters) == MaxInterpreters {
		return api.Conflict.Errorf("the sandbox has %d named interpreters, which is the most; use one of those names", MaxInterpreters)
	}
	b.interpreters[name] = true
	return nil
}

// Retire waits for a named interpreter's cell, ends it, and frees its name.
func (b *Box) Retire(ctx context.Context, language sable.Language, name string) error {
	if err := b.inner().Retire(ctx, language, name); err != nil {
		return b.explain(err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.interpreters, name)
	return nil
}

func (b *Box) prepareCommand(ctx context.Context, request *api.Exec, out Output) (options sable.Options, paced func(), err error) {
	if (request.Command == "") == (len(request.Argv) == 0) {
		return options, nil, fault.Invalidf(`give one of "command", a shell line, and "argv", a program with its arguments`)
	}
	if options, err = optionsOf(request.Input, request.Workdir, request.Collect, out); err == nil {
		paced, err = b.prepare(ctx, &options, request.Limits, request.Env, request.Files)
	}
	return options, paced, err
}

// Exec runs a command to its end.
func (b *Box) Exec(ctx context.Context, request *api.Exec, out Output) (*sable.Result, error) {
	options, paced, err := b.prepareCommand(ctx, request, out)
	if err != nil {
		return nil, err
	}
	defer paced()
	if request.Command != "" {
		return b.settle(b.sandbox.RunScript(ctx, sable.Code{Language: sable.Bash, Source: request.Command, Options: options}))
	}
	return b.settle(b.sandbox.Exec(ctx, sable.Command{Argv: request.Argv, Options: options}))
}
