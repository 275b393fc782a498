package cli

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
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/host/changelist"
)

const exitHelp = `The exit status is the program's own; 124 out of wall or CPU time; 137 out of
memory; 125 if Sable failed or refused; 126 and 127 as in a shell.`

// exitBrokenPipe is what a shell reports for a program whose reader went away.
const exitBrokenPipe = 141

// oneShot is what run and exec share: one call in a fresh sandbox.
type oneShot struct {
	options config.Options
	json    bool
	collect []string
	dir     string
	tty     bool
	sandbox string // on a server, to use in place of a fresh one
	script  *sable.Code
}

type callFunc func(context.Context, *sable.Sandbox, sable.Options) (*sable.Result, error)

func (o *oneShot) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&o.json, "json", false, "print one result as JSON instead of streaming the output")
	cmd.Flags().StringArrayVar(&o.collect, "collect", nil, "with --json, include the content of changed files that match this `glob`, up to 16 MiB in all")
	cmd.Flags().StringVarP(&o.dir, "workdir", "w", "", "the working `folder` in the sandbox (default /workspace, that of --project, or with a writable root the image's)")
	cmd.Flags().Var(config.Text(&o.sandbox, "id"), "sandbox", "use this sandbox from 'sable create', on the server at SABLE_URL, instead of a fresh one")
	addSandboxFlags(cmd, &o.options)
}

func (o *oneShot) check() error {
	if len(o.collect) > 0 && !o.json {
		return errors.New("--collect returns files in the result, which only --json prints; add --json, or keep files with --workspace")
	}
	return nil
}

// streams returns the writers for a call's output, which are nil with --json, and what to call after the last write.
func (o *oneShot) streams(stderr *lineEnd) (_, _ io.Writer, finish func()) {
	switch {
	case o.json:
		return nil, nil, func() {}
	case o.tty: // the user asked for a program that controls the terminal
		return os.Stdout, stderr, func() {}
	}
	guardedOut, finishOut := guarded(os.Stdout, os.Stdout)
	guardedErr, finishErr := guarded(stderr, os.Stderr)
	return guardedOut, guardedErr, func() {
		finishOut()
		finishErr()
	}
}

func (o *oneShot) run(cmd *cobra.Command, stdin io.Reader, call callFunc) error {
	if err := o.check(); err != nil {
		return err
	}
	ctx := interruptible(cmd.Context())
	exitIfStuck(ctx)
	backend, spec, done, err := resolve(&o.options)
	if err != nil {
		return err
	}
	if o.script != nil {
		if err := spec.AddScriptDeps(*o.script); err != nil {
			return errors.Join(err, done())
		}
	}
	stderr := &lineEnd{w: os.Stderr}
	var result *sable.Result
	sandbox, err := sable.Open(ctx, backend, spec)
	var cleanUp error
	if err == nil {
		warnWeakened(sandbox.Isolation(), o.json)
		out, errOut, finish := o.streams(stderr)
		result, err = call(ctx, sandbox, sable.Options{Stdin: stdin, Stdout: out, Stderr: errOut, Collect: o.collect, Dir: o.dir})
		finish()
		cleanUp = sandbox.Close()
		if !o.json && (spec.Review || hasHeld(result)) {
			defer announceChanges(sandbox.ID(), stderr)
		}
		if !o.json {
			defer announceUndo(sandbox.ID(), result, stderr)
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
		if !o.json && errors.As(context.Cause(ctx), &status) { // a server does not know which signal it was
			result.ExitCode = int(status)
		}
	case err != nil:
		stderr.finish()
		return err
	}
	if err := o.report(result, stderr); err != nil {
		return err
	}
	o.announceDisplays(ctx, result, stderr)
	return cmp.Or[error](cleanUp, exitStatus(result.ExitCode))
}

func (o *oneShot) report(result *sable.Result, stderr *lineEnd) error {
	if o.json {
		if err := printJSON(result); err != nil {
			return fmt.Errorf("cannot print the result: %w", err)
		}
		return nil
	}
	// Streamed output is never cut, so its limit is not worth a hint.
	limited := slices.ContainsFunc(result.LimitsHit, func(l sable.Limit) bool { return l != sable.LimitOutput })
	// A command that could not be executed has said so on stderr.
	explained := result.Cause != "" && result.Cause != sable.CauseNotExecuted
	endedByServer := o.sandbox != "" && result.Hint != "" && (result.SandboxLost || result.Status == sable.StatusKilled)
	missed := missedPaths(result)
	if limited || explained || endedByServer || wasDenied(result) || missed != "" {
		stderr.finish()
		say(result.Hint)
	}
	if missed != "" {
		say(missed)
	}
	return nil
}

func wasDenied(result *sable.Result) bool {
	return slices.ContainsFunc(result.Network, func(c sable.Connection) bool { return !c.Allowed })
}

// missedPaths names the changes that did not reach the host's folder as they were made, which a hint does not.
func missedPaths(result *sable.Result) string {
	const most = 10
	var named []string
	for _, f := range result.Files {
		if f.Flag == "conflict" || f.Flag == "not_copied" {
			named = append(named, fmt.Sprintf("%s: %s %s", f.Flag, f.Change, changelist.Quote(f.Path)))
		}
	}
	if len(named) > most {
		named = append(named[:most], "and more, which --json lists")
	}
	return strings.Join(named, "; ")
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
