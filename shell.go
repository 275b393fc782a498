package sable

import (
	"context"
	"path"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/interp"
)

// A Bash interpreter that has a name is a shell that lasts. The guest keeps its folder, variables and functions as each
// cell leaves them, and starts from those both the shell that replaces it and any script that names it.

func (code *Code) namesShell() bool { return code.Language == Bash && code.Interpreter != "" }

func (s *Sandbox) startShellCell(ctx context.Context, code *Code, name string, info *CallInfo) (*call, error) {
	if strings.ContainsRune(code.Source+code.Dir, 0) {
		return nil, errdefs.Invalidf("the command holds a NUL byte, which Bash cannot read; write it as an escape, as in printf '\\0'")
	}
	request := &protocol.Call{ID: s.lastCall.Add(1), Shell: &protocol.Shell{Name: name}}
	file := s.attachScript(request, languages[Bash].file, code.Source)
	defaults := map[string]string{}
	s.addFigureHook(defaults, code.Source)
	request.Cell = &protocol.Cell{Interpreter: name, Request: interp.ShellCell(file, code.Source, s.cellSettings(code.Options, code.CellEnv), defaults)}
	return s.startInterpreter(ctx, info, code, request, interp.Interpreter(string(Bash), s.library()), nil)
}

// shellCopy has a script start as a copy of the shell that it names.
func (s *Sandbox) shellCopy(code *Code, defaults map[string]string) *protocol.Shell {
	return &protocol.Shell{Name: s.interpreterName(Bash, code.Interpreter, code.User), Prelude: interp.ShellCopy(s.cellSettings(code.Options, nil), defaults)}
}

// attachScript sends source with the request, and returns its path in the sandbox.
func (s *Sandbox) attachScript(request *protocol.Call, name, source string) string {
	request.Script = &protocol.Script{Name: protocol.Text(name), Source: []byte(source)}
	return path.Join(s.info.BackendConfig.Runtime, strconv.FormatUint(request.ID, 10), name)
}

// shellLoss says what became of a shell that was replaced.
func shellLoss(restored bool) string {
	if restored {
		return "the shell was replaced by one with the folder, variables and functions from before the command that ended it"
	}
	return "the shell was replaced by a new one in the working directory, so its variables and functions are gone while files remain"
}
