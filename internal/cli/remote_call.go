package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/api/client"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/base/textfile"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/interp"
)

// callFlags are those that mean something for one call in a sandbox that exists already.
var callFlags = []string{"sandbox", "code", "lang", "interpreter", "json", "collect", "workdir", "user", "env", "timeout", "cpu-time", "interactive", "tty"}

// remoteCall is a call in the sandbox that --sandbox names.
type remoteCall struct {
	sandbox *client.Sandbox
	output  *client.Output // nil with --json
	finish  func()         // is called when the sandbox's output has ended
}

// remote is run for --sandbox.
func (o *oneShot) remote(cmd *cobra.Command, do func(context.Context, remoteCall) (*sable.Result, error)) error {
	err := o.check()
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if !slices.Contains(callFlags, flag.Name) {
			err = fmt.Errorf("--%s describes a new sandbox, and --sandbox names one that exists; leave out one of them", flag.Name)
		}
	})
	if err != nil {
		return err
	}
	server, err := client.FromEnv()
	if err != nil {
		return err
	}
	stderr := &lineEnd{w: os.Stderr}
	out, errOut, finish := o.streams(stderr)
	call := remoteCall{sandbox: server.Sandbox(o.sandbox), finish: finish}
	if !o.json {
		call.output = &client.Output{Stdout: out, Stderr: errOut}
	}
	ctx := interruptible(cmd.Context())
	result, err := do(ctx, call)
	if err == nil && !o.json {
		showEarlier(result, stderr)
	}
	return o.conclude(ctx, result, about(o.sandbox, err), nil, stderr)
}

// runRemote runs a cell, or a script if it has arguments.
func (o *oneShot) runRemote(cmd *cobra.Command, code sable.Code, stdin io.Reader) error {
	return o.remote(cmd, func(ctx context.Context, call remoteCall) (*sable.Result, error) {
		source, err := sourceText(code)
		if err != nil {
			return nil, err
		}
		piped := watchInput(stdin)
		code.Language = cmp.Or(code.Language, sable.Language(interp.LanguageOf(code.File)))
		result, err := call.sandbox.Run(ctx, api.Cell{
			Source: api.Source{
				Code: source, Language: code.Language,
				Args: code.Args, Workdir: o.dir, Collect: o.collect,
			},
			Interpreter: code.Interpreter, User: o.options.Spec.User, Env: o.options.Spec.Env, Limits: o.options.Limits.Body().CallLimits,
		}, call.output)
		call.finish()
		if err == nil && call.output != nil {
			err = showCell(result, code.Language, call.output)
		}
		if len(piped) > 0 {
			say("`run --sandbox` passes no stdin to the code; use `sable exec --sandbox`, or copy the data in with `sable cp`")
		}
		return result, err
	})
}

func sourceText(code sable.Code) (string, error) {
	if code.File != "" {
		var source []byte
		f, err := os.Open(code.File)
		if err == nil {
			defer f.Close()
			source, err = io.ReadAll(io.LimitReader(f, protocol.MaxCodeSize+1))
		}
		if err != nil {
			return "", fmt.Errorf("%w; name a script that exists, or pass code with -c", err)
		}
		code.Source = string(source)
	}
	code.Source = textfile.Decode(code.Source)
	if !utf8.ValidString(code.Source) {
		return "", errors.New("the code is not UTF-8, which a cell must be; copy it in with `sable cp`, and run it with `sable exec --sandbox`")
	}
	return code.Source, nil
}

// watchInput returns a channel that gets a value once something is piped in.
func watchInput(stdin io.Reader) <-chan struct{} {
	piped := make(chan struct{}, 1)
	if stdin != nil && !term.IsTerminal(int(os.Stdin.Fd())) {
		go func() {
			if n, _ := stdin.Read(make([]byte, 1)); n > 0 {
				piped <- struct{}{}
			}
		}()
	}
	return piped
}

// showCell prints what a cell only reports: the values that it showed, its exception, and a loss of state.
func showCell(result *sable.Result, language sable.Language, output *client.Output) error {
	for _, shown := range result.Results {
		var text string
		if json.Unmarshal(shown.Data["text/plain"], &text) == nil {
			if _, err := fmt.Fprintln(output.Stdout, termsafe.Text(text)); err != nil {
				return err
			}
		}
	}
	if result.Error != nil && !strings.Contains(result.Stderr, result.Error.Traceback) {
		fmt.Fprintln(output.Stderr, termsafe.Text(strings.TrimRight(result.Error.Traceback, "\n")))
	}
	switch {
	case !result.StateLost || result.SandboxLost || len(result.LimitsHit) > 0:
	case language == sable.Bash:
		say("the shell was replaced, so this cell's cd and variables are gone")
	default:
		say("the interpreter ended, so its variables are gone")
	}
	return nil
}

// execRemote runs a command, and passes stdin on as it comes.
func (o *oneShot) execRemote(cmd *cobra.Command, argv []string) error {
	return o.remote(cmd, func(ctx context.Context, call remoteCall) (*sable.Result, error) {
		if slices.ContainsFunc(argv, func(arg string) bool { return !utf8.ValidString(arg) }) {
			return nil, errors.New("an argument is not UTF-8, which a server needs; pass such bytes on stdin or in a file")
		}
		start := api.Start{Exec: api.Exec{Argv: argv, User: o.options.Spec.User, Workdir: o.dir, Collect: o.collect, Env: o.options.Spec.Env, Limits: o.options.Limits.Body().CallLimits}}
		defer call.finish()
		if !o.tty {
			return call.sandbox.Attach(ctx, start, client.Input{Stdin: os.Stdin}, call.output)
		}
		restore, err := takeTerminal()
		if err != nil {
			return nil, err
		}
		defer restore()
		size := func() api.TerminalSize { return api.TerminalSize(terminalSize()) }
		start.Terminal = new(size())
		return call.sandbox.Attach(ctx, start, client.Input{Stdin: os.Stdin, Resized: notifyResize(), Size: size}, call.output)
	})
}
