package sable

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/mirror"
	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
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
	config := mirror.Config{Covered: []string{s.info.Home}, Growth: s.spec.Limits.Disk}
	for _, glob := range s.spec.Hide {
		config.Hide = append(config.Hide, rebase(glob, wall.Workspace, s.info.Workspace))
	}
	for _, m := range s.info.Copies {
		if m.Guest = s.toGuest(m.Guest); !m.Sealed { // see copyLayers
			config.Copies = append(config.Copies, m)
		}
	}
	for _, m := range s.plan.Mounts {
		config.Covered = append(config.Covered, s.toGuest(m.Guest))
	}
	s.copies, err = mirror.Open(ctx, copyLink{s}, config)
	return err
}

func (s *Sandbox) refreshCopies(ctx context.Context) error {
	return s.copies.Refresh(context.WithoutCancel(ctx))
}

// misses takes the mirror's, with the paths that callers know.
func (s *Sandbox) misses() []mirror.Miss {
	misses := s.copies.Misses()
	for i := range misses {
		misses[i].Path = s.fromGuest(misses[i].Path)
	}
	return misses
}

// withCopies runs a file call on fresh copies. One that writes fails if its change does not reach the host.
func (s *Sandbox) withCopies(ctx context.Context, writes bool, call func() error) error {
	if err := s.refreshCopies(ctx); err != nil {
		return err
	}
	if err := call(); err != nil || !writes {
		return err
	}
	return s.copyBack(ctx)
}

// copyBack is for when there is no result to flag a miss in, so a miss is an error.
func (s *Sandbox) copyBack(ctx context.Context) error {
	if err := s.copies.Collect(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	misses := s.misses()
	if len(misses) == 0 {
		return nil
	}
	first := misses[0]
	return errors.Join(s.recordChanges(ctx, "", flagMisses(nil, misses)), fault.Invalidf(
		"%d of the sandbox's changes did not reach the host's folder as they were made, such as to %s, because %s; compare the two, and look for files named *.sable-conflict-*",
		len(misses), inert.Line(first.Path, 200), first.Why))
}

// copyBack brings a call's changes to the host, and flags those that did not get there.
func (c *call) copyBack(ctx context.Context) error {
	if err := c.box.copies.Collect(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	if c.misses = c.box.misses(); len(c.misses) == 0 {
		return nil
	}
	var plain []FileChange
	for rank, changes := range c.files.ranks {
		c.files.ranks[rank] = slices.DeleteFunc(changes, func(change FileChange) bool {
			missed := slices.ContainsFunc(c.misses, func(miss mirror.Miss) bool { return miss.Path == change.Path })
			if missed {
				plain = append(plain, change)
			}
			return missed
		})
	}
	flagged := flagMisses(plain, c.misses)
	c.files.add(flagged, c.wanted)
	return c.box.recordChanges(ctx, c.id, flagged)
}

// flagMisses turns misses into changes, with what known has about the same paths.
func flagMisses(known []FileChange, misses []mirror.Miss) (flagged []FileChange) {
	for _, miss := range misses {
		is := func(change FileChange) bool { return change.Path == miss.Path }
		if slices.ContainsFunc(flagged, is) {
			continue
		}
		change := FileChange{Path: miss.Path, Change: string(miss.Change)}
		if i := slices.IndexFunc(known, is); i >= 0 {
			change = known[i]
		}
		if change.Flag = flagNotCopied; miss.Conflict {
			change.Flag = flagConflict
		}
		flagged = append(flagged, change)
	}
	return flagged
}

// explainMisses is the hint for a call that has some.
func (c *call) explainMisses() (cause, remedy string) {
	if slices.ContainsFunc(c.misses, func(miss mirror.Miss) bool { return miss.Conflict }) {
		return "The host changed some files while the code did, so the host's versions were kept and the code's lie beside them as *.sable-conflict-*",
			"merge the files that are flagged conflict"
	}
	return "Some changes were not copied between the sandbox and the host's folder", "see the files that are flagged not_copied, and leave read-only and protected ones alone"
}

// copyLink is the guest, as a mirror speaks to it.
type copyLink struct{ box *Sandbox }

func (l copyLink) Changes(ctx context.Context, each func([]wire.Entry) error) (wire.Listed, error) {
	op, err := l.box.open(ctx, &wire.Request{Op: wire.OpChanges})
	if err != nil {
		return wire.Listed{}, err
	}
	defer op.close()
	return op.entries(each)
}

func (l copyLink) Exchange(ctx context.Context, request *wire.Request, talk func(*wire.Conn) error) error {
	op, err := l.box.open(ctx, request)
	if err != nil {
		return err
	}
	defer op.close()
	return op.fail(talk(wire.NewConn(&paced{op: op}, wire.MaxGuestFrame)))
}

// paced is a stream on which the guest gets its patience anew for each MiB that
// moves. The host's own time does not count.
type paced struct {
	op     *operation
	moved  int
	waited time.Duration
}

func (p *paced) Read(buf []byte) (int, error)  { return p.move(p.op.stream.Read, buf) }
func (p *paced) Write(buf []byte) (int, error) { return p.move(p.op.stream.Write, buf) }

func (p *paced) move(how func([]byte) (int, error), buf []byte) (int, error) {
	start := time.Now()
	if _ = p.op.stream.SetDeadline(start.Add(patience - p.waited)); p.op.ctx.Err() != nil {
		p.op.abandon()
	}
	n, err := how(buf)
	if p.moved, p.waited = p.moved+n, p.waited+time.Since(start); p.moved >= 1<<20 {
		p.moved, p.waited = 0, 0
	}
	return n, err
}
