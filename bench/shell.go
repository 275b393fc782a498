//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/sable/sable"
	"github.com/sable/sable/audit"
	"github.com/sable/sable/native"
)

func init() { benchmarks["shell"] = lastingShell }

// lastingShell times commands in a lasting shell against the same in a new one. Each
// has a sandbox of its own, so that the new shells do not pay for the idle one.
func lastingShell(b *bench) (err error) {
	ctx := context.Background()
	log, err := audit.Open(audit.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	var boxes [2]*sable.Sandbox
	for i := range boxes {
		if boxes[i], err = sable.Open(ctx, native.New(), sable.Spec{Recorder: log}); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, boxes[i].Close()) }()
	}
	for _, command := range []string{"echo /", "ls -d /"} {
		in := func(box *sable.Sandbox, shell string) func() error {
			return func() error {
				result, err := box.RunCell(ctx, sable.Code{Source: command, Language: sable.Bash, Interpreter: shell})
				if err == nil && result.Stdout != "/\n" {
					err = fmt.Errorf("the command gave %+v", result)
				}
				return err
			}
		}
		times, err := medians(500, in(boxes[0], "lasting"), in(boxes[1], ""))
		if err != nil {
			return err
		}
		b.compare(command+" in a lasting shell", times[0], "new shell", times[1], 1)
	}
	return nil
}
