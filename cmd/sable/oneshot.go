package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/inner"
)

const exitHelp = `The exit status is the program's own; 124 out of wall or CPU time; 137 out of
memory; 125 if Sable failed or refused; 126 and 127 as in a shell.`

// exitBrokenPipe is what a shell reports for a program whose reader went away.
const exitBrokenPipe = 141

// oneShot is what run and exec share: one call in a fresh sandbox.
type oneShot struct {
	sandboxFlags
	json    bool
	collect []string
	dir     string
	sandbox string // on a server, to use in place of a fresh one
	script  *sable.Code
}

type callFunc func(context.Context, *sable.Sandbox, sable.Options) (*sable.Result, error)

func (o *oneShot) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&o.json, "json", false, "print one result as JSON instead of streaming the output")
	cmd.Flags().StringArrayVar(&o.collect, "collect", nil, "with --json, include the content of changed files that match this `glob`, up to 16 MiB in all")
	cmd.Flags().StringVarP(&o.dir, "workdir", "w", "", "the working `folder` in the sandbox (default /workspace)")
	cmd.Flags().Var(textValue(&o.sandbox, "id"), "sandbox", "use this sandbox from 'sable create', on the server at SABLE_URL, instead of a fresh one")
	o.sandboxFlags.register(cmd)
}

func (o *oneShot) check() error {
	if len(o.collect) > 0 && !o.json {
		return errors.New("--collect returns files in the result, which only --json prints; add --json, or keep files with --workspace")
	}
	return nil
}

func (o *oneShot) run(cmd *cobra.Command, stdin io.Reader, call callFunc) error {
	if err := o.check(); err != nil {
		return err
	}
	ctx := interruptible(cmd.Context())
	exitIfStuck(ctx)
	backend, spec, done, err := o.resolve(cmd)
	if err != nil {
		return err
	}
	if o.script != nil {
		if err := inner.AddScriptDeps(&spec, *o.script); err != nil {
			return errors.Join(err, done())
		}
	}
	options := sable.Options{Stdin: stdin, Collect: o.collect, Dir: o.dir}
	stderr := &lineEnd{w: os.Stderr}
	if !o.json {
		options.Stdout, options.Stderr = os.Stdout, stderr
	}
	var result *sable.Result
	box, err := sable.Open(ctx, backend, spec)
	var cleanUp error
	if err == nil {
		warnWeakened(box.Isolation(), o.json)
		result, err = call(ctx, box, options)
		if cleanUp = box.Close(); spec.Review && !o.json {
			defer announceChanges(box.ID(), stderr)
		}
	}
	return o.conclude(ctx, result, err, errors.Join(cleanUp, done()), stderr)
}

// conclude reports how a call ended, and returns the exit status.
func (o *oneShot) conclude(ctx context.Context, result *sable.Result, err, cleanUp error, stderr *lineEnd) error {
	var status exitStatus
	switch {
	case errors.Is(err, syscall.EPIPE):
		return cmp.Or[error](cleanUp, exitStatus(exitBrokenPipe))
	case errors.Is(err, context.Canceled) && result == nil:
		return cmp.Or(cleanUp, context.Cause(ctx))
	case errors.Is(err, context.Canceled):
		if !o.json && errors.As(context.Cause(ctx), &status) { // a result's exit code is always the exit status
			result.ExitCode = int(status)
		}
	case err != nil:
		stderr.finish()
		return err
	}
	if err := o.report(result, stderr); err != nil {
		return err
	}
	return cmp.Or[error](cleanUp, exitStatus(result.ExitCode))
}

func (o *oneShot) report(result *sable.Result, stderr *lineEnd) error {
	if o.json {
		if err := printJSON(result); err != nil {
			return fmt.Errorf("cannot print the result: %w", err)
		}
		return nil
	}
	// Streamed output is never cut. Only the hint knows of limits that no counter records, such as open files.
	limited := slices.ContainsFunc(result.LimitsHit, func(l sable.Limit) bool { return l != sable.LimitOutput }) || strings.Contains(result.Hint, " limit of ")
	if limited || wasDenied(result) || wasMissed(result) || strings.Contains(result.Hint, "--allow-host") || strings.Contains(result.Hint, "--script-deps") {
		stderr.finish()
		say(result.Hint)
	}
	return nil
}

func wasDenied(result *sable.Result) bool {
	return slices.ContainsFunc(result.Network, func(c sable.Connection) bool { return !c.Allowed })
}

// wasMissed reports whether a change did not reach the host's folder as it was made.
func wasMissed(result *sable.Result) bool {
	return slices.ContainsFunc(result.Files, func(f sable.FileChange) bool { return f.Flag == "conflict" || f.Flag == "not_copied" })
}

// warnWeakened tells a person what a program finds in the result. The polling
// of a workspace is left out, since every run with one has it.
func warnWeakened(isolation sable.Isolation, inResult bool) {
	i := slices.IndexFunc(isolation.Weakened, func(w sable.Weakness) bool { return w.Guard != "disk" })
	if i >= 0 && !inResult && term.IsTerminal(int(os.Stderr.Fd())) {
		w := isolation.Weakened[i]
		say(fmt.Sprintf("the %s guard is weakened (%s); --json lists all that are, and --strict refuses them", w.Guard, w.Detail))
	}
}

// lineEnd lets Sable's own message start on a new line.
type lineEnd struct {
	w    io.Writer
	open bool
}

func (l *lineEnd) Write(p []byte) (int, error) {
	if len(p) > 0 {
		l.open = p[len(p)-1] != '\n'
	}
	return l.w.Write(p)
}

func (l *lineEnd) finish() {
	if l.open {
		_, _ = l.Write([]byte{'\n'})
	}
}
