package main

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
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/client"
	"github.com/sable/sable/internal/driver"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/wall"
)

// callFlags are those that mean something for one call in a sandbox that exists already.
var callFlags = []string{"sandbox", "code", "lang", "json", "collect", "workdir", "env", "timeout", "cpu-time", "interactive", "tty"}

// remoteCall is a call in the sandbox that --sandbox names.
type remoteCall struct {
	box    *client.Sandbox
	env    map[string]string
	limits api.CallLimits
	output *client.Output // nil with --json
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
	limits, stderr := o.spec.Limits, &lineEnd{w: os.Stderr}
	call := remoteCall{box: server.Sandbox(o.sandbox), limits: api.CallLimits{Timeout: timeText(limits.Timeout), CPUTime: timeText(limits.CPUTime)}}
	if call.env, err = parseEnv(o.env); err != nil {
		return err
	}
	if !o.json {
		call.output = &client.Output{Stdout: os.Stdout, Stderr: stderr}
	}
	ctx := interruptible(cmd.Context())
	result, err := do(ctx, call)
	if err == nil && !o.json && result.SandboxLost && len(result.LimitsHit) == 0 { // conclude tells of limits
		stderr.finish()
		say(result.Hint)
	}
	return o.conclude(ctx, result, about(o.sandbox, err), nil, stderr)
}

func timeText(d time.Duration) api.Quantity {
	if d == 0 {
		return ""
	}
	return api.Quantity(d.String())
}

// runRemote runs a cell, or a script if it has arguments.
func (o *oneShot) runRemote(cmd *cobra.Command, code sable.Code, stdin io.Reader) error {
	return o.remote(cmd, func(ctx context.Context, call remoteCall) (*sable.Result, error) {
		source, err := sourceText(code)
		if err != nil {
			return nil, err
		}
		piped := watchInput(stdin)
		result, err := call.box.Run(ctx, api.Cell{
			Source: api.Source{
				Code: source, Language: cmp.Or(code.Language, sable.Language(driver.LanguageOf(code.File))),
				Args: code.Args, Workdir: o.dir, Collect: o.collect,
			},
			Env: call.env, Limits: call.limits,
		}, call.output)
		if err == nil && call.output != nil {
			err = showCell(result, call.output)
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
			source, err = io.ReadAll(io.LimitReader(f, wall.MaxCodeSize+1))
		}
		if err != nil {
			return "", fmt.Errorf("%w; name a script that exists, or pass code with -c", err)
		}
		code.Source = string(source)
	}
	if !utf8.ValidString(code.Source) {
		return "", errors.New("the code is not UTF-8, which a cell must be; copy it in with `sable cp`, and run it with `sable exec --sandbox`")
	}
	return strings.TrimPrefix(code.Source, "\ufeff"), nil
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
func showCell(result *sable.Result, output *client.Output) error {
	for _, shown := range result.Results {
		var text string
		if json.Unmarshal(shown.Data["text/plain"], &text) == nil {
			if _, err := fmt.Fprintln(output.Stdout, inert.Text(text)); err != nil {
				return err
			}
		}
	}
	if result.Error != nil && !strings.Contains(result.Stderr, result.Error.Traceback) {
		fmt.Fprintln(output.Stderr, inert.Text(strings.TrimRight(result.Error.Traceback, "\n")))
	}
	if result.StateLost && !result.SandboxLost && len(result.LimitsHit) == 0 {
		say("the interpreter ended, so its variables are gone")
	}
	return nil
}

// execRemote runs a command, and passes stdin on as it comes.
func (o *oneShot) execRemote(cmd *cobra.Command, argv []string, tty bool) error {
	return o.remote(cmd, func(ctx context.Context, call remoteCall) (*sable.Result, error) {
		if slices.ContainsFunc(argv, func(arg string) bool { return !utf8.ValidString(arg) }) {
			return nil, errors.New("an argument is not UTF-8, which a server needs; pass such bytes on stdin or in a file")
		}
		start := api.Start{Exec: api.Exec{Argv: argv, Workdir: o.dir, Collect: o.collect, Env: call.env, Limits: call.limits}}
		if !tty {
			return call.box.Attach(ctx, start, client.Input{Stdin: os.Stdin}, call.output)
		}
		restore, err := takeTerminal()
		if err != nil {
			return nil, err
		}
		defer restore()
		size := func() api.TerminalSize { return api.TerminalSize(terminalSize()) }
		start.Terminal = new(size())
		return call.box.Attach(ctx, start, client.Input{Stdin: os.Stdin, Resized: notifyResize(), Size: size}, call.output)
	})
}
