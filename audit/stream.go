package audit

import (
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"maps"
	"slices"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/auditlog/records"
)

const (
	maxTail  = 64 << 10 // the part of the limit that is saved for a stream's end
	maxPiece = 1 << 20
)

// streams are one call's, by name. The output outside any call is that of the call "".
type streams map[string]*stream

// stream is recorded as it comes up to headRoom, and its tail when the call ends.
type stream struct {
	headRoom, tailRoom int64

	total int64
	hash  hash.Hash
	tail  []byte
}

func newStream(limit int64) *stream {
	tail := min(limit-limit/2, maxTail)
	return &stream{headRoom: limit - tail, tailRoom: tail, hash: sha256.New()}
}

// take returns the part of p that belongs to the head.
func (s *stream) take(p []byte) (head []byte) {
	s.hash.Write(p)
	n := min(int64(len(p)), max(s.headRoom-s.total, 0))
	s.total += int64(len(p))
	s.tail = append(s.tail, p[n:]...)
	if int64(len(s.tail)) > 2*s.tailRoom {
		s.tail = append(s.tail[:0], s.lastBytes()...)
	}
	return p[:n]
}

func (s *stream) lastBytes() []byte { return s.tail[max(int64(len(s.tail))-s.tailRoom, 0):] }

func (s *stream) sum() records.Sum {
	return records.Sum{Bytes: s.total, Kept: min(s.total, s.headRoom+s.tailRoom), SHA256: hex.EncodeToString(s.hash.Sum(nil))}
}

func (t *trail) stream(e *sable.Event) error {
	call := t.calls[e.CallID]
	if call == nil {
		call = streams{}
		t.calls[e.CallID] = call
	}
	s := call[e.Stream]
	if s == nil {
		s = newStream(t.log.limit)
		call[e.Stream] = s
	}
	offset := s.total
	for piece := range slices.Chunk(s.take(e.Data), maxPiece) {
		if t.open == s && len(t.waiting[len(t.waiting)-1].Data) < maxPiece {
			last := &t.waiting[len(t.waiting)-1]
			last.Data, t.size = append(last.Data, piece...), t.size+len(piece)
		} else {
			t.add(entry(e, records.KindStream, records.Stream{Stream: e.Stream, Offset: offset}, slices.Clone(piece)))
			t.open = s
		}
		offset += int64(len(piece))
	}
	if e.Stream == "stdin" {
		return t.flush() // to a shell it is a command, so it is recorded before it arrives
	}
	return t.flushSoon()
}

// endStreams queues the tails of the streams of an event's call, and returns their sums.
func (t *trail) endStreams(e *sable.Event) map[string]records.Sum {
	call, sums := t.calls[e.CallID], map[string]records.Sum{}
	delete(t.calls, e.CallID)
	for _, name := range slices.Sorted(maps.Keys(call)) {
		s := call[name]
		if tail := s.lastBytes(); len(tail) > 0 {
			t.add(entry(e, records.KindStream, records.Stream{Stream: name, Offset: s.total - int64(len(tail))}, tail))
		}
		sums[name] = s.sum()
	}
	return sums
}
