package egress

import (
	"bytes"
	"errors"
	"io"
	"slices"
)

const (
	// minMasked keeps a very short value from being masked by chance all over a reply.
	minMasked = 4
	// maxFiller bounds the filler between two places of a needle, such as a line end and an indent.
	maxFiller = 80
	// wrappedLine is the least that a line of wrapped base64 or hex is taken to hold.
	wrappedLine = 32
	// significantPlaces is how many places of a needle seldom match by chance.
	significantPlaces = 4
)

// masks finds secrets in a reply, in each of their encodings. What it finds is overwritten with as many asterisks,
// so lengths and ranges stay right. Only a whole secret counts: if parts did, code could find the rest by trial.
type masks struct {
	needles []needle
	*prefilter
}

// newMasks returns nil if there is nothing to look for.
func newMasks(needles []needle) *masks {
	if len(needles) == 0 {
		return nil
	}
	return &masks{needles, newPrefilter(needles)}
}

// text masks a whole text.
func (m *masks) text(s string) string {
	return string((&masker{masks: m}).feed([]byte(s), true))
}

// masker masks a stream. It holds back only bytes that could begin a secret, so that streamed events are not delayed.
type masker struct {
	*masks
	raw, masked []byte // the stream's recent bytes, before and after
	decided     int    // no secret that is yet to be found starts before this
	released    int    // how much of masked has been handed out

	// These are kept only to reuse their memory.
	candidates []candidate
	readings   []reading
}

// feed takes the next piece, and returns the bytes that may go on. They are valid until the next call.
func (m *masker) feed(piece []byte, last bool) []byte {
	m.readings = slices.Grow(m.readings[:0], 64) // nested escapes are read in its spare room
	drop := max(0, min(m.decided, m.released)-wrappedLine)
	m.raw = append(append(m.raw[:0], m.raw[drop:]...), piece...)
	m.masked = append(append(m.masked[:0], m.masked[drop:]...), piece...)
	from, released := m.decided-drop, m.released-drop

	m.decided, m.released = len(m.raw), len(m.raw)
	for i := m.next(m.raw, from); i < len(m.raw); i = m.next(m.raw, i+1) {
		found := m.searchAt(i)
		for j := i; j < found.end; j++ {
			if c := m.raw[j]; c != '\n' && c != '\r' && c != 0 {
				m.masked[j] = '*'
			}
		}
		if found.open && !last {
			m.decided = min(m.decided, i)
		}
		if found.hold && !last {
			m.released = min(m.released, max(i, released))
		}
	}
	return m.masked[released:m.released]
}

// finding is what starts at one index.
type finding struct {
	end  int  // of the longest secret, or 0
	open bool // more of the stream could complete one
	hold bool // and that is likely enough to wait for
}

func (m *masker) searchAt(start int) (found finding) {
	u := unescaper{text: m.raw}
	m.readings = u.readings(m.readings[:0], start, maxNesting)
	found.open, found.hold = u.cut, u.cut
	var possible needleSet
	for _, r := range m.readings {
		possible |= m.starting(r.value, m.raw[r.end:])
	}
	firsts := len(m.readings)
	for i := 0; i < len(m.needles) && possible != 0; i++ {
		if possible&only(i) == 0 {
			continue
		}
		n := &m.needles[i]
		m.candidates = m.candidates[:0]
		for _, r := range m.readings[:firsts] {
			if filled := n.advance(0, r.value); filled > 0 {
				m.extend(candidate{at: r.end, filled: filled})
			}
		}
		m.follow(n, firsts, &found)
	}
	return found
}

// candidate is a partial match: one way in which the text up to at can be the start of a needle.
type candidate struct {
	at, filled int
	// Since the last place was filled:
	fillers, lines int
}

func (m *masker) extend(t candidate) {
	if !slices.Contains(m.candidates, t) {
		m.candidates = append(m.candidates, t)
	}
}

// follow takes every candidate to its end. The earliest goes first, so candidates that meet are followed once.
// The first kept of m.readings are the caller's.
func (m *masker) follow(n *needle, kept int, found *finding) {
	for len(m.candidates) > 0 {
		earliest := 0
		for i, t := range m.candidates {
			if t.at < m.candidates[earliest].at {
				earliest = i
			}
		}
		t := m.candidates[earliest]
		m.candidates = slices.Delete(m.candidates, earliest, earliest+1)
		if t.filled == len(n.places) {
			found.end = max(found.end, t.at)
			continue
		}
		u := unescaper{text: m.raw}
		m.readings = u.readings(m.readings[:kept], t.at, maxNesting)
		if u.cut {
			found.open = true
			found.hold = found.hold || m.worthHolding(n, t)
		}
		for _, r := range m.readings[kept:] {
			if filled := n.advance(t.filled, r.value); filled > 0 {
				m.extend(candidate{at: r.end, filled: filled})
			}
			if !n.filler.hasValue(r.value) {
				continue
			}
			next := candidate{at: r.end, filled: t.filled, fillers: t.fillers + 1, lines: t.lines}
			if r.value == '\n' {
				next.lines++
			}
			if next.fillers <= maxFiller && next.lines <= 1 {
				m.extend(next)
			}
		}
	}
}

// worthHolding judges a candidate that has reached the end of the stream so far. An ordinary line or word often ends
// in what could begin a needle, and its reader may be waiting for it. If a secret does follow, the rest is still masked.
func (m *masker) worthHolding(n *needle, t candidate) bool {
	switch {
	case t.filled >= significantPlaces:
		return true
	case t.fillers == 0:
		return t.filled > 1 || !n.shared
	}
	end := t.at - t.fillers
	return end >= wrappedLine && !bytes.ContainsAny(m.raw[end-wrappedLine:end], whiteSpace)
}

// maskReader masks what it reads from src.
type maskReader struct {
	src io.Reader
	masker
	ready []byte
	err   error
}

func (r *maskReader) Read(p []byte) (int, error) {
	for len(r.ready) == 0 && r.err == nil && len(p) > 0 {
		var n int
		n, r.err = r.src.Read(p)
		// What is held back of a reply that was cut may be most of a secret, so it is dropped.
		r.ready = r.feed(p[:n], errors.Is(r.err, io.EOF))
	}
	if len(r.ready) == 0 {
		return 0, r.err
	}
	n := copy(p, r.ready)
	r.ready = r.ready[n:]
	return n, nil
}
