package sable

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/gatemsg"
)

// Where a back end can, a gate serves the host folders, and knows each change as it is made. It is
// asked for them whenever a call begins or ends, and they count for every call that was running.

// gateSteps is a sandbox's side of that.
type gateSteps struct {
	mu    sync.Mutex
	calls map[string]*gatedChanges // by the id of each that is running
	over  bool
}

// gatedChanges is what the gate has reported during one call.
type gatedChanges struct {
	byPath    map[protocol.Text]protocol.Entry
	truncated bool
	gatemsg.Refusals
}

// gated reports whether the gate serves m.
func (s *Sandbox) gated(m *mounts.Mount) bool { return s.info.Gate != nil && backend.NeedsGate(m) }

// writtenDirectly reports whether the code's changes to a mount reach the host through neither the gate nor a copy.
func (s *Sandbox) writtenDirectly(m mounts.Mount) bool {
	return m.Writable && !s.gated(&m) && !slices.ContainsFunc(s.info.Copies, func(c mounts.Mount) bool { return c.Guest == m.Guest })
}

// tellGateOfOwner has the host's folders appear as the default user's. Until then they are protocol.User's.
func (s *Sandbox) tellGateOfOwner() error {
	uid, gid := s.account.WorkspaceOwner()
	if s.info.Gate == nil || uid == protocol.UID && gid == protocol.UID {
		return nil
	}
	s.gateSteps.mu.Lock()
	defer s.gateSteps.mu.Unlock()
	_, err := s.info.Gate.Step(gatemsg.Step{Owner: &gatemsg.Owner{UID: uid, GID: gid}}, nil)
	return err
}

// watchGate passes the host's edits on to the sandbox's watchers, and ends the sandbox if the gate fails.
func (s *Sandbox) watchGate() {
	if s.info.Gate == nil {
		return
	}
	go func() {
		err := s.info.Gate.ServeReplays(func(entries []protocol.Entry) (watching bool, err error) {
			for i := range entries {
				entries[i].Path = protocol.Text(s.toGuest(string(entries[i].Path)))
			}
			err = s.guest.Ask(context.Background(), &protocol.Request{Op: protocol.OpReplay, Entries: entries}, &watching)
			if errors.Is(err, ErrLost) { // then nothing is left that could act on them
				err = nil
			}
			return watching, err
		})
		s.lose(err)
	}()
}

// stepGate collects the changes so far. A call that is named by begins or ends does so at this point.
func (s *Sandbox) stepGate(ctx context.Context, next gatemsg.Step, begins, ends string) (*gatedChanges, error) {
	steps := &s.gateSteps
	if s.info.Gate == nil {
		return &gatedChanges{}, nil
	}
	steps.mu.Lock()
	defer steps.mu.Unlock()
	running, ended := slices.Collect(maps.Values(steps.calls)), steps.calls[ends]
	if ended == nil {
		ended = &gatedChanges{}
	}
	if steps.over || ends != "" && steps.calls[ends] == nil {
		return ended, nil
	}
	delete(steps.calls, ends)
	if begins != "" {
		if steps.calls == nil {
			steps.calls = map[string]*gatedChanges{}
		}
		steps.calls[begins] = &gatedChanges{byPath: map[protocol.Text]protocol.Entry{}}
	}
	next.Calls = slices.Sorted(maps.Keys(steps.calls))
	next.Quiet, steps.over = next.Quiet && len(next.Calls) == 0, next.Last
	var recordErr error
	stepped, err := s.info.Gate.Step(next, func(batch []protocol.Entry) error {
		for _, call := range running {
			call.add(batch)
		}
		if len(running) == 0 && recordErr == nil {
			recordErr = s.recordChanges(ctx, "", s.gatedFiles(batch))
		}
		return nil
	})
	if err != nil {
		steps.over = true
		s.lose(err)
		return ended, s.cause
	}
	s.undo.Added(stepped.Kept)
	for _, call := range running {
		call.note(&stepped)
	}
	if len(running) == 0 && recordErr == nil {
		recordErr = s.recordPartial(ctx, "", protocol.Listed{Truncated: stepped.Truncated})
	}
	return ended, recordErr
}

// add keeps the net difference at each path.
func (g *gatedChanges) add(batch []protocol.Entry) {
	for _, change := range batch {
		switch earlier, known := g.byPath[change.Path]; {
		case !known && len(g.byPath) == protocol.MaxEntries:
			g.truncated = true
			continue
		case earlier.Change == protocol.Created && change.Change == protocol.Deleted:
			delete(g.byPath, change.Path)
			continue
		case earlier.Change == protocol.Created:
			change.Change = protocol.Created
		case known && change.Change == protocol.Created:
			change.Change = protocol.Modified
		}
		g.byPath[change.Path] = change
	}
}

func (g *gatedChanges) note(stepped *gatemsg.Stepped) {
	g.truncated = g.truncated || stepped.Truncated
	g.Disk, g.Undo, g.TooMany = g.Disk || stepped.Disk, g.Undo || stepped.Undo, g.TooMany || stepped.TooMany
	if stepped.Other != "" {
		g.Other = stepped.Other
	}
}

// gatedFiles turns the gate's changes into what callers see.
func (s *Sandbox) gatedFiles(batch []protocol.Entry) []FileChange {
	files := make([]FileChange, len(batch))
	for i, change := range batch {
		files[i] = s.fileChange(string(change.Path), &change, change.Flag)
	}
	return files
}

// endGated lists and records what a call has changed through the gate. quiet says that it has left no process at work.
func (c *call) endGated(ctx context.Context, quiet bool) error {
	gated, err := c.sandbox.stepGate(ctx, gatemsg.Step{Quiet: quiet}, "", c.id)
	c.refusals, c.files.cut = gated.Refusals, c.files.cut || gated.truncated
	const perEvent = 1000
	for paths := range slices.Chunk(slices.Sorted(maps.Keys(gated.byPath)), perEvent) {
		batch := make([]protocol.Entry, len(paths))
		for i, path := range paths {
			batch[i] = gated.byPath[path]
		}
		files := c.sandbox.gatedFiles(batch)
		c.files.add(files, c.wanted)
		if err == nil {
			err = c.sandbox.recordChanges(ctx, c.id, files)
		}
	}
	if err != nil {
		return err
	}
	return c.sandbox.recordPartial(ctx, c.id, protocol.Listed{Truncated: gated.truncated})
}

// closeGate is called once the sandbox is gone. It records the last changes, if anyone has had the sandbox.
func (s *Sandbox) closeGate() error {
	if s.info.Gate == nil {
		return nil
	}
	defer s.info.Gate.Close()
	if _, err := s.stepGate(context.Background(), gatemsg.Step{Last: true}, "", ""); !errors.Is(err, ErrLost) {
		return err
	}
	return nil
}
