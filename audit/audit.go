// Package audit records what sandboxes do in the tamper-evident log that
// `sable audit` reads. Give a [Log] to each sandbox as its [sable.Spec] Recorder.
//
// The log is in SABLE_HOME, which sandboxes may not mount. Any number of
// processes can write to it at once.
package audit

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/auditlog"
)

// Values of Options.OutputLimit.
const (
	Unlimited int64 = math.MaxInt64
	NoOutput  int64 = -1
)

// Options say how much a Log keeps. The zero value is the CLI's default.
type Options struct {
	// OutputLimit is how many bytes are kept of each of a call's streams; 0
	// means 1 MiB. The length and hash of the whole stream are always kept.
	// A limit that is set also bounds a call's pictures and other displays.
	OutputLimit int64
	// Files also keeps the contents of changed files, before and after.
	Files bool
}

// Log is a [sable.Recorder]. It is safe for concurrent use.
type Log struct {
	writer *auditlog.Writer
	dir    string
	limit  int64
	// displayLimit is the room for all of a call's displays.
	displayLimit int64
	files        bool

	mu     sync.Mutex // never held while a trail's is taken
	trails map[string]*trail
	closed bool
	owner  *auditlog.Owner // from the first sandbox on
}

var _ sable.Recorder = (*Log)(nil)

// Open returns at once and opens the log in the background, creating it if need
// be. A log that cannot be written shows as an error from [sable.Open] or from
// the call, which then does not run. The caller must Close it.
func Open(options Options) (*Log, error) {
	if options.OutputLimit < NoOutput {
		return nil, errdefs.Invalidf("an audit output limit of %d is out of range; give a size, audit.Unlimited or audit.NoOutput", options.OutputLimit)
	}
	dir, err := auditlog.Dir()
	if err != nil {
		return nil, err
	}
	return &Log{
		writer: auditlog.NewWriter(dir), dir: dir, limit: max(cmp.Or(options.OutputLimit, 1<<20), 0),
		displayLimit: min(max(cmp.Or(options.OutputLimit, maxDisplays), 0), maxDisplays),
		files:        options.Files, trails: map[string]*trail{},
	}, nil
}

// Record implements [sable.Recorder].
func (l *Log) Record(ctx context.Context, event *sable.Event) error {
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		return errdefs.Unavailablef("the audit log is closed; close it only after its sandboxes")
	}
	t := l.trails[event.SandboxID]
	if t == nil {
		// Only an operation that outlived its sandbox finds none after the first event.
		t = &trail{log: l, calls: map[string]streams{}, closed: event.Kind != sable.EventOpened}
		if l.files {
			t.contents = &contents{known: map[string][]byte{}, allowance: fullAllowance}
		}
		l.trails[event.SandboxID] = t
	}
	l.mu.Unlock()

	err := t.record(ctx, event)
	if t.finished() {
		l.mu.Lock()
		delete(l.trails, event.SandboxID)
		l.mu.Unlock()
	}
	return err
}

// own returns this process as the log names it. Without one, a reader only cannot tell whether the process lives.
func (l *Log) own() *auditlog.Owner {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.owner == nil && !l.closed {
		l.owner, _ = auditlog.NewOwner(l.dir)
	}
	return l.owner
}

// Written returns about how many bytes of disk a tenant's records have taken since the Log was opened.
func (l *Log) Written(tenant string) int64 { return l.writer.Written(tenant) }

// Close writes what is waiting and releases the log. Close the sandboxes first:
// one that is still open ends at its next event. Close may be called again.
func (l *Log) Close() error {
	l.mu.Lock()
	trails := slices.Collect(maps.Values(l.trails))
	owner := l.owner
	l.trails, l.closed, l.owner = nil, true, nil
	l.mu.Unlock()
	defer owner.Release()
	var err error
	for _, t := range trails {
		flushErr := t.flushNow()
		err = cmp.Or(err, flushErr)
	}
	return errors.Join(err, l.writer.Close())
}
