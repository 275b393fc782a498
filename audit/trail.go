package audit

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/host/auditlog/records"
)

const (
	// What has already happened may wait this long, up to this size, to share a
	// commit. What is about to happen never waits.
	maxDelay   = 100 * time.Millisecond
	maxWaiting = 1 << 20
	// recordCost is what a waiting record counts for beside its bytes.
	recordCost = 1 << 10

	previewBytes = 200
)

// trail turns one sandbox's events into records, in order.
type trail struct {
	log      *Log
	contents *contents // nil unless they are kept

	repositories repositories

	mu      sync.Mutex
	calls   map[string]streams
	closed  bool
	waiting []auditlog.Entry
	size    int
	open    *stream // the stream whose piece ends waiting, and may still grow
	timer   *time.Timer
	failed  bool // the last commit did, so nothing waits until one succeeds
}

func (t *trail) finished() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.closed && len(t.calls) == 0
}

// idle reports whether no call is running.
func (t *trail) idle() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, outside := t.calls[""]
	return len(t.calls) == 0 || outside && len(t.calls) == 1
}

func (t *trail) record(ctx context.Context, e *sable.Event) error {
	switch e.Kind {
	case sable.EventOpened:
		return t.opened(ctx, e)
	case sable.EventFiles:
		return t.files(ctx, e)
	case sable.EventTransfer:
		return t.transfer(ctx, e)
	case sable.EventCall:
		t.repositories.beginCall(e.Time, t.idle())
	case sable.EventResult:
		t.commits(ctx, e)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch e.Kind {
	case sable.EventCall:
		return t.call(e)
	case sable.EventStream:
		return t.stream(e)
	case sable.EventSignal:
		return t.announce(entry(e, records.KindSignal, records.Signal{Signal: e.Signal}, nil))
	case sable.EventNetwork:
		return t.announce(entry(e, records.KindNetwork, e.Connection, nil))
	case sable.EventRules:
		return t.announce(entry(e, records.KindRules, e.Rules, nil))
	case sable.EventPaused:
		return t.announce(entry(e, records.KindPaused, struct{}{}, nil))
	case sable.EventResumed:
		return t.announce(entry(e, records.KindResumed, struct{}{}, nil))
	case sable.EventEarlier:
		t.earlier(e)
		return t.flushSoon()
	case sable.EventResult:
		t.result(e)
	case sable.EventClosed:
		t.closed = true
		body := records.Closed{Error: message(e.Err)}
		if e.Closure != nil {
			body.Closure = *e.Closure
		}
		t.add(entry(e, records.KindClosed, body, nil))
	default:
		return nil
	}
	return t.flush()
}

// entry labels a record. The log refuses one whose body could not be encoded.
func entry(e *sable.Event, kind string, body any, data []byte) auditlog.Entry {
	text, _ := auditlog.Marshal(body)
	return auditlog.Entry{Kind: kind, Time: e.Time, Tenant: e.Tenant, Sandbox: e.SandboxID, Call: e.CallID, Body: text, Data: data}
}

func message(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func (t *trail) opened(ctx context.Context, e *sable.Event) error {
	if t.contents != nil {
		t.contents.readBaseline(ctx, e)
	}
	body := records.Opened{Owner: t.log.own()}
	if e.Policy != nil {
		body.Policy = *e.Policy
	}
	t.repositories.open(&body.Policy)
	t.mu.Lock()
	defer t.mu.Unlock()
	record := entry(e, records.KindOpened, body, nil)
	if t.log.writer.Ready() == nil && record.Validate() == nil {
		t.add(record)
		return t.flushSoon()
	}
	err := t.announce(record)
	t.closed = err != nil // no other event follows
	return err
}

func (t *trail) call(e *sable.Event) error {
	source := e.Call.Source
	body := records.Call{CallInfo: *e.Call, Preview: prefix(strings.TrimSpace(source), previewBytes)}
	body.Source = ""
	if slices.ContainsFunc(body.Argv, func(arg string) bool { return !utf8.ValidString(arg) }) {
		for _, arg := range body.Argv {
			body.ArgvRaw = append(body.ArgvRaw, []byte(arg))
		}
	}
	if err := t.announce(entry(e, records.KindCall, body, []byte(source))); err != nil {
		return err
	}
	t.calls[e.CallID] = streams{}
	if t.contents != nil {
		t.contents.beginCall()
	}
	return nil
}

// prefix returns at most n bytes of text, and no part of a character.
func prefix(text string, n int64) string {
	if int64(len(text)) <= n {
		return text
	}
	return strings.ToValidUTF8(text[:n], "")
}

func (t *trail) add(record auditlog.Entry) {
	t.waiting, t.open = append(t.waiting, record), nil
	t.size += len(record.Body) + len(record.Data) + recordCost
}

// announce commits the record of something that is about to happen. If that
// fails it will not happen, so the record is not tried again.
func (t *trail) announce(record auditlog.Entry) error { return t.flush(record) }

// flush commits what is waiting, and then more. What was waiting stays if the
// commit fails, so that a passing fault leaves no gap.
func (t *trail) flush(more ...auditlog.Entry) error {
	if t.timer != nil {
		t.timer.Stop()
	}
	t.timer, t.open = nil, nil
	if len(t.waiting)+len(more) == 0 {
		return nil
	}
	err := t.log.writer.Append(slices.Concat(t.waiting, more)...).Wait()
	t.failed = err != nil
	if !t.failed {
		t.waiting, t.size = nil, 0
	}
	return err
}

func (t *trail) flushNow() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.flush()
}

// flushSoon lets records wait. If their commit fails, the next event tries again and reports it.
func (t *trail) flushSoon() error {
	if t.failed || t.closed || t.size >= maxWaiting {
		return t.flush()
	}
	if t.timer == nil && len(t.waiting) > 0 {
		t.timer = time.AfterFunc(maxDelay, func() { _ = t.flushNow() })
	}
	return nil
}

func (t *trail) queue(record auditlog.Entry) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.add(record)
	return t.flushSoon()
}
