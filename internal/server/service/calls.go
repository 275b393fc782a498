package service

import (
	"context"
	"errors"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/protocol/guestclient"
)

// MaxInterpreters bounds the named interpreters of a sandbox.
const MaxInterpreters = 16

// Run runs the request's Script in a fresh sandbox, which is gone by the time it returns, or soon after if it is of a pool.
func (s *Service) Run(ctx context.Context, c Caller, request *config.Request) (*sable.Result, error) {
	sb, endTurn, err := s.create(ctx, c, request, s.takeTurn)
	if err != nil {
		return nil, err
	}
	defer endTurn()
	result, err := sb.sandbox.RunScript(ctx, *request.Script)
	sb.end(endedBy(c, reasonDestroyed, "the sandbox was destroyed after its one run"))
	if !sb.pooled {
		<-sb.gone // a failure is logged, and is no reason to withhold what the code did
	}
	return result, err
}

// prepare checks a call against the sandbox's limits, waits for the tenant's turn and writes the call's files.
func (sb *Sandbox) prepare(ctx context.Context, options sable.Options, files []config.File) (endTurn func(), err error) {
	var asked, ceiling config.Limits
	asked.Timeout, asked.CPUTime = options.Timeout, options.CPUTime
	if sb.service.operator == nil {
		ceiling.Timeout, ceiling.CPUTime = sb.Limits.MaxTimeout, sb.Limits.CPUTime
	}
	if err := errors.Join(asked.Within(ceiling), checkEnv(options.Env), checkFiles(files)); err != nil {
		return nil, err
	}
	if endTurn, err = sb.service.takeTurn(ctx, sb.tenant); err != nil {
		return nil, err
	}
	if err := sb.writeFiles(sable.WithUser(ctx, options.User), files); err != nil {
		endTurn()
		return nil, err
	}
	return endTurn, nil
}

// RunScript writes the files, and runs code in a new process.
func (sb *Sandbox) RunScript(ctx context.Context, code sable.Code, files []config.File) (*sable.Result, error) {
	endTurn, err := sb.prepare(ctx, code.Options, files)
	if err != nil {
		return nil, err
	}
	defer endTurn()
	return sb.sandbox.RunScript(ctx, code)
}

// Exec writes the files, and runs a command to its end.
func (sb *Sandbox) Exec(ctx context.Context, command sable.Command, files []config.File) (*sable.Result, error) {
	endTurn, err := sb.prepare(ctx, command.Options, files)
	if err != nil {
		return nil, err
	}
	defer endTurn()
	return sb.sandbox.Exec(ctx, command)
}

// RunCell writes the files, and runs code in a stateful interpreter.
func (sb *Sandbox) RunCell(ctx context.Context, code sable.Code, files []config.File) (*sable.Result, error) {
	if err := checkEnv(code.CellEnv); err != nil {
		return nil, err
	}
	if err := sb.nameInterpreter(sb.interpreterKey(code.Interpreter, code.User)); err != nil {
		return nil, err
	}
	endTurn, err := sb.prepare(ctx, code.Options, files)
	if err != nil {
		return nil, err
	}
	defer endTurn()
	return sb.sandbox.RunCell(ctx, code)
}

// interpreterKey is empty for the interpreters that every sandbox has. Another user's count as named ones.
func (sb *Sandbox) interpreterKey(name, user string) string {
	if user == "" || user == sb.User() || sable.CheckUser(user, sb.WritableRoot()) != nil {
		return name
	}
	return name + "\x00" + user
}

func (sb *Sandbox) nameInterpreter(name string) error {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if name == "" || sb.interpreters[name] {
		return nil
	}
	if len(sb.interpreters) == MaxInterpreters {
		return errdefs.Classf(ErrConflict, "the sandbox has %d named interpreters, which is the most; use one of those names", MaxInterpreters)
	}
	sb.interpreters[name] = true
	return nil
}

// StopInterpreter waits for a named interpreter's cell, ends it, and frees its name.
func (sb *Sandbox) StopInterpreter(ctx context.Context, language sable.Language, name string) error {
	if err := sb.sandbox.StopInterpreter(ctx, language, name); err != nil {
		return err
	}
	sb.mu.Lock()
	defer sb.mu.Unlock()
	delete(sb.interpreters, sb.interpreterKey(name, guestclient.UserOf(ctx)))
	return nil
}
