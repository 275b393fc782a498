package sable

import (
	"context"
	"errors"
	"slices"

	"github.com/sable/sable/internal/host/filesync"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/review"
)

// Where a back end cannot mount a folder, the sandbox has a copy. The host's
// changes go in before each call or file call, and the sandbox's come back after
// it and at Close. A cancel interrupts neither, or the two sides would differ unnoticed.

// The flags of changes that did not reach the host as they were made.
const (
	flagConflict  = "conflict"
	flagNotCopied = "not_copied"
)

// copied reports whether the sandbox has a copy of m, which the code can change even if m is read-only.
func (s *Sandbox) copied(m *mounts.Mount) bool {
	return slices.ContainsFunc(s.info.Copies, func(c mounts.Mount) bool { return c.Guest == m.Guest })
}

func (s *Sandbox) copyIn(ctx context.Context) (err error) {
	config := filesync.Config{Covered: []string{s.info.Home}, Growth: s.spec.Limits.Disk, Rescued: s.rescued}
	config.Origin = review.Origin{Sandbox: s.plan.ID, Tenant: s.spec.Tenant, Journal: s.undo}
	if s.spec.Review {
		config.Origin.Draft = s.draft
	}
	for _, m := range s.info.Copies {
		if m.Sealed { // see copyPackageLayers
			continue
		}
		// Only an installer has a copy that its plan lacks: the folder that becomes a package layer.
		if !slices.ContainsFunc(s.plan.Mounts, func(planned mounts.Mount) bool { return planned.Guest == m.Guest }) {
			config.Origin.Unlisted, config.Rescued = true, nil
		}
		config.Origin.Folders = append(config.Origin.Folders, review.FolderOf(&m))
		m.Guest = s.toGuest(m.Guest)
		config.Copies = append(config.Copies, m)
	}
	for _, m := range s.plan.Mounts {
		config.Covered = append(config.Covered, s.toGuest(m.Guest))
	}
	if alias := s.info.BackendConfig.Alias; alias != "" {
		config.Covered = append(config.Covered, string(alias))
	}
	s.copies, err = filesync.Open(ctx, s.guest, config)
	return err
}

// copyBack is for when there is no result to flag a miss in, so a miss is an error.
func (s *Sandbox) copyBack(ctx context.Context) error {
	err := s.copies.Collect(context.WithoutCancel(ctx))
	return errors.Join(err, s.failMisses(ctx, s.copies.Outcome()))
}

// rescued reports what is left pending when the process exits without closing the sandbox.
func (s *Sandbox) rescued(out filesync.Outcome) error {
	return s.failMisses(context.Background(), out)
}

// list adds changes to the call's result. Where folders are copied, they wait for copyBack to flag them.
func (c *call) list(changes []FileChange) {
	if c.sandbox.copies == nil {
		c.files.add(changes, c.wanted)
	} else {
		c.uncopied = append(c.uncopied, changes...)
	}
}

// copyBack brings a call's changes to the host, and flags those that did not get there.
func (c *call) copyBack(ctx context.Context) error {
	err := c.sandbox.copies.Collect(review.Keeping{Calls: []string{c.id}}.Context(context.WithoutCancel(ctx)))
	own := make([]string, len(c.uncopied))
	for i, change := range c.uncopied {
		own[i] = c.sandbox.toGuest(change.Path)
		if change.Flag == "" && c.sandbox.copies.Holds(own[i]) { // as when a file is moved to a name that is held
			c.uncopied[i].Flag = review.FlagHeld
		}
	}
	c.misses = c.sandbox.copies.Outcome(own...)
	flagged := c.sandbox.flagMisses(c.misses)
	index := make(map[string]int, len(flagged))
	for i, change := range flagged {
		index[change.Path] = i
	}
	copied := slices.DeleteFunc(c.uncopied, func(change FileChange) bool {
		i, missed := index[change.Path]
		if missed {
			change.Flag = flagged[i].Flag
			flagged[i] = change
		}
		return missed
	})
	c.files.add(slices.Concat(flagged, copied), c.wanted)
	if c.misses.Count == 0 {
		return err
	}
	missErr := c.sandbox.missError(c.misses, c.spelling)
	recordErr := c.sandbox.record(ctx, &Event{Kind: EventFiles, CallID: c.id, Files: flagged, Err: missErr})
	if err != nil { // there may be no result to say it
		return errors.Join(err, missErr, recordErr)
	}
	return recordErr
}
