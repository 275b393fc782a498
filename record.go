package sable

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
)

// Recorder is told of all that happens in a sandbox. Package audit has one.
type Recorder interface {
	// Record is called from many goroutines, and must not keep the event's
	// Data or call its Read or List after it returns. An error ends the sandbox:
	// a call whose EventCall is not recorded does not start, and a result whose
	// EventResult is not recorded is not returned.
	Record(ctx context.Context, event *Event) error
}

// EventKind says what an Event is about. A Recorder must ignore kinds that it does not know.
type EventKind string

// The kinds of event, and the fields that each sets.
const (
	EventOpened   EventKind = "opened"   // Policy; the first event
	EventCall     EventKind = "call"     // Call; before it starts
	EventStream   EventKind = "stream"   // Stream and Data; all of it, whatever the output limit; with no CallID, written outside any call
	EventEarlier  EventKind = "earlier"  // Earlier; it sums up the output outside any call since the last, which a result or the end follows
	EventSignal   EventKind = "signal"   // Signal; before it is sent
	EventFiles    EventKind = "files"    // Files, or Err if some may be missing; with no CallID, changes made between calls or after the last
	EventResult   EventKind = "result"   // the Result and the Err that the caller gets; the call's last event
	EventTransfer EventKind = "transfer" // Transfer, and Err if it failed
	EventNetwork  EventKind = "network"  // Connection; it has a CallID only if one call alone was running
	EventRules    EventKind = "rules"    // Rules, with its presets spelled out; before they apply
	EventPaused   EventKind = "paused"   // none; before the code stops
	EventResumed  EventKind = "resumed"  // none; before the code goes on
	EventClosed   EventKind = "closed"   // Closure, and Err if the sandbox was lost; the last event
)

// Event is one thing that happened. It never holds an environment variable's value.
type Event struct {
	Kind      EventKind
	Time      time.Time
	SandboxID string
	Tenant    string
	CallID    string // the ID of the call's Result

	Policy     *Policy
	Call       *CallInfo
	Stream     string // "stdin", "stdout" or "stderr"; a terminal's output is "stdout"
	Data       []byte
	Signal     string
	Files      []FileChange // not capped as a Result's are; a long list comes in several events
	Result     *Result
	Transfer   *Transfer
	Connection *Connection
	Rules      *NetworkChange
	Earlier    *Earlier
	Closure    *Closure
	Err        error

	// Read copies a file of the sandbox's to w, and List is [Sandbox.ReadDir].
	// Neither makes an event of its own.
	Read func(ctx context.Context, path string, w io.Writer) error
	List func(ctx context.Context, path string) ([]DirEntry, error)

	stop context.CancelCauseFunc // stops the call whose stream this is
}

// CallInfo is what a call was asked to do. Its JSON form is the audit log's.
type CallInfo struct {
	Kind        string        `json:"kind"` // "script", "cell", "command" or "background"
	Language    Language      `json:"language,omitempty"`
	Source      string        `json:"source,omitempty"` // need not be UTF-8
	File        string        `json:"file,omitempty"`   // where the source came from
	Interpreter string        `json:"interpreter,omitempty"`
	Argv        []string      `json:"argv,omitempty"` // a command, or a script's arguments
	Dir         string        `json:"dir,omitempty"`
	User        string        `json:"user,omitempty"` // with a writable root
	EnvNames    []string      `json:"env_names,omitempty"`
	Terminal    bool          `json:"terminal,omitempty"`
	Timeout     time.Duration `json:"timeout_ns,omitempty"`
	CPUTime     time.Duration `json:"cpu_time_ns,omitempty"`
}

// Transfer is a file call, or a connection to a port in the sandbox.
type Transfer struct {
	Op     string `json:"op"` // "read", "write", "remove", "mkdir", "link", "move" or "dial"
	Path   string `json:"path,omitempty"`
	To     string `json:"to,omitempty"`   // of a move or a link
	User   string `json:"user,omitempty"` // with a writable root
	Port   int    `json:"port,omitempty"`
	Size   int64  `json:"size,omitempty"`
	SHA256 string `json:"sha256,omitempty"`
}

// record passes an event on, and ends the sandbox if it cannot be recorded.
func (s *Sandbox) record(ctx context.Context, event *Event) error {
	if s.spec.Recorder == nil {
		return nil
	}
	event.Time, event.SandboxID, event.Tenant = time.Now(), s.plan.ID, s.spec.Tenant
	event.Read, event.List = s.download, s.ReadDir
	if s.spec.WritableRoot { // the code may have written as anyone
		event.Read = func(ctx context.Context, path string, w io.Writer) error {
			return s.download(WithUser(ctx, "root"), path, w)
		}
		event.List = func(ctx context.Context, path string) ([]DirEntry, error) {
			return s.ReadDir(WithUser(ctx, "root"), path)
		}
	}
	// What was cancelled must be recorded too.
	err := s.spec.Recorder.Record(context.WithoutCancel(ctx), event)
	if refusal, ok := errors.AsType[errdefs.Refusal](err); ok {
		if event.Kind != EventStream {
			return refusal.Err
		}
		if event.stop != nil { // output from outside any call has none to stop
			event.stop(refusal.Err)
		}
		return nil
	}
	if err != nil {
		err = fmt.Errorf("the audit record cannot be written, so the sandbox is ended: %w", err)
		s.lose(err)
	}
	return err
}

var errPartial = errors.New("some folders were too deep, too full or unreadable, so changes may be missing")

// recordPartial notes a comparison of files that did not cover them all.
func (s *Sandbox) recordPartial(ctx context.Context, callID string, listed protocol.Listed) error {
	if !listed.Truncated {
		return nil
	}
	return s.record(ctx, &Event{Kind: EventFiles, CallID: callID, Err: errPartial})
}
