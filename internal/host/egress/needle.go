package egress

import (
	"encoding/base64"
	"encoding/json"
	"iter"
	"math"
	"math/bits"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// byteSet is a set of bytes.
type byteSet [4]uint64

var everyByte = byteSet{math.MaxUint64, math.MaxUint64, math.MaxUint64, math.MaxUint64}

func setOf(members string) (s byteSet) {
	for _, c := range []byte(members) {
		s.add(c)
	}
	return s
}

func (s *byteSet) add(c byte) { s[c>>6] |= 1 << (c & 63) }

func (s *byteSet) has(c byte) bool { return s[c>>6]&(1<<(c&63)) != 0 }

func (s *byteSet) hasValue(r rune) bool { return 0 <= r && r < 256 && s.has(byte(r)) }

func (s *byteSet) addAll(others ...byteSet) {
	for _, other := range others {
		for i := range s {
			s[i] |= other[i]
		}
	}
}

func (s *byteSet) all() iter.Seq[byte] {
	return func(yield func(byte) bool) {
		for i, word := range s {
			for ; word != 0; word &= word - 1 {
				if !yield(byte(i<<6 + bits.TrailingZeros64(word))) {
					return
				}
			}
		}
	}
}

// A needle is one encoding of a secret. A reply holds it if it has a byte of
// each place in turn, each perhaps escaped, with only filler between them.
type needle struct {
	places []byteSet
	filler byteSet
	// shared is set if the first place also encodes what comes before the secret, and so says little.
	shared bool
}

// The kinds of filler. UTF-16 puts a NUL beside each ASCII character.
const (
	lineEnds   = "\r\n\x00"
	whiteSpace = lineEnds + " \t"
	separators = whiteSpace + ":,-"
)

// longSecret is the length from which a secret does not turn up by chance,
// even in the wrong case or with filler in it.
const longSecret = 12

// needlesFor returns the encodings of a value.
func needlesFor(value string) []needle {
	long := len(value) >= longSecret
	needles := []needle{literal(value, long)}
	if latin1 := asLatin1(value); latin1 != value { // as many servers read a header
		needles = append(needles, literal(latin1, long))
	}
	hexFiller := lineEnds
	if long {
		hexFiller = separators
		needles = append(needles, byteValues(value))
	}
	needles = append(needles, inRadix(value, 4, hexFiller, "0123456789abcdef", "0123456789ABCDEF")[0])
	needles = append(needles, inRadix(value, 5, lineEnds, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567")...)

	// What is put in base64 is often a JSON document or a query.
	quoted, _ := json.Marshal(value)
	inJSON := string(quoted[1 : len(quoted)-1])
	forms := []string{value, url.QueryEscape(value), inJSON, strings.ReplaceAll(inJSON, "/", `\/`)}
	slices.Sort(forms)
	const alnum = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
	for _, form := range slices.Compact(forms) {
		needles = append(needles, inRadix(form, 6, whiteSpace, alnum+"+/", alnum+"-_")...)
	}
	return needles
}

// needlesForBase64 returns the encodings of a value's base64, wherever in a longer text the value lies.
func needlesForBase64(value string) (needles []needle) {
	for skipped := range 3 {
		// These digits hold nothing of the text around it.
		inner := value[skipped:]
		if digits := base64.RawStdEncoding.EncodeToString([]byte(inner))[:len(inner)*8/6]; len(digits) >= longSecret {
			needles = append(needles, needlesFor(digits)...)
		}
	}
	return needles
}

func asLatin1(value string) string {
	var text []byte
	for _, c := range []byte(value) {
		text = utf8.AppendRune(text, rune(c))
	}
	return string(text)
}

// literal is the needle for a text itself. A loose one ignores case and line ends.
func literal(text string, loose bool) needle {
	n := needle{places: make([]byteSet, len(text))}
	if loose {
		n.filler = setOf(lineEnds)
	}
	for i, c := range []byte(text) {
		n.places[i].add(c)
		if lower := c | ' '; loose && 'a' <= lower && lower <= 'z' {
			n.places[i].add(c ^ ' ')
		}
	}
	return n
}

// byteValues is the needle for a list of decimal numbers, as Node shows a Buffer in JSON.
func byteValues(value string) needle {
	var digits []byte
	for _, c := range []byte(value) {
		digits = strconv.AppendInt(digits, int64(c), 10)
	}
	n := literal(string(digits), false)
	n.filler = setOf(separators)
	return n
}

// inRadix returns the needles for an encoding whose digits hold width bits: one for each
// bit of a digit at which the value can start. The digits at its ends may hold other bits too.
func inRadix(value string, width int, filler string, alphabets ...string) (needles []needle) {
	for lead := 0; len(needles) == 0 || lead != 0; lead = (lead + 8) % width {
		n := needle{filler: setOf(filler), shared: lead != 0}
		for start := -lead; start < 8*len(value); start += width {
			digit, free := 0, 0 // free has the bits that are not the value's
			for bit := start; bit < start+width; bit++ {
				digit, free = digit<<1, free<<1
				if bit < 0 || bit >= 8*len(value) {
					free |= 1
				} else {
					digit |= int(value[bit/8]>>(7-bit%8)) & 1
				}
			}
			var place byteSet
			for other := 0; other <= free; other++ {
				for _, alphabet := range alphabets {
					place.add(alphabet[digit|other&free])
				}
			}
			n.places = append(n.places, place)
		}
		needles = append(needles, n)
	}
	return needles
}

// advance returns how many places are filled once value follows the first filled, or 0 if it does not fit.
func (n *needle) advance(filled int, value rune) int {
	if n.places[filled].hasValue(value) {
		return filled + 1
	}
	if value < utf8.RuneSelf {
		return 0
	}
	var room [utf8.UTFMax]byte
	for _, c := range utf8.AppendRune(room[:0], value) {
		if filled == len(n.places) || !n.places[filled].has(c) {
			return 0
		}
		filled++
	}
	return filled
}
