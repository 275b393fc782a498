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

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/headtail"
	"github.com/sable/sable/internal/host/egress"
	"github.com/sable/sable/internal/host/filesync"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/guestclient"
	"github.com/sable/sable/internal/protocol/interp"
	"github.com/sable/sable/internal/workspace/gatemsg"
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
	// Dir is the working directory, by default [Sandbox.WorkDir].
	Dir string
	// User runs the call in place of Spec.User, and is spelled as that is. Each user has interpreters of their own.
	User string
	// Timeout and CPUTime replace the sandbox's limits if they are not zero. Timeout may be [Unlimited].
	Timeout, CPUTime time.Duration
	// Collect holds globs. The changed files that match carry their Content, up
	// to 16 MiB in all.
	Collect []string
	// SkipEarlier leaves Result.Earlier to a later call. It is for a call whose result nobody may read.
	SkipEarlier bool
}

func (options *Options) check() error {
	if err := checkEnv(options.Env); err != nil {
		return err
	}
	if err := checkTimes(options.Timeout, options.CPUTime); err != nil {
		return err
	}
	return mounts.CheckGlobs("{Options.Collect}", options.Collect)
}

const (
	// stopGrace is how long the guest may take to stop a call.
	stopGrace = 5 * time.Second
	// maxLate bounds the output that reaches the caller's writers after a stop.
	maxLate = 8 << 20
	// maxArguments bounds a call's arguments and environment together.
	maxArguments = 2 << 20
)

// call is a script, a cell or a command that has been started.
type call struct {
	sandbox *Sandbox
	id      string
	request *protocol.Call
	info    *CallInfo
	options Options
	op      *guestclient.Operation
	begun   time.Time
	started []byte   // a protocol.Started, as the guest sent it
	closure *Closure // why the sandbox was closed during the call, if it was

	spelling       errdefs.Spelling // of the options that the hint names
	stdout, stderr *headtail.Buffer
	reports        interp.Decoder
	files          fileList
	refusals       gatemsg.Refusals
	misses         filesync.Outcome
	uncopied       []FileChange // until the copy-back has ended
	network        egress.DecisionList
	earlier        <-chan *earlierBatch

	stopped  atomic.Bool
	inWriter atomic.Bool // time in the caller's writers is not the guest's
	late     int
	// broken ends with the first error of the caller's reader or writers.
	broken   context.Context
	breakOff context.CancelCauseFunc
	// refused ends, with the reason, if a server's recorder wants no more of the call's streams.
	refused context.Context
	refuse  context.CancelCauseFunc
	starved bool // the kernel killed a process that was within the sandbox's memory limit
	// restorable says that the shell which replaces the call's has an earlier state.
	restorable bool

	inputMu sync.Mutex
	over    bool // the result is recorded, so no more input may be
}

// begin records a call and returns once its process is running. info.Timeout is
// the default for options.Timeout. Unless begin fails, wait must be called.
func (s *Sandbox) begin(ctx context.Context, request *protocol.Call, info *CallInfo, options Options, env map[string]string) (*call, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := options.check(); err != nil {
		return nil, err
	}
	user, err := s.otherUser(options.User)
	if err != nil {
		return nil, err
	}
	usersEnv, err := s.envOf(ctx, user)
	if err != nil {
		return nil, err
	}
	request.User, info.User = user, s.recordedUser(user)
	info.Dir, info.EnvNames = options.Dir, slices.Compact(slices.Sorted(slices.Values(append(names(options.Env), info.EnvNames...))))
	info.Timeout, info.CPUTime = cmp.Or(options.Timeout, info.Timeout), cmp.Or(options.CPUTime, s.spec.Limits.CPUTime)
	if info.Timeout == Unlimited {
		info.Timeout = 0
	}
	request.Env, request.Dir = s.packageLayers.environ(env, usersEnv, options.Env), protocol.Text(s.workDir(options.Dir))
	request.Timeout, request.CPUTime = info.Timeout, info.CPUTime
	request.Stdin, request.SkipEarlier = request.Stdin || options.Stdin != nil, options.SkipEarlier
	if err := checkArguments(request); err != nil {
		return nil, err
	}
	if err := s.enter(); err != nil {
		return nil, err
	}
	limit := int(s.spec.Limits.Output)
	c := &call{
		sandbox: s, id: newID(), request: request, info: info, options: options, spelling: errdefs.SpellingOf(ctx),
		stdout: headtail.New(limit), stderr: headtail.New(limit),
	}
	c.broken, c.breakOff = context.WithCancelCause(context.Background())
	c.refused, c.refuse = context.WithCancelCause(context.Background())
	if err := s.record(ctx, &Event{Kind: EventCall, CallID: c.id, Call: info}); err != nil {
		s.leave()
		return nil, err
	}
	s.egress.watch(c.id, &c.network)
	c.earlier = s.earlier.expect(request.ID)
	if err := c.start(ctx); err != nil {
		_, err = c.end(ctx, nil, cmp.Or(err, c.endGated(ctx, false)))
		return nil, err
	}
	if options.Stdin != nil {
		go c.feed(ctx)
	}
	return c, nil
}

func checkArguments(request *protocol.Call) error {
	total := 0
	for _, text := range slices.Concat(request.Argv, request.Env, []protocol.Text{request.Dir}) {
		total += len(text)
		if strings.ContainsRune(string(text), 0) {
			return errdefs.Invalidf("an argument holds a NUL byte, which no program can be given; pass such data in a file or on stdin")
		}
	}
	if total > maxArguments {
		return errdefs.Invalidf("the arguments and environment take %s, and %s is the most; pass the data in a file or on stdin", bytesize.Format(int64(total)), bytesize.Format(maxArguments))
	}
	return nil
}

func (c *call) start(ctx context.Context) (err error) {
	// A cancel must not drop the stream, or the process could start unwatched. It takes effect in wait.
	ctx = context.WithoutCancel(ctx)
	if err := c.sandbox.refreshFolders(ctx, c.id); err != nil {
		return err
	}
	c.op, err = c.sandbox.guest.Open(ctx, &protocol.Request{Op: protocol.OpCall, Call: c.request})
	if err != nil {
		return err
	}
	started, err := c.op.EntriesUntil(protocol.KindStarted, func(batch []protocol.Entry) error {
		return c.sandbox.recordChanges(ctx, "", c.sandbox.changes(batch))
	})
	c.begun, c.started = time.Now(), slices.Clone(started[:min(len(started), 64)])
	c.op.ClearTimeout()
	return err
}

func (c *call) feed(ctx context.Context) {
	buf := make([]byte, protocol.Chunk)
	for {
		n, err := c.options.Stdin.Read(buf)
		if n > 0 && c.input(ctx, buf[:n]) != nil {
			return
		}
		if errors.Is(err, io.EOF) {
			_ = c.op.Send(protocol.KindEOF, nil) // fails only if the call is over
			return
		} else if err != nil {
			c.breakOff(fmt.Errorf("cannot read the program's input: %w", err))
			return
		}
	}
}

var errCallOver = errdefs.Invalidf("the command has ended, so it takes no more input")

// input records p and passes it to the process.
func (c *call) input(ctx context.Context, p []byte) error {
	c.inputMu.Lock()
	err := errCallOver
	if !c.over {
		err = c.sandbox.record(ctx, &Event{Kind: EventStream, CallID: c.id, Stream: "stdin", Data: p, stop: c.refuse})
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

// wait enforces the call's deadline and returns its result. After a cancel it
// returns the result and the context's error together.
func (c *call) wait(ctx context.Context) (*Result, error) {
	exited, supervised := make(chan struct{}), make(chan protocol.Reason, 1)
	go func() { supervised <- c.supervise(ctx, exited) }()
	exit, err := c.receive(ctx)
	close(exited)
	c.closure, c.starved, c.restorable = c.sandbox.closing(), exit.Starved, exit.Restorable
	reason := <-supervised

	var listed protocol.Listed
	if err == nil {
		c.op.ResetTimeout()
		listed, err = c.op.Entries(func(batch []protocol.Entry) error {
			changes := c.sandbox.changes(batch)
			c.list(changes)
			return c.sandbox.recordChanges(ctx, c.id, changes)
		})
	}
	if err == nil {
		err = c.sandbox.recordPartial(ctx, c.id, listed)
	}
	if err == nil {
		err = c.copyBack(ctx)
	}
	err = cmp.Or(err, c.endGated(ctx, listed.Idle)) // the gate knows the changes even of a sandbox that is lost
	var result *Result
	switch {
	case err == nil:
		c.files.cut = c.files.cut || listed.Truncated
		c.sandbox.quiet.Store(listed.Quiet)
		exit.DiskHit = exit.DiskHit || listed.DiskHit || c.refusals.Disk
		c.collect(ctx)
		c.sandbox.egress.settle()
		result = c.result(&exit, c.closure != nil)
	case errors.Is(err, ErrLost) && (c.sandbox.oom || reason != ""):
		// A limit ended the whole sandbox, which is still the program's doing.
		exit = protocol.Exit{Code: exitKilled, Stopped: reason, OOM: c.sandbox.oom, Wall: time.Since(c.begun), CPU: -1}
		result, err = c.result(&exit, true), nil
	case errors.Is(err, ErrLost) && (c.sandbox.starved || c.closure != nil && errors.As(err, new(closedError))):
		c.starved = c.sandbox.starved
		exit = protocol.Exit{Code: exitKilled, Signal: "SIGKILL", Wall: time.Since(c.begun), CPU: -1}
		result, err = c.result(&exit, true), nil
	}
	if err == nil {
		err = context.Cause(c.broken)
	}
	if err == nil && exit.Stopped == protocol.ReasonCancel {
		err = ctx.Err()
		if status, ok := errors.AsType[errdefs.ExitStatus](context.Cause(ctx)); ok && result.ExitCode == exitCancelled {
			result.ExitCode = int(status)
		}
	}
	return c.end(ctx, result, err)
}

// end records how the call ended, and returns that. Nothing above it may change
// the result or replace the error, so that the log says what the caller was told.
func (c *call) end(ctx context.Context, result *Result, err error) (*Result, error) {
	defer c.sandbox.leave()
	c.sandbox.earlier.forget(c.request.ID)
	c.sandbox.egress.unwatch(c.id)
	if result != nil && c.network.Unrecorded != nil {
		result, err = nil, c.network.Unrecorded
	}
	if c.op != nil {
		c.op.Close()
	}
	c.inputMu.Lock()
	c.over = true
	c.inputMu.Unlock()
	if recordErr := c.sandbox.record(ctx, &Event{Kind: EventResult, CallID: c.id, Result: result, Err: err}); recordErr != nil {
		return nil, recordErr
	}
	return result, err
}

// supervise stops the call when its time is up or it is cancelled, and destroys
// a guest that does not obey. It returns the reason, if there was one.
func (c *call) supervise(ctx context.Context, exited <-chan struct{}) protocol.Reason {
	var deadline <-chan struct{}
	if c.request.Timeout > 0 {
		over, stop := c.sandbox.clock.After(c.request.Timeout - time.Since(c.begun))
		defer stop()
		deadline = over
	}
	reason := protocol.ReasonCancel
	select {
	case <-exited:
		return ""
	case <-deadline:
		reason = protocol.ReasonTimeout
	case <-ctx.Done():
	case <-c.broken.Done():
	case <-c.refused.Done():
	}
	if c.request.Cell != nil { // a paused interpreter could not answer its interrupt, and would lose its state
		running, stop := c.sandbox.clock.After(0)
		defer stop()
		select {
		case <-exited:
			return ""
		case <-running:
		}
	}
	c.stopped.Store(true)
	go func() {
		status, _ := errors.AsType[errdefs.ExitStatus](context.Cause(ctx))
		// The guest refuses only if the call has just ended.
		_ = c.sandbox.guest.Ask(context.WithoutCancel(ctx), &protocol.Request{Op: protocol.OpStop, ID: c.request.ID, Reason: reason, Signal: status.Signal()}, nil)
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
	c.sandbox.lose(guestclient.ErrSilent)
	return reason
}

// receive takes the call's output up to its exit.
func (c *call) receive(ctx context.Context) (exit protocol.Exit, err error) {
	for err == nil {
		kind, data, recvErr := c.op.Recv()
		switch {
		case recvErr != nil:
			err = c.op.Fail(recvErr)
		case kind == protocol.KindStdout:
			err = c.output(ctx, "stdout", data, c.stdout, c.options.Stdout)
		case kind == protocol.KindStderr:
			err = c.output(ctx, "stderr", data, c.stderr, c.options.Stderr)
		case kind == protocol.KindReport:
			_, err = c.reports.Write(data)
		case kind == protocol.KindExit:
			return exit, c.op.Fail(protocol.Decode(data, &exit))
		default:
			err = c.op.Fail(protocol.Unexpected(kind))
		}
	}
	if !errors.Is(err, ErrLost) {
		c.sandbox.lose(err) // the process may be running, and nothing watches it any more
	}
	return exit, err
}

func (c *call) output(ctx context.Context, stream string, data []byte, kept *headtail.Buffer, w io.Writer) error {
	_, _ = kept.Write(data)
	if err := c.sandbox.record(ctx, &Event{Kind: EventStream, CallID: c.id, Stream: stream, Data: data, stop: c.refuse}); err != nil {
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
