package auditlog

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"
)

// restFactor is how many times its own duration passes before a check of the whole log is made again.
const restFactor = 50

// Standing is what a Monitor knows. It has neither Whole nor Err until the first check ends.
type Standing struct {
	// Err is a *Broken, or why the last check could not be made.
	Err error
	// Whole is when the last check of the whole log began. The records that came
	// after it were each checked once, as links in the chain.
	Whole time.Time
	// Report covers all those records, if Err is nil.
	Report Report
	// Current says that it covers every record that the log had when it was asked for.
	Current bool
	// Progress is the share of the records that a check of the whole log has read, or nil if none is under way.
	Progress *float64
}

// Monitor says whether a log verifies without making its callers wait for all of
// it to be read. It works only when asked, on one check at a time, and is safe
// for concurrent use.
type Monitor struct {
	dir   string
	ctx   context.Context
	close context.CancelFunc

	mu       sync.Mutex
	standing Standing
	head     *Checkpoint   // the furthest that has verified; the log may never fall behind it
	due      time.Time     // of the next whole check
	began    time.Time     // of the last check of either kind that has ended
	running  chan struct{} // closed when the check under way ends
	doubts   int           // calls of Doubt
}

// NewMonitor returns a monitor of the log in dir, which need not exist.
func NewMonitor(dir string) *Monitor {
	m := &Monitor{dir: dir}
	m.ctx, m.close = context.WithCancel(context.Background())
	return m
}

// Close gives up the check that is under way.
func (m *Monitor) Close() { m.close() }

// Standing checks what is due, and waits for that until ctx ends. again makes the whole log due.
func (m *Monitor) Standing(ctx context.Context, again bool) Standing {
	asked := time.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	if again && m.standing.Progress == nil {
		m.due = time.Time{}
	}
	for m.began.Before(asked) {
		if m.running == nil && !m.start() {
			break
		}
		running := m.running
		m.mu.Unlock()
		select {
		case <-running:
		case <-ctx.Done():
		}
		m.mu.Lock()
		if ctx.Err() != nil {
			break
		}
	}
	s := m.standing
	s.Current = s.Err == nil && !m.began.Before(asked)
	return s
}

// Doubt notes a fault that a reader came upon. It stands until a later check of the whole log passes.
func (m *Monitor) Doubt(broken error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.doubts++
	if !isBroken(m.standing.Err) {
		m.standing.Err = broken
	}
}

func isBroken(err error) bool { return errors.As(err, new(*Broken)) }

// start begins a check, unless only a whole one could say more and none is due.
func (m *Monitor) start() bool {
	began, head, doubts := time.Now(), m.head, m.doubts
	whole := !began.Before(m.due)
	if !whole && (head == nil || isBroken(m.standing.Err)) {
		return false
	}
	done := make(chan struct{})
	m.running = done
	if whole {
		m.standing.Progress = new(0.0)
	}
	go func() {
		defer close(done)
		report, head, err := m.check(whole, head)
		m.mu.Lock()
		defer m.mu.Unlock()
		s := &m.standing
		m.running, m.began, s.Progress = nil, began, nil
		if whole {
			m.due = time.Now().Add(restFactor * time.Since(began))
		}
		if errors.Is(err, ErrNoLog) || errors.Is(err, errNewLog) {
			m.due = time.Time{}
		}
		switch {
		case errors.Is(err, errNewLog):
			m.standing, m.head, m.began = Standing{}, nil, time.Time{}
		case isBroken(s.Err) && !isBroken(err) && (err != nil || m.doubts != doubts): // it has not been cleared
		case err != nil:
			s.Err = err
		default:
			s.Err, s.Report, m.head = nil, report, &head
			if whole {
				s.Whole = began
			}
		}
	}()
	return true
}

// errNewLog reports a log that was moved aside for one with another key.
var errNewLog = errors.New("the log is another")

func (m *Monitor) check(whole bool, known *Checkpoint) (report Report, head Checkpoint, err error) {
	r, err := OpenReader(m.dir)
	if err != nil {
		return report, head, err
	}
	defer r.Close()
	var trust Trust
	if trust.Key, err = r.Key(); err != nil {
		return report, head, err
	}
	if known != nil {
		trust.Checkpoints = []Checkpoint{*known}
		if known.Key != trust.Key {
			return report, head, errNewLog
		}
	}
	if !whole {
		return r.verifyAfter(*known, func(*chain) error { return m.ctx.Err() })
	}
	return r.verify(trust, func(c *chain) error {
		if c.report.Records%uncheckedRun == 0 {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.standing.Progress = new(float64(c.report.Records) / float64(c.head.last.seq-c.head.pruned.seq))
		}
		return m.ctx.Err()
	})
}

// verifyAfter checks that the log's head is reached from one that has verified.
// Its report covers the records before that one too.
func (r *Reader) verifyAfter(known Checkpoint, step func(*chain) error) (report Report, head Checkpoint, err error) {
	err = r.c.read(func() error {
		if head, err = r.c.checkedHead(); err != nil {
			return err
		}
		if head.last.seq < known.last.seq {
			return &Broken{head.last.seq + 1, "was removed: the log had reached it before"}
		}
		rest := head
		if known.last.seq >= head.pruned.seq {
			rest.pruned = known.last
		}
		chain, err := newChain(rest, Trust{Key: known.Key}, false)
		if err == nil {
			err = r.c.feed(chain, rest.pruned.seq+1, math.MaxInt64, step)
		}
		if err != nil {
			return err
		}
		return chain.finish()
	})
	report = Report{Records: head.last.seq - head.pruned.seq, Pruned: head.pruned.seq}
	if report.Records > 0 {
		report.First, report.Last = head.pruned.seq+1, head.last.seq
	}
	return report, head, explain("read", r.c.dir, err)
}
