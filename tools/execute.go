package tools

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/config/quantity"
)

const (
	// shellName is the Bash interpreter behind run_command.
	shellName = "run_command"
	// shellWait is how long a command waits for the one before it. Then it runs in a copy of the shell.
	shellWait = time.Second
)

var timeoutParameter = parameter{name: "timeout", description: "Seconds.", kind: kindNumber, optional: true}

func executeCell(language sable.Language) func(context.Context, *openSandbox, input) (*Output, error) {
	return func(ctx context.Context, sandbox *openSandbox, args input) (*Output, error) {
		code := sable.Code{Language: language, Source: args.text("code")}
		var err error
		if code.Timeout, err = sandbox.seconds(args, "timeout"); err != nil {
			return nil, err
		}
		return sandbox.execute(ctx, sandbox.RunCell, code)
	}
}

func runCommand(ctx context.Context, sandbox *openSandbox, args input) (*Output, error) {
	code := sable.Code{Language: sable.Bash, Source: args.text("command"), Interpreter: shellName}
	var err error
	if code.Timeout, err = sandbox.seconds(args, "timeout"); err != nil {
		return nil, err
	}
	if args.boolean("background") {
		return sandbox.startJob(ctx, code)
	}
	code.MaxWait = shellWait
	out, err := sandbox.execute(ctx, sandbox.RunCell, code)
	if !errors.Is(err, sable.ErrBusy) {
		return out, err
	}
	if out, err = sandbox.execute(ctx, sandbox.RunScript, code); out != nil {
		out.tell("The shell was busy with another call, so this one ran in a copy of it, and its cd and variables do not last.")
	}
	return out, err
}

// execute runs code, and saves the output that the model's text has no room for.
func (o *openSandbox) execute(ctx context.Context, run func(context.Context, sable.Code) (*sable.Result, error), code sable.Code) (*Output, error) {
	saver := o.newSaver(ctx)
	defer saver.close()
	code.Stdout, code.Stderr = &saver.stdout, &saver.stderr
	result, err := run(ctx, code)
	if result == nil {
		return nil, err
	}
	return render(result, saver), err
}

// seconds reads an argument that the policy's maximum bounds. It is 0 if it was left out.
func (o *openSandbox) seconds(args input, name string) (time.Duration, error) {
	const year = 365 * 24 * time.Hour
	asked, most := args.number(name), min(o.limits.MaxTimeout, year)
	if asked < 0 || asked > most.Seconds() {
		return 0, fmt.Errorf("%s is %g seconds, so nothing was done; give up to %g (%s), and start longer work with run_command's background",
			name, asked, most.Seconds(), quantity.FormatTime(most))
	}
	return time.Duration(asked * float64(time.Second)), nil
}
