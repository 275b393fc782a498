package sable

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/filesync"
)

// A miss is a change to a copied folder that did not reach the other side. This file says how callers learn of misses.

// exitNotCopied is the exit code of a program that succeeded, but whose changes did not all reach the host.
const exitNotCopied = 125

// failIfMissed keeps a result from passing for a success, and adds to its hint.
func (c *call) failIfMissed(r *Result) {
	if c.misses.Count == 0 {
		return
	}
	if r.Status == StatusOK {
		r.Status, r.ExitCode = StatusError, exitNotCopied
	}
	// A hint quotes nothing from the sandbox, so it names no path.
	hint := fmt.Sprintf("%s (%s); %s.", c.misses.Summary(), c.misses.Misses[0].Why(c.spelling), c.misses.Remedy())
	r.Hint = strings.TrimSpace(r.Hint + " " + hint)
}

// failMisses records misses and returns them as an error, or nil if there are none.
func (s *Sandbox) failMisses(ctx context.Context, out filesync.Outcome) error {
	if out.Count == 0 {
		return nil
	}
	err := s.missError(out, errdefs.SpellingOf(ctx))
	return errors.Join(s.record(ctx, &Event{Kind: EventFiles, Files: s.flagMisses(out), Err: err}), err)
}

func (s *Sandbox) missError(out filesync.Outcome, spelling errdefs.Spelling) error {
	first := out.Misses[0]
	return errdefs.Invalidf("%s, such as %s (%s); %s", out.Summary(), termsafe.Line(s.fromGuest(first.Path), 200), first.Why(spelling), out.Remedy())
}

// flagMisses turns misses into changes, one for each path.
func (s *Sandbox) flagMisses(out filesync.Outcome) (flagged []FileChange) {
	seen := map[string]bool{}
	for _, miss := range out.Misses {
		change := FileChange{Path: s.fromGuest(miss.Path), Change: string(miss.Change), Flag: flagNotCopied}
		if miss.Conflict() {
			change.Flag = flagConflict
		}
		if !seen[change.Path] {
			seen[change.Path] = true
			flagged = append(flagged, change)
		}
	}
	return flagged
}
