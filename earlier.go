package sable

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable/internal/base/headtail"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/guestclient"
	"github.com/sable/sable/internal/protocol/interp"
)

// Earlier is what the code wrote outside any call since the previous result: the
// output and the errors of background jobs, and of threads and callbacks between
// cells. Each field is as in [Result], within the same limits.
type Earlier struct {
	Stdout      string    `json:"stdout"`
	Stderr      string    `json:"stderr"`
	StdoutRaw   []byte    `json:"stdout_base64,omitempty"`
	StderrRaw   []byte    `json:"stderr_base64,omitempty"`
	StdoutBytes int64     `json:"stdout_bytes"`
	StderrBytes int64     `json:"stderr_bytes"`
	Results     []Display `json:"results"`
}

// Text returns Stdout and Stderr, each under a line that marks it as earlier output.
func (e *Earlier) Text() string {
	section := func(name, text string) string {
		if text == "" {
			return ""
		}
		return "[earlier " + name + ", from outside any call]\n" + strings.TrimSuffix(text, "\n") + "\n"
	}
	return section("stdout", e.Stdout) + section("stderr", e.Stderr)
}

// earlierBatch is the output between two of the guest's marks.
type earlierBatch struct {
	stdout, stderr *headtail.Buffer
	reports        interp.Decoder
}

// result returns nil if the batch holds nothing.
func (b *earlierBatch) result() (e *Earlier, cut bool) {
	if b == nil {
		return nil, false
	}
	e = &Earlier{Results: displays(&b.reports)}
	var outCut, errCut bool
	e.Stdout, e.StdoutRaw, e.StdoutBytes, outCut = text(b.stdout)
	e.Stderr, e.StderrRaw, e.StderrBytes, errCut = text(b.stderr)
	cut = outCut || errCut || b.reports.Truncated
	if !cut && e.StdoutBytes == 0 && e.StderrBytes == 0 && len(e.Results) == 0 {
		return nil, false
	}
	return e, cut
}

// earlierReader records the output that comes outside any call, and hands it to the next result.
type earlierReader struct {
	sandbox *Sandbox
	done    chan struct{} // closed once the stream has ended and all of it is recorded

	mu      sync.Mutex
	waiting map[uint64]chan *earlierBatch // by the number of each call in progress
	rest    *earlierBatch                 // what followed the last mark; set before done is closed
}

// readEarlier must come after EventOpened, and before any call.
func (s *Sandbox) readEarlier() {
	r := &earlierReader{sandbox: s, done: make(chan struct{}), waiting: map[uint64]chan *earlierBatch{}}
	s.earlier = r
	go func() {
		defer close(r.done)
		ctx := context.Background()
		op, err := s.guest.Open(ctx, &protocol.Request{Op: protocol.OpEarlier})
		if err != nil {
			return // the sandbox is lost
		}
		defer op.Close()
		op.ClearTimeout()
		rest, err := r.read(ctx, op)
		if errors.Is(err, protocol.ErrProtocol) {
			s.lose(err)
		}
		_ = r.record(ctx, rest) // a failure ends the sandbox
		r.mu.Lock()
		defer r.mu.Unlock()
		r.rest = rest
	}()
}

// read returns at the stream's end, with what no result has taken.
func (r *earlierReader) read(ctx context.Context, op *guestclient.Operation) (*earlierBatch, error) {
	batch := r.newBatch()
	for {
		kind, data, err := op.Recv()
		if err != nil {
			return batch, err
		}
		switch kind {
		case protocol.KindStdout:
			err = r.output(ctx, "stdout", data, batch.stdout)
		case protocol.KindStderr:
			err = r.output(ctx, "stderr", data, batch.stderr)
		case protocol.KindReport:
			_, err = batch.reports.Write(data)
		case protocol.KindMark:
			batch, err = r.handOver(ctx, batch, data)
		default:
			err = protocol.Unexpected(kind)
		}
		if err != nil {
			return batch, err
		}
	}
}

func (r *earlierReader) newBatch() *earlierBatch {
	limit := int(r.sandbox.spec.Limits.Output)
	return &earlierBatch{stdout: headtail.New(limit), stderr: headtail.New(limit)}
}

func (r *earlierReader) output(ctx context.Context, stream string, data []byte, kept io.Writer) error {
	_, _ = kept.Write(data)
	return r.sandbox.record(ctx, &Event{Kind: EventStream, Stream: stream, Data: data})
}

// handOver gives a batch to the call that a mark names, and returns the batch that follows it.
func (r *earlierReader) handOver(ctx context.Context, batch *earlierBatch, payload []byte) (next *earlierBatch, err error) {
	var mark protocol.Mark
	if err := protocol.Decode(payload, &mark); err != nil {
		return batch, err
	}
	r.mu.Lock()
	taker := r.waiting[mark.Call]
	delete(r.waiting, mark.Call)
	r.mu.Unlock()
	if taker == nil { // the call failed, so a later one gets this too
		return batch, nil
	}
	if err := r.record(ctx, batch); err != nil {
		return nil, err
	}
	next = r.newBatch()
	next.reports = batch.reports.Rest() // a report that is still arriving
	taker <- batch
	return next, nil
}

func (r *earlierReader) record(ctx context.Context, batch *earlierBatch) error {
	earlier, _ := batch.result()
	if earlier == nil {
		return nil
	}
	return r.sandbox.record(ctx, &Event{Kind: EventEarlier, Earlier: earlier})
}

// expect readies a call for a mark, until forget.
func (r *earlierReader) expect(call uint64) <-chan *earlierBatch {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting[call] = make(chan *earlierBatch, 1)
	return r.waiting[call]
}

func (r *earlierReader) forget(call uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.waiting, call)
}

// take waits for the batch that the guest gave a call or, if the sandbox is ending, for all that is left.
func (r *earlierReader) take(given <-chan *earlierBatch) *earlierBatch {
	select {
	case batch := <-given:
		return batch
	case <-r.done:
	case <-time.After(guestclient.Timeout):
		r.sandbox.lose(guestclient.ErrSilent)
		<-r.done
	}
	if len(given) > 0 {
		return <-given
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	rest := r.rest
	r.rest = nil
	return rest
}
