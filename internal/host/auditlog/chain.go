package auditlog

import (
	"bytes"
	"fmt"
)

// Broken reports the first thing that is wrong with a log or an export.
type Broken struct {
	Seq    int64 // the record, or 0 if the fault is not in one
	Reason string
}

func (b *Broken) Error() string {
	if b.Seq == 0 {
		return b.Reason
	}
	return fmt.Sprintf("record %d %s", b.Seq, b.Reason)
}

const (
	reasonEdited  = "was edited or moved: its signature does not match"
	reasonMissing = "was removed or moved: it is not in its place"
)

// Trust is what a verifier knows from elsewhere.
type Trust struct {
	Key         PublicKey
	Checkpoints []Checkpoint // from ParseCheckpoint
}

// Report describes a log or an export that verified.
type Report struct {
	Records int64 `json:"records"`
	First   int64 `json:"first"` // 0 when there are no records
	Last    int64 `json:"last"`
	Pruned  int64 `json:"pruned"` // how many records before First were pruned
	// Filter is set for an export of only some records.
	Filter *Filter `json:"filter,omitempty"`
	// Checkpoints counts those that matched, and Outdated those that cover
	// only pruned records and so prove nothing.
	Checkpoints int `json:"checkpoints"`
	Outdated    int `json:"outdated_checkpoints"`
}

// uncheckedRun is how many linked records share one signature check.
const uncheckedRun = 256

// chain checks records in order. A signature vouches for all that is linked
// before it, so it checks one in each run, and the rest only to name a culprit.
type chain struct {
	head   Checkpoint
	sparse bool // gaps are expected

	at        point
	unchecked []signature
	expect    map[int64][]Hash // links that checkpoints vouch for
	reach     int64            // the furthest of those
	report    Report
}

type signature struct {
	seq    int64
	digest Hash
	sig    []byte
}

// newChain starts to check the records that head covers.
func newChain(head Checkpoint, trust Trust, sparse bool) (*chain, error) {
	if head.Key != trust.Key {
		return nil, &Broken{Reason: fmt.Sprintf("the records are signed by %s, not by the trusted key %s", head.Key, trust.Key)}
	}
	c := &chain{head: head, sparse: sparse, at: head.pruned, expect: map[int64][]Hash{}}
	c.report.Pruned = head.pruned.seq
	for _, cp := range trust.Checkpoints {
		switch {
		case cp.Key != trust.Key:
			return nil, &Broken{Reason: fmt.Sprintf("a checkpoint is signed by %s, not by the trusted key %s", cp.Key, trust.Key)}
		case cp.last.seq < head.pruned.seq:
			c.report.Outdated++
		default:
			c.expect[cp.last.seq] = append(c.expect[cp.last.seq], cp.last.link)
			c.reach = max(c.reach, cp.last.seq)
		}
	}
	return c, c.matchCheckpoints()
}

func (c *chain) add(r *Record) error {
	digest := r.digest(r.sums())
	follows := r.Seq == c.at.seq+1
	if !follows || !bytes.Equal(r.Prev, c.at.link[:]) {
		if err := c.checkDeferred(); err != nil {
			return err
		}
		switch {
		case r.Seq > c.at.seq+1 && !c.sparse:
			return &Broken{c.at.seq + 1, reasonMissing}
		case !c.head.Key.signed(digest, r.Sig):
			return &Broken{r.Seq, reasonEdited}
		case r.Seq <= c.at.seq:
			return &Broken{r.Seq, "is repeated or out of order"}
		case follows:
			return &Broken{r.Seq, "does not follow the record before it: one of them is from another history"}
		}
	}
	c.unchecked = append(c.unchecked, signature{r.Seq, digest, r.Sig})
	if r.Seq > c.head.last.seq {
		return c.fail(r.Seq, "lies beyond the signed head")
	}
	c.at = point{r.Seq, link(digest, r.Sig)}
	c.report.Records++
	if c.report.Records == 1 {
		c.report.First = r.Seq
	}
	c.report.Last = r.Seq
	if err := c.matchCheckpoints(); err != nil || len(c.unchecked) < uncheckedRun {
		return err
	}
	return c.checkDeferred()
}

func (c *chain) matchCheckpoints() error {
	for _, want := range c.expect[c.at.seq] {
		if want != c.at.link {
			return c.fail(c.at.seq, "is not the one in the checkpoint: the log was rewritten at or before it")
		}
		c.report.Checkpoints++
	}
	return nil
}

// checkDeferred checks the signatures that add has put off.
func (c *chain) checkDeferred() error {
	run := c.unchecked
	c.unchecked = c.unchecked[:0]
	good := func(s signature) bool { return c.head.Key.signed(s.digest, s.sig) }
	if len(run) == 0 || good(run[len(run)-1]) {
		return nil
	}
	for good(run[0]) {
		run = run[1:]
	}
	return &Broken{run[0].seq, reasonEdited}
}

// fail reports a fault, unless an earlier record has one.
func (c *chain) fail(seq int64, reason string) error {
	if err := c.checkDeferred(); err != nil {
		return err
	}
	return &Broken{seq, reason}
}

// finish checks that the records reached the head and every checkpoint.
func (c *chain) finish() error {
	switch {
	case c.sparse:
	case c.at.seq < c.head.last.seq:
		return c.fail(c.at.seq+1, fmt.Sprintf("was removed: the signed head reaches record %d", c.head.last.seq))
	case c.at != c.head.last:
		return c.fail(c.at.seq, "is not the one in the signed head")
	case c.at.seq < c.reach:
		return c.fail(c.at.seq+1, fmt.Sprintf("was removed: the checkpoint reaches record %d", c.reach))
	}
	return c.checkDeferred()
}
