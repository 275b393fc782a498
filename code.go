package sable

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"strconv"

	"github.com/sable/sable/internal/capture"
	"github.com/sable/sable/internal/driver"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// Language is a language that a sandbox can run.
type Language string

// The languages.
const (
	Python     Language = "python"
	JavaScript Language = "javascript"
	Bash       Language = "bash"
)

var languages = map[Language]struct{ program, file string }{
	Python:     {"python3", "main.py"},
	JavaScript: {"node", "main.js"},
	Bash:       {"bash", "main.sh"},
}

// Code is source to run, as a script or as a cell.
type Code struct {
	// Source may have up to 8 MiB.
	Source string
	// File is a script on the host, to run instead of Source. If it lies in a
	// mounted folder it runs there, and can import the files beside it.
	File string
	// Language defaults to that of File's extension, and else to Python.
	Language Language
	// Args are a script's arguments. A cell has no File, Args or Stdin.
	Args []string
	// Rich makes a Python script fill Result.Results with its figures and what
	// it displays, as a cell always does.
	Rich bool
	// Interpreter names the one of a language's stateful interpreters that gets a cell.
	Interpreter string
	Options
}

// Run runs code as a script in a fresh sandbox, and destroys the sandbox.
func Run(ctx context.Context, backend Backend, spec Spec, code Code) (*Result, error) {
	if err := code.check(); err != nil {
		return nil, err
	}
	if err := spec.addScriptDeps(code); err != nil {
		return nil, err
	}
	box, err := Open(ctx, backend, spec)
	if err != nil {
		return nil, err
	}
	result, err := box.RunScript(ctx, code)
	return result, errors.Join(err, box.Close())
}

func (code *Code) check() error {
	code.Language = cmp.Or(code.Language, Language(driver.LanguageOf(code.File)))
	if _, ok := languages[code.Language]; !ok {
		return fault.Invalidf("%q is not a language that Sable runs; use python, javascript or bash", code.Language)
	}
	if code.Source != "" && code.File != "" {
		return fault.Invalidf("the code has both a Source and a File; give one")
	}
	if len(code.Source) > wall.MaxCodeSize {
		return errCodeSize
	}
	return nil
}

var errCodeSize = fault.Invalidf("the code is larger than %s; put its data in a file, and read that from the workspace", size(wall.MaxCodeSize))

// RunScript runs code in a new process, as its interpreter would run a file.
// If ctx ends first, the code is killed, and its result comes with ctx's error.
func (s *Sandbox) RunScript(ctx context.Context, code Code) (*Result, error) {
	if err := code.check(); err != nil {
		return nil, err
	}
	request := &wire.Call{ID: s.lastCall.Add(1)}
	name, script := languages[code.Language].file, ""
	if code.File != "" {
		var err error
		if code.Source, script, err = s.load(ctx, code.File); err != nil {
			return nil, err
		}
		name = filepath.Base(code.File)
	}
	inPlace := script != ""
	if !inPlace {
		script = path.Join(s.info.Duties.Runtime, strconv.FormatUint(request.ID, 10), name)
		request.Script = &wire.Script{Name: wire.Text(name), Source: []byte(code.Source)}
	}
	var env map[string]string
	if code.Rich && code.Language == Python {
		env = map[string]string{"SABLE_RESULTS": "1"}
	}
	return s.drive(ctx, &CallInfo{Kind: "script"}, &code, request, driver.Script(string(code.Language), s.library(), script, inPlace, code.Args), env)
}

// load reads a script. inPlace is its path in the sandbox, if it has one.
func (s *Sandbox) load(ctx context.Context, file string) (source, inPlace string, err error) {
	content := &capture.Capped{Limit: wall.MaxCodeSize}
	if inPlace = s.mounted(file); inPlace != "" {
		err = s.withCopies(ctx, false, func() error { return s.download(ctx, inPlace, content) })
		inPlace = s.toGuest(inPlace)
	} else {
		var f *os.File
		if f, err = os.Open(file); err == nil {
			_, err = io.Copy(content, f)
			f.Close()
		}
	}
	switch inner := (*fs.PathError)(nil); {
	case errors.Is(err, capture.ErrTooLarge):
		err = errCodeSize
	case errors.As(err, &inner):
		err = fault.Invalidf("cannot read %q: %w; name a script that exists, or pass code with -c", file, inner.Err)
	case errors.Is(err, ErrInvalid):
		err = fault.Invalidf("%w; name a script that the sandbox can read, or pass code with -c", err)
	}
	return string(content.Bytes()), inPlace, err
}

// Run runs code as a cell in a stateful interpreter: variables persist, and the
// last expression is the main result. A timeout, or the end of ctx, interrupts
// the cell and keeps the state where it can; after a cancel, the result comes
// with ctx's error. An interpreter takes its cells one at a time, and has the
// Env and Dir of the cell that started it.
//
// Bash has no state, so its code runs as a script.
func (s *Sandbox) Run(ctx context.Context, code Code) (*Result, error) {
	return s.cell(ctx, code, nil)
}

// cell is Run, with variables that last only as long as the cell.
func (s *Sandbox) cell(ctx context.Context, code Code, passing map[string]string) (*Result, error) {
	if err := cmp.Or(code.check(), checkEnv(passing)); err != nil {
		return nil, err
	}
	args := driver.Interpreter(string(code.Language), s.library())
	if args == nil {
		if len(passing) > 0 {
			env := map[string]string{}
			maps.Copy(env, code.Env)
			maps.Copy(env, passing)
			code.Env = env
		}
		return s.RunScript(ctx, code)
	}
	if code.File != "" || code.Args != nil || code.Stdin != nil {
		return nil, fault.Invalidf("a cell has no File, Args or Stdin; use RunScript for those")
	}
	name := interpreterName(code.Language, code.Interpreter)
	release, err := s.takeTurn(ctx, name)
	if err != nil {
		return nil, err
	}
	defer release()
	request := &wire.Call{ID: s.lastCall.Add(1), Cell: &wire.Cell{Interpreter: name, Request: driver.CellWith(code.Source, passing)}}
	return s.drive(ctx, &CallInfo{Kind: "cell", EnvNames: names(passing)}, &code, request, args, nil)
}

func interpreterName(language Language, name string) string { return string(language) + "/" + name }

// takeTurn waits until the interpreter has no cell.
func (s *Sandbox) takeTurn(ctx context.Context, name string) (release func(), err error) {
	for {
		stored, _ := s.turns.LoadOrStore(name, make(chan struct{}, 1))
		turn := stored.(chan struct{})
		select {
		case turn <- struct{}{}:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if now, _ := s.turns.Load(name); now == stored {
			return func() { <-turn }, nil
		}
		<-turn // the interpreter was retired meanwhile
	}
}

func (s *Sandbox) library() string { return s.info.Duties.Runtime + "/lib" }

func (s *Sandbox) interpreter(language Language, args []string) []wire.Text {
	program := languages[language].program
	if language == Python && s.plan.Python != nil {
		program = s.plan.Python.Path
	} else if language == Python {
		program = cmp.Or(s.layers.python(), program)
	}
	return wire.Texts(append([]string{program}, args...))
}

// drive runs the language's interpreter with args.
func (s *Sandbox) drive(ctx context.Context, info *CallInfo, code *Code, request *wire.Call, args []string, env map[string]string) (*Result, error) {
	// With less, Node hangs or crashes before it reads the code.
	if l := s.spec.Limits; code.Language == JavaScript && (l.Pids < 12 || l.OpenFiles < 32) {
		return nil, fault.Invalidf("the limits are too small to start Node; give --pids-limit 12 and --ulimit nofile=32, or more")
	}
	request.Argv, request.Driver = s.interpreter(code.Language, args), true
	request.Library = string(code.Language)
	info.Language, info.Source, info.File = code.Language, code.Source, code.File
	info.Interpreter, info.Argv, info.Timeout = code.Interpreter, code.Args, s.spec.Limits.Timeout
	c, err := s.begin(ctx, request, info, code.Options, env)
	if err != nil {
		return nil, err
	}
	return c.wait(ctx)
}
