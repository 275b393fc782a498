package sable

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/headtail"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/guestclient"
	"github.com/sable/sable/internal/protocol/interp"
)

// Language is a language that a sandbox can run.
type Language string

// The languages.
const (
	Python     Language = "python"
	JavaScript Language = "javascript"
	TypeScript Language = "typescript"
	Bash       Language = "bash"
)

var languages = map[Language]struct{ program, file string }{
	Python:     {"python3", "main.py"},
	JavaScript: {"node", "main.js"},
	TypeScript: {"node", "main.ts"},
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
	// Rich makes a script report as a cell does: Result.Results has all that it
	// displays and, in Python, its last expression and the figures left open.
	// Without it, Results has only the pictures and rich values that it shows.
	Rich bool
	// Interpreter names the one of a language's stateful interpreters that gets a cell. Bash is stateful only
	// with a name, and a Bash script that has one starts with that shell's folder, variables and functions.
	Interpreter string
	// MaxWait, if not zero, is how long a cell waits for the one before it. After that it is not run, and gets [ErrBusy].
	MaxWait time.Duration
	// CellEnv is laid over Env for one cell. An interpreter never keeps it, even if this cell starts it.
	CellEnv map[string]string
	Options
}

// Run runs code as a script in a fresh sandbox, and destroys the sandbox.
func Run(ctx context.Context, backend Backend, spec Spec, code Code) (*Result, error) {
	if err := code.check(); err != nil {
		return nil, err
	}
	if err := spec.AddScriptDeps(code); err != nil {
		return nil, err
	}
	sandbox, err := Open(ctx, backend, spec)
	if err != nil {
		return nil, err
	}
	result, err := sandbox.RunScript(ctx, code)
	return result, errors.Join(err, sandbox.Close())
}

func (code *Code) check() error {
	code.Language = cmp.Or(code.Language, Language(interp.LanguageOf(code.File)))
	if _, ok := languages[code.Language]; !ok {
		return errdefs.Invalidf("%q is not a language that Sable runs; use python, javascript, typescript or bash", code.Language)
	}
	if code.Source != "" && code.File != "" {
		return errdefs.Invalidf("the code has both a Source and a File; give one")
	}
	if len(code.Source) > protocol.MaxCodeSize {
		return errCodeSize
	}
	return checkEnv(code.CellEnv)
}

var errCodeSize = errdefs.Invalidf("the code is larger than %s; put its data in a file, and read that from the workspace", bytesize.Format(protocol.MaxCodeSize))

// RunScript runs code in a new process, as its interpreter would run a file.
// If ctx ends first, the code is killed, and its result comes with ctx's error.
func (s *Sandbox) RunScript(ctx context.Context, code Code) (*Result, error) {
	c, err := s.script(ctx, code, &CallInfo{Kind: "script", Timeout: s.spec.Limits.Timeout})
	if err != nil {
		return nil, err
	}
	return c.wait(ctx)
}

// StartScript is [Sandbox.Start] for a script.
func (s *Sandbox) StartScript(ctx context.Context, code Code) (*Process, error) {
	return s.background(ctx, &code.Options, false, func() (*call, error) { return s.script(ctx, code, &CallInfo{Kind: "background"}) })
}

func (s *Sandbox) script(ctx context.Context, code Code, info *CallInfo) (*call, error) {
	if err := code.check(); err != nil {
		return nil, err
	}
	if len(code.CellEnv) > 0 {
		env := map[string]string{}
		maps.Copy(env, code.Env)
		maps.Copy(env, code.CellEnv)
		code.Env = env
	}
	request := &protocol.Call{ID: s.lastCall.Add(1), Stdin: info.Kind == "background"}
	name, script := languages[code.Language].file, ""
	if code.File != "" {
		var err error
		if code.Source, script, err = s.load(ctx, code.File); err != nil {
			return nil, err
		}
		name = filepath.Base(code.File)
	}
	inPlace := script != ""
	if err := code.decode(inPlace); err != nil {
		return nil, err
	}
	if !inPlace {
		script = s.attachScript(request, name, code.Source)
	}
	env := map[string]string{}
	if code.Language == Bash {
		s.addFigureHook(env, code.Source)
	} else if code.Rich {
		env["SABLE_RESULTS"] = "1"
	}
	if code.namesShell() {
		request.Shell = s.shellCopy(&code, env)
	}
	return s.startInterpreter(ctx, info, &code, request, interp.Script(string(code.Language), s.library(), script, inPlace, code.Args), env)
}

// load reads a script. inPlace is its path in the sandbox, if it has one.
func (s *Sandbox) load(ctx context.Context, file string) (source, inPlace string, err error) {
	content := &headtail.Capped{Limit: protocol.MaxCodeSize}
	inPlace = s.mounted(file)
	if inPlace != "" {
		err = s.withFolders(ctx, false, func() error { return s.download(ctx, inPlace, content) })
		inPlace = s.scriptPath(inPlace)
	} else {
		var f *os.File
		if f, err = os.Open(file); err == nil {
			_, err = io.Copy(content, f)
			f.Close()
		}
	}
	var pathErr *fs.PathError
	switch {
	case errors.Is(err, headtail.ErrTooLarge):
		err = errCodeSize
	case errors.As(err, &pathErr):
		err = errdefs.Invalidf("cannot read %q: %w; name a script that exists, or pass code with {Code.Source}", file, pathErr.Err)
	case errors.Is(err, ErrInvalid):
		err = errdefs.Invalidf("%w; name a script that the sandbox can read, or pass code with {Code.Source}", err)
	}
	return string(content.Bytes()), inPlace, err
}

// Run is [Sandbox.RunCell], whose name tells it apart from the function [Run].
func (s *Sandbox) Run(ctx context.Context, code Code) (*Result, error) { return s.RunCell(ctx, code) }

// RunCell runs code as a cell in a stateful interpreter: variables persist, and the
// last expression is the main result. A timeout, or the end of ctx, interrupts
// the cell and keeps the state where it can; after a cancel, the result comes
// with ctx's error. An interpreter takes its cells one at a time. It keeps the
// Env and Dir of the cell that started it; a later cell's last until that cell ends.
//
// Bash code with no Interpreter runs as a script. With one it runs in a shell that lasts. If that
// ends, as by exit or a timeout, the result has StateLost, and the next shell has the state from before.
func (s *Sandbox) RunCell(ctx context.Context, code Code) (*Result, error) {
	if err := code.check(); err != nil {
		return nil, err
	}
	if code.Language == Bash && !code.namesShell() {
		return s.RunScript(ctx, code)
	}
	if code.File != "" || code.Args != nil || code.Stdin != nil {
		return nil, errdefs.Invalidf("a cell has no File, Args or Stdin; use RunScript for those")
	}
	name := s.interpreterName(code.Language, code.Interpreter, code.User)
	release, err := s.takeTurn(ctx, name, code.MaxWait)
	if err != nil {
		return nil, err
	}
	defer release()
	start := s.startCell
	if code.namesShell() {
		start = s.startShellCell
	}
	c, err := start(ctx, &code, name, &CallInfo{Kind: "cell", EnvNames: names(code.CellEnv), Timeout: s.spec.Limits.Timeout})
	if err != nil {
		return nil, err
	}
	return c.wait(ctx)
}

func (s *Sandbox) startCell(ctx context.Context, code *Code, name string, info *CallInfo) (*call, error) {
	request := &protocol.Call{ID: s.lastCall.Add(1), Cell: &protocol.Cell{Interpreter: name, Request: interp.CellWith(code.Source, s.cellSettings(code.Options, code.CellEnv))}}
	return s.startInterpreter(ctx, info, code, request, interp.Interpreter(string(code.Language), s.library()), nil)
}

func (s *Sandbox) cellSettings(options Options, cellEnv map[string]string) *interp.Settings {
	settings := &interp.Settings{Env: map[string]string{}, Passing: cellEnv}
	if options.Dir != "" {
		settings.Dir = s.workDir(options.Dir)
	}
	if len(options.Env) == 0 {
		return settings
	}
	// Package layers add to some variables, as they would for a new process.
	for _, variable := range s.packageLayers.environ(s.env, options.Env) {
		name, value, _ := strings.Cut(string(variable), "=")
		if _, given := options.Env[name]; given {
			settings.Env[name] = value
		}
	}
	return settings
}

// StopInterpreter waits for an interpreter's running cell, and then kills the interpreter and
// all that it started. name is as in Code.Interpreter. The next cell starts a new one.
func (s *Sandbox) StopInterpreter(ctx context.Context, language Language, name string) error {
	code := Code{Language: language}
	if err := code.check(); err != nil {
		return err
	}
	key := s.interpreterName(code.Language, name, guestclient.UserOf(ctx))
	release, err := s.takeTurn(ctx, key, 0)
	if err != nil {
		return err
	}
	defer release()
	defer s.turns.Delete(key)
	return s.guest.Ask(context.WithoutCancel(ctx), &protocol.Request{Op: protocol.OpRetire, Interpreter: key}, nil)
}

func (s *Sandbox) interpreterName(language Language, name, user string) string {
	user, _ = s.otherUser(user) // the call refuses one that is wrong
	return user + " " + string(language) + "/" + name
}

// takeTurn waits until the interpreter has no cell. In a paused sandbox, that might be never.
func (s *Sandbox) takeTurn(ctx context.Context, name string, maxWait time.Duration) (release func(), err error) {
	if s.Paused() {
		return nil, ErrPaused
	}
	var busy <-chan time.Time
	if maxWait > 0 {
		busy = time.After(maxWait)
	}
	for {
		stored, _ := s.turns.LoadOrStore(name, make(chan struct{}, 1))
		turn := stored.(chan struct{})
		select {
		case turn <- struct{}{}:
		case <-busy:
			return nil, ErrBusy
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if now, _ := s.turns.Load(name); now == stored {
			return func() { <-turn }, nil
		}
		<-turn // the interpreter was stopped meanwhile
	}
}

func (s *Sandbox) library() string { return s.info.BackendConfig.Runtime + "/lib" }

func (s *Sandbox) interpreter(language Language, args []string) []protocol.Text {
	program := languages[language].program
	if language == Python && s.plan.Python != nil {
		program = s.plan.Python.Path
	} else if language == Python {
		program = cmp.Or(s.packageLayers.python(), program)
	}
	return protocol.Texts(append([]string{program}, args...))
}

// startInterpreter starts the language's interpreter with args.
func (s *Sandbox) startInterpreter(ctx context.Context, info *CallInfo, code *Code, request *protocol.Call, args []string, env map[string]string) (*call, error) {
	// With less, Node hangs or crashes before it reads the code.
	if l := s.spec.Limits; languages[code.Language].program == "node" && (l.Pids < 12 || l.OpenFiles < 32) {
		return nil, errdefs.Invalidf("the limits are too small to start Node; give {Limits.Pids} 12 and {Limits.OpenFiles}=32, or more")
	}
	request.Argv, request.Driver = s.interpreter(code.Language, args), true
	request.Library = string(code.Language)
	if code.Language == Python {
		env = s.withHashSeed(env, code.Env)
	}
	info.Language, info.Source, info.File = code.Language, code.Source, code.File
	info.Interpreter, info.Argv = code.Interpreter, code.Args
	return s.begin(ctx, request, info, code.Options, env)
}
