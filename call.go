package sable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sable/sable/internal/capture"
	"github.com/sable/sable/internal/driver"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/mirror"
	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/wire"
)

// Options are the settings of one call.
type Options struct {
	// Stdin is empty if nil. An error from it cancels the call. A Read that is
	// blocked when the call ends is left to return, and its bytes are dropped.
	Stdin io.Reader
	// Stdout and Stderr get all the output as it comes, byte for byte, and are
	// never written at the same time. An error from either cancels the call.
	Stdout, Stderr io.Writer
	// Env is laid over the sandbox's.
	Env map[string]string
	// Dir is the working directory, by default /workspace.
	Dir string
	// Timeout and CPUTime replace the sandbox's limits if they are not zero.
	Timeout, CPUTime time.Duration
	// Collect holds globs. The changed files that match carry their Content, up
	// to 16 MiB in all.
	Collect []string
}

const (
	// stopGrace is how long the guest may take to stop a call.
	stopGrace = 5 * time.Second
	// maxLate bounds the output that reaches the caller's writers after a stop.
	maxLate = 8 << 20
	// maxArguments bounds a call's arguments and environment together.
	maxArguments = 2 << 20
)

// call is a script, a cell or a command on its way.
type call struct {
	box     *Sandbox
	id      string
	request *wire.Call
	info    *CallInfo
	options Options
	op      *operation
	begun   time.Time
	started []byte // a wire.Started, as the guest sent it

	stdout, stderr *capture.Buffer
	reports        driver.Decoder
	files          fileList
	misses         []mirror.Miss
	network        connectionList

	stopped  atomic.Bool
	inWriter atomic.Bool // time in the caller's writers is not the guest's
	late     int
	// broken ends with the first error of the caller's reader or writers.
	broken   context.Context
	breakOff context.CancelCauseFunc

	inputMu sync.Mutex
	over    bool // the result is recorded, so no more input may be
}

// begin records a call and returns once its process is running. info.Timeout is
// the default for options.Timeout. Unless begin fails, wait must be called.
func (s *Sandbox) begin(ctx context.Context, request *wire.Call, info *CallInfo, options Options, env map[string]string) (*call, error) {
	if err := cmp.Or(ctx.Err(), checkEnv(options.Env), checkTimes(options.Timeout, options.CPUTime), mounts.CheckGlobs("--collect", options.Collect)); err != nil {
		return nil, err
	}
	info.Dir, info.EnvNames = options.Dir, slices.Compact(slices.Sorted(slices.Values(append(names(options.Env), info.EnvNames...))))
	info.Timeout, info.CPUTime = cmp.Or(options.Timeout, info.Timeout), cmp.Or(options.CPUTime, s.spec.Limits.CPUTime)
	request.Env, request.Dir = s.layers.environ(env, s.env, options.Env), wire.Text(s.toGuest(options.Dir))
	request.Timeout, request.CPUTime = info.Timeout, info.CPUTime
	request.Stdin = request.Stdin || options.Stdin != nil
	if err := checkArguments(request); err != nil {
		return nil, err
	}
	if err := s.enter(); err != nil {
		return nil, err
	}
	limit := int(s.spec.Limits.Output)
	c := &call{
		box: s, id: newID(), request: request, info: info, options: options,
		stdout: capture.New(limit), stderr: capture.New(limit),
	}
	c.broken, c.breakOff = context.WithCancelCause(context.Background())
	if err := s.record(ctx, &Event{Kind: EventCall, CallID: c.id, Call: info}); err != nil {
		s.leave()
		return nil, err
	}
	s.outlet.watch(c.id, &c.network)
	if err := c.start(ctx); err != nil {
		_, err = c.end(ctx, nil, err)
		return nil, err
	}
	if options.Stdin != nil {
		go c.feed(ctx)
	}
	return c, nil
}

func checkArguments(request *wire.Call) error {
	total := 0
	for _, text := range slices.Concat(request.Argv, request.Env, []wire.Text{request.Dir}) {
		if total += len(text); strings.ContainsRune(string(text), 0) {
			return fault.Invalidf("an argument holds a NUL byte, which no program can be given; pass such data in a file or on stdin")
		}
	}
	if total > maxArguments {
		return fault.Invalidf("the arguments and environment take %s, and %s is the most; pass the data in a file or on stdin", size(int64(total)), size(maxArguments))
	}
	return nil
}

func (c *call) start(ctx context.Context) (err error) {
	// A cancel must not drop the stream, or the process could start unwatched. It takes effect in wait.
	ctx = context.WithoutCancel(ctx)
	if err := c.box.refreshCopies(ctx); err != nil {
		return err
	}
	if c.op, err = c.box.open(ctx, &wire.Request{Op: wire.OpCall, Call: c.request}); err != nil {
		return err
	}
	started, err := c.op.entriesUntil(wire.KindStarted, func(batch []wire.Entry) error {
		return c.box.recordChanges(ctx, "", c.box.changes(batch))
	})
	c.begun, c.started = time.Now(), slices.Clone(started[:min(len(started), 64)])
	_ = c.op.stream.SetDeadline(time.Time{})
	return err
}

func (c *call) feed(ctx context.Context) {
	buf := make([]byte, wire.Chunk)
	for {
		n, err := c.options.Stdin.Read(buf)
		if n > 0 && c.input(ctx, buf[:n]) != nil {
			return
		}
		if errors.Is(err, io.EOF) {
			_ = c.op.Send(wire.KindEOF, nil) // fails only if the call is over
			return
		} else if err != nil {
			c.breakOff(fmt.Errorf("cannot read the program's input: %w", err))
			return
		}
	}
}

var errCallOver = fault.Invalidf("the command has ended, so it takes no more input")

// input records p and passes it to the process.
func (c *call) input(ctx context.Context, p []byte) error {
	c.inputMu.Lock()
	err := errCallOver
	if !c.over {
		err = c.box.record(ctx, &Event{Kind: EventStream, CallID: c.id, Stream: "stdin", Data: p})
	}
	c.inputMu.Unlock()
	if err != nil {
		return err
	}
	if _, err := c.op.Write(p); err != nil {
		return errCallOver
	}
	return nil
}

// wait keeps the call's deadline and returns its result. After a cancel it
// returns the result and the context's error together.
func (c *call) wait(ctx context.Context) (*Result, error) {
	exited, supervised := make(chan struct{}), make(chan wire.Reason, 1)
	go func() { supervised <- c.supervise(ctx, exited) }()
	exit, err := c.receive(ctx)
	close(exited)
	reason := <-supervised

	var listed wire.Listed
	if err == nil {
		c.op.extend()
		listed, err = c.op.entries(func(batch []wire.Entry) error {
			changes := c.box.changes(batch)
			c.files.add(changes, c.wanted)
			return c.box.recordChanges(ctx, c.id, changes)
		})
	}
	if err == nil {
		err = c.box.recordPartial(ctx, c.id, listed)
	}
	if err == nil {
		err = c.copyBack(ctx)
	}
	var result *Result
	switch {
	case err == nil:
		c.files.cut = c.files.cut || listed.Truncated
		c.box.quiet.Store(listed.Quiet)
		exit.DiskHit = exit.DiskHit || listed.DiskHit
		c.collect(ctx)
		result = c.result(&exit, false)
	case errors.Is(err, ErrLost) && (c.box.oom || reason != ""):
		// A limit ended the whole sandbox, which is still the program's doing.
		exit = wire.Exit{Code: exitKilled, Stopped: reason, OOM: c.box.oom, Wall: time.Since(c.begun), CPU: -1}
		result, err = c.result(&exit, true), nil
	}
	if result, err = c.end(ctx, result, err); err == nil {
		if err = context.Cause(c.broken); err == nil && exit.Stopped == wire.ReasonCancel {
			err = ctx.Err()
		}
	}
	return result, err
}

func (c *call) end(ctx context.Context, result *Result, err error) (*Result, error) {
	defer c.box.leave()
	if c.box.outlet.unwatch(c.id); err == nil && c.network.unrecorded != nil {
		result, err = nil, c.network.unrecorded
	}
	if c.op != nil {
		c.op.close()
	}
	c.inputMu.Lock()
	c.over = true
	c.inputMu.Unlock()
	if recordErr := c.box.record(ctx, &Event{Kind: EventResult, CallID: c.id, Result: result, Err: err}); recordErr != nil {
		return nil, recordErr
	}
	return result, err
}

// supervise stops the call when its time is up or it is cancelled, and destroys
// a guest that does not obey. It returns the reason, if there was one.
func (c *call) supervise(ctx context.Context, exited <-chan struct{}) wire.Reason {
	var deadline <-chan struct{}
	if c.request.Timeout > 0 {
		over, stop := c.box.clock.After(c.request.Timeout - time.Since(c.begun))
		defer stop()
		deadline = over
	}
	reason := wire.ReasonCancel
	select {
	case <-exited:
		return ""
	case <-deadline:
		reason = wire.ReasonTimeout
	case <-ctx.Done():
	case <-c.broken.Done():
	}
	if c.request.Cell != nil { // a paused interpreter could not answer its interrupt, and would lose its state
		running, stop := c.box.clock.After(0)
		defer stop()
		select {
		case <-exited:
			return ""
		case <-running:
		}
	}
	c.stopped.Store(true)
	go func() {
		// The guest refuses only if the call has just ended.
		_ = c.box.ask(context.WithoutCancel(ctx), &wire.Request{Op: wire.OpStop, ID: c.request.ID, Reason: reason}, nil)
	}()
	const step = 100 * time.Millisecond
	for waited := time.Duration(0); waited < stopGrace; {
		select {
		case <-exited:
			return reason
		case <-time.After(step):
			if !c.inWriter.Load() {
				waited += step
			}
		}
	}
	c.box.lose(errSilent)
	return reason
}

// receive takes the call's output up to its exit.
func (c *call) receive(ctx context.Context) (exit wire.Exit, err error) {
	for err == nil {
		kind, data, recvErr := c.op.Recv()
		switch {
		case recvErr != nil:
			err = c.op.fail(recvErr)
		case kind == wire.KindStdout:
			err = c.output(ctx, "stdout", data, c.stdout, c.options.Stdout)
		case kind == wire.KindStderr:
			err = c.output(ctx, "stderr", data, c.stderr, c.options.Stderr)
		case kind == wire.KindReport:
			_, err = c.reports.Write(data)
		case kind == wire.KindExit:
			return exit, c.op.fail(wire.Decode(data, &exit))
		default:
			err = c.op.fail(wire.Unexpected(kind))
		}
	}
	if !errors.Is(err, ErrLost) {
		c.box.lose(err) // the process may be running, and nothing watches it any more
	}
	return exit, err
}

func (c *call) output(ctx context.Context, stream string, data []byte, kept *capture.Buffer, w io.Writer) error {
	_, _ = kept.Write(data)
	if err := c.box.record(ctx, &Event{Kind: EventStream, CallID: c.id, Stream: stream, Data: data}); err != nil {
		return err
	}
	if c.stopped.Load() {
		c.late = min(c.late+len(data), maxLate)
	}
	if w == nil || c.broken.Err() != nil || c.late == maxLate {
		return nil
	}
	c.inWriter.Store(true)
	defer c.inWriter.Store(false)
	if _, err := w.Write(data); err != nil {
		c.breakOff(fmt.Errorf("cannot write the program's output: %w", err))
	}
	return nil
}
