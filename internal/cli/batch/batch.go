// Package batch runs a stream of jobs, each in a fresh sandbox. docs/reference/batch.md describes it.
package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/protocol"
)

// maxFailures is how many sandboxes may fail in a row before the machine is taken to be broken.
const maxFailures = 20

// Options set up a batch.
type Options struct {
	Input   io.Reader
	Results *Results
	// Jobs is how many run at once. It is at least 1.
	Jobs int
	// Tenant labels the sandboxes in the audit log.
	Tenant string
	// Default names the template of a job that names none.
	Default string
	// Template is called when a job first needs one. An error is that job's alone, unless it is Default's.
	Template func(name string) (*Template, error)
	// Report is told why a line has no result, and Progress of each change. Neither
	// is called during the other, nor while a result is written.
	Report   func(error)
	Progress func(Tally)
}

// Tally counts lines by what became of them.
type Tally struct {
	OK      int // ran, with the status ok
	NotOK   int // ran, with another status
	Skipped int // had a result already
	Bad     int // have no result, and were reported
	Running int
}

// Lines is how many have been dealt with.
func (t Tally) Lines() int { return t.OK + t.NotOK + t.Skipped + t.Bad }

type batch struct {
	Options
	sandboxes *sandboxes
	seen      map[key]int // the line of each id
	stop      context.CancelCauseFunc

	mu        sync.Mutex
	tally     Tally
	failures  int   // of sandboxes, in a row
	unwritten error // why a result could not be written; no other may follow a half-written line
}

// Run runs each job that has no result yet, and writes results as they come. A
// job that the end of ctx cuts short gets none. An error means that the batch
// stopped early, or could not clean up.
func Run(ctx context.Context, options Options) (Tally, error) {
	b := &batch{Options: options, sandboxes: newSandboxes(options.Tenant, options.Jobs), seen: map[key]int{}}
	ctx, b.stop = context.WithCancelCause(ctx)
	defer b.stop(nil)
	var running sync.WaitGroup
	err := b.dispatch(ctx, &running)
	running.Wait()
	err = cmp.Or(b.unwritten, context.Cause(ctx), err)
	return b.tally, errors.Join(err, b.sandboxes.close())
}

func (b *batch) dispatch(ctx context.Context, running *sync.WaitGroup) error {
	lines, unread := readAhead(ctx, b.Input)
	slots := make(chan struct{}, b.Jobs)
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case l, more := <-lines:
			if !more {
				return *unread
			}
			j, err := b.admit(ctx, l)
			if err != nil {
				return err
			} else if j == nil {
				continue
			}
			slots <- struct{}{} // the end of ctx frees them all
			b.update(func() { b.tally.Running++ })
			running.Go(func() {
				b.sandboxes.run(ctx, j.run, func(result *sable.Result, err error) { b.finish(ctx, j, result, err) })
				<-slots
			})
		}
	}
	return nil
}

// admit returns the line's job if that is to run. An error ends the batch.
func (b *batch) admit(ctx context.Context, l line) (*job, error) {
	j, err := parse(l)
	if first := b.seen[j.key]; err == nil && first != 0 {
		err = fmt.Errorf("line %d has the same id; give each job its own", first)
	}
	if err != nil {
		b.update(func() { b.refuse(j, err) })
		return nil, nil //nolint:nilerr // it was reported
	}
	b.seen[j.key] = j.line
	if b.Results.keep(j) {
		b.update(func() { b.tally.Skipped++ })
		return nil, nil
	}
	j.run.Template = cmp.Or(j.run.Template, b.Default)
	if _, ok := b.sandboxes.pooledConfig(j.run.Template); ok {
		return j, nil
	}
	template, err := b.Template(j.run.Template)
	if err != nil && j.run.Template == b.Default {
		return nil, err
	} else if err != nil {
		b.update(func() { b.refuse(j, err) })
		return nil, nil //nolint:nilerr // it was reported
	}
	if err = b.sandboxes.add(ctx, j.run.Template, template); err != nil && j.run.Template != b.Default {
		err = j.locate(fmt.Errorf("template %s: %w", j.run.Template, err))
	}
	return j, err
}

func (b *batch) finish(ctx context.Context, j *job, result *sable.Result, err error) {
	if err == nil && result.Status == sable.StatusKilled {
		err = ctx.Err() // the signal that ends the batch may have reached the sandbox too
	}
	var text []byte
	if err == nil {
		text, err = encode(j, result)
	}
	b.update(func() {
		b.tally.Running--
		switch {
		case err == nil:
			b.failures = 0
			b.write(text, result.Status)
		case ctx.Err() == nil:
			b.refuse(j, err)
			if causedByJob(err) {
				return
			}
			b.failures++
			if b.failures == maxFailures {
				b.stop(fmt.Errorf("stopped after %d sandboxes failed in a row; `sable doctor` shows what this machine lacks", maxFailures))
			}
		}
	})
}

// causedByJob reports whether err comes from what a job asked for or did, and so says nothing of the machine.
func causedByJob(err error) bool {
	return errors.Is(err, sable.ErrInvalid) || errors.Is(err, sable.ErrUnsupported) || errors.Is(err, sable.ErrLost) ||
		errors.Is(err, config.ErrExceedsTemplate) || errors.As(err, new(*protocol.Failure))
}

func (b *batch) write(text []byte, status sable.Status) {
	if b.unwritten != nil {
		return
	}
	switch _, err := b.Results.w.Write(text); {
	case err != nil:
		b.unwritten = fmt.Errorf("cannot write a result: %w", err)
		b.stop(b.unwritten)
	case status == sable.StatusOK:
		b.tally.OK++
	default:
		b.tally.NotOK++
	}
}

func (b *batch) refuse(j *job, err error) {
	b.tally.Bad++
	b.Report(j.locate(err))
}

func (b *batch) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
	b.Progress(b.tally)
}
