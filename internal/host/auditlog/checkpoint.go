package auditlog

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
)

// CheckpointTag is the first word of a checkpoint.
const CheckpointTag = "sable-audit-checkpoint-1"

// point is a place in the chain: a record's number and its link. The zero
// point comes before the first record.
type point struct {
	seq  int64
	link Hash
}

// Checkpoint is a signed statement of where a log begins and ends. The log
// keeps its latest one; a copy kept elsewhere exposes a rollback.
type Checkpoint struct {
	Key PublicKey

	pruned point // the last record that was pruned
	last   point
	sig    []byte
}

func (c Checkpoint) statement() string {
	return fmt.Sprintf("%s %s %d %s %d %s", CheckpointTag, c.Key, c.pruned.seq, c.pruned.link, c.last.seq, c.last.link)
}

func (c Checkpoint) digest() Hash { return sha256.Sum256([]byte(c.statement())) }
func (c Checkpoint) valid() bool  { return c.Key.signed(c.digest(), c.sig) }

// String returns c as one line.
func (c Checkpoint) String() string { return c.statement() + " " + hex.EncodeToString(c.sig) }

// ParseCheckpoint reads what String wrote, and checks its signature.
func ParseCheckpoint(s string) (Checkpoint, error) {
	c, ok := decodeCheckpoint(s)
	if !ok {
		return c, errdefs.Invalidf("not a checkpoint: want the line that `sable audit checkpoint` prints")
	}
	if !c.valid() {
		return c, errdefs.Invalidf("the checkpoint's signature is wrong: it was changed after it was printed")
	}
	return c, nil
}

func decodeCheckpoint(s string) (c Checkpoint, ok bool) {
	f := strings.Fields(s)
	if len(f) != 7 || f[0] != CheckpointTag {
		return c, false
	}
	key, err := ParsePublicKey(f[1])
	pruned, ok1 := decodePoint(f[2], f[3])
	last, ok2 := decodePoint(f[4], f[5])
	sig, ok3 := cutHex(f[6], "", 64)
	return Checkpoint{Key: key, pruned: pruned, last: last, sig: sig}, err == nil && ok1 && ok2 && ok3
}

func decodePoint(seq, link string) (point, bool) {
	n, err := strconv.ParseInt(seq, 10, 64)
	raw, ok := cutHex(link, "", sha256.Size)
	if err != nil || !ok {
		return point{}, false
	}
	return point{n, Hash(raw)}, true
}
