package service

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/host/undo"
)

const diskEndDetail = "the disk of the server's SABLE_HOME is nearly full, and you have written more than your share of it, so the sandbox that was filling it was ended"

// setUpDisk starts to watch the disk of SABLE_HOME. recorder is nil if nothing is recorded.
func (s *Service) setUpDisk(recorder sable.Recorder) error {
	home, err := statedir.Home()
	if err != nil {
		return err
	}
	s.disk = &disk{
		measure: func() (statedir.Space, error) { return statedir.SpaceOf(home) }, logged: func(string) int64 { return 0 },
		log: s.log, metrics: s.Metrics, writers: map[string]*writer{}, unwritten: map[string]unwritten{},
	}
	if log, ok := recorder.(interface{ Written(tenant string) int64 }); ok {
		s.disk.logged = log.Written
	}
	var scratch map[*Sandbox]int64
	var madeRoom time.Time
	s.poll(func() time.Duration {
		sandboxes := s.sandboxesOnDisk()
		d := s.disk
		d.mu.Lock()
		d.refresh()
		if recorder != nil {
			d.keepBallast(home)
		}
		low, left := d.low(), d.space.Free-lowMark(d.space.Total)
		total := d.space.Total
		d.mu.Unlock()
		if low && left < 0 && time.Since(madeRoom) > time.Minute { // originals count against no tenant, so they give way first
			undo.MakeRoom(lowMark(total)/2 - left)
			madeRoom = time.Now()
		}
		if low {
			scratch = s.checkScratch(sandboxes, scratch)
		} else {
			scratch = s.checkScratch(nil, nil)
		}
		if len(sandboxes) == 0 {
			return time.Second // the log's growth is checked as it happens
		}
		return max(timeToFill(left, time.Second), readingAge)
	})
	return nil
}

// sandboxesOnDisk returns the sandboxes whose scratch space is in SABLE_HOME.
func (s *Service) sandboxesOnDisk() []*Sandbox {
	return slices.DeleteFunc(s.allSandboxes(), func(sb *Sandbox) bool {
		return sb.Limits.Disk <= sb.Limits.Memory/2 || memorySourceOf(sb.sandbox.Isolation().Backend) != besideServer
	})
}

// checkScratch counts the scratch space of sandboxes against their tenants, and returns its size for the next check.
// A background job may be the writer, so a refused tenant's sandbox that goes on growing is ended, which frees its space.
func (s *Service) checkScratch(sandboxes []*Sandbox, before map[*Sandbox]int64) map[*Sandbox]int64 {
	sizes, grown := map[*Sandbox]int64{}, map[*Sandbox]int64{}
	for i, sample := range SampleAll(s.closed, sandboxes) {
		sb := sandboxes[i]
		last, known := before[sb]
		switch {
		case sample != nil && known:
			sizes[sb], grown[sb] = sample.Disk, sample.Disk-last
		case sample != nil:
			sizes[sb] = sample.Disk
		case known:
			sizes[sb] = last
		}
	}
	for _, sb := range s.disk.noteScratch(sizes, grown) {
		sb.abort(reasonDisk, diskEndDetail)
	}
	return sizes
}

// noteScratch takes what each sandbox holds and has gained since the last check, and returns those that must end.
func (d *disk) noteScratch(sizes, grown map[*Sandbox]int64) (filling []*Sandbox) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, w := range d.writers {
		w.scratch = 0
	}
	for sb, size := range sizes {
		w := d.writer(sb.tenant.name)
		w.scratch += size
		w.sinceLow += grown[sb]
	}
	d.noted = readingBytes // so that the tenants are judged again
	d.refresh()
	// What a sandbox wrote earlier reaches the disk late, so it can fill the disk without growing.
	critical := d.space.Free < lowMark(d.space.Total)/2
	for sb, size := range sizes {
		if d.writer(sb.tenant.name).refused && (grown[sb] > readingBytes || critical && size > lowMark(d.space.Total)/2) {
			filling = append(filling, sb)
		}
	}
	return filling
}

// diskGate is a sandbox's recorder. It stops a tenant's calls before the log can run out
// of room, since a record that cannot be written ends its sandbox, whoever filled the disk.
type diskGate struct {
	next    sable.Recorder
	service *Service
	late    int64 // see disk.overrun, whose lock guards it
}

func (g *diskGate) Record(ctx context.Context, e *sable.Event) error {
	d := g.service.disk
	if e.Kind == sable.EventCall {
		return g.recordCall(ctx, e)
	}
	if err := g.next.Record(ctx, e); err != nil {
		return err
	}
	if e.Kind == sable.EventResult || e.Kind == sable.EventClosed {
		return nil
	}
	// Connections, files and background jobs make records without a call that could be stopped.
	if d.overrun(e.Tenant, &g.late, int64(recordBytes+len(e.Data)+fileBytes*len(e.Files))) {
		if sb, err := g.service.Sandbox(Caller{Tenant: e.Tenant}, e.SandboxID); err == nil {
			sb.end(endedBy(Caller{}, reasonDisk, diskEndDetail))
		}
	}
	if e.Kind == sable.EventStream {
		if err := d.noteOutput(e.Tenant, e.SandboxID, int64(len(e.Data))); err != nil {
			return errdefs.Refusal{Err: err}
		}
	}
	return nil
}

func (g *diskGate) recordCall(ctx context.Context, e *sable.Event) error {
	bytes := len(e.Call.Source)
	for _, arg := range e.Call.Argv {
		bytes += len(arg)
	}
	if err := g.service.disk.admit(e.Tenant, int64(bytes)); err != nil {
		return errdefs.Refusal{Err: err}
	}
	err := g.next.Record(ctx, e)
	if errors.Is(err, statedir.ErrFull) { // the disk filled since it was read; the call is not in the log, and does not run
		return errdefs.Refusal{Err: err}
	}
	return err
}
