package egress

import "unicode/utf8"

// escapeStarts are the bytes that can start an escape.
const escapeStarts = `\%&=+`

// needleSet has a bit for each needle. Past 64 they share bits, which only lets more through a prefilter.
type needleSet uint64

func only(needle int) needleSet { return 1 << (needle % 64) }

// prefilter rules out, by a few look-ups, most of the places where no needle starts. It never rules out one where a needle does.
type prefilter struct {
	// second has, for each byte, those that can follow it at the start of a needle.
	second [256]byteSet
	// fits has, for each of the first offsets, the needles that can have a byte there if nothing is escaped.
	fits    [6][256]needleSet
	escapes byteSet
	// foreign has the needles that can start with a character beyond ASCII.
	foreign needleSet
}

func newPrefilter(needles []needle) *prefilter {
	s := &prefilter{escapes: setOf(escapeStarts)}
	for i, n := range needles {
		for c := range n.places[0].all() {
			s.fits[0][c] |= only(i)
			s.second[c].addAll(n.places[1], n.filler, s.escapes)
			if c >= utf8.RuneSelf {
				s.foreign |= only(i)
			}
		}
		// Filler can push any earlier place to an offset. Past the needle's end, anything can come.
		possible := n.filler
		for offset := 1; offset < len(s.fits); offset++ {
			if offset < len(n.places) {
				possible.addAll(n.places[offset])
			} else {
				possible = everyByte
			}
			for c := range possible.all() {
				s.fits[offset][c] |= only(i)
			}
		}
	}
	const hexDigits = "0123456789abcdefABCDEF"
	s.second['\\'], s.second['&'] = everyByte, everyByte
	s.second['%'].addAll(setOf(hexDigits + "u"))
	s.second['='].addAll(setOf(hexDigits))
	if s.fits[0][' '] != 0 {
		s.second['+'] = everyByte
	}
	return s
}

// next returns the first index from i at which a needle could start, or the text's length.
func (s *prefilter) next(text []byte, i int) int {
	for ; i+1 < len(text); i++ {
		c := text[i]
		if s.second[c].has(text[i+1]) && (s.escapes.has(c) || s.narrow(s.fits[0][c], text[i+1:]) != 0) {
			break
		}
	}
	return i
}

// starting returns the needles that could start with value, and go on with rest.
func (s *prefilter) starting(value rune, rest []byte) needleSet {
	if value < 0 || value >= utf8.RuneSelf { // it may fill several places
		return s.foreign
	}
	return s.narrow(s.fits[0][value], rest)
}

// narrow returns those of the needles that can have rest after their first place.
func (s *prefilter) narrow(needles needleSet, rest []byte) needleSet {
	for i, c := range rest[:min(len(rest), len(s.fits)-1)] {
		if needles == 0 || s.escapes.has(c) {
			break
		}
		needles &= s.fits[i+1][c]
	}
	return needles
}
