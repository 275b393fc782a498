package egress

import (
	"html"
	"slices"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	// maxNesting is how many escapes may lie within one another, as in JSON inside JSON.
	maxNesting = 3
	// maxEntity is longer than any HTML entity for a single character.
	maxEntity = 32
)

// reading is one way to take the text at some place: as a value, spelled by the bytes up to end.
// A value below 256 may be a byte or a character.
type reading struct {
	value rune
	end   int
}

// unescaper reads text without knowing how it was escaped.
type unescaper struct {
	text []byte
	// cut is set when a reading needed more than the text has so far.
	cut bool
}

// readings adds to found each way to take the text at i. The first is the byte itself.
func (u *unescaper) readings(found []reading, i, nesting int) []reading {
	if i >= len(u.text) {
		u.cut = true
		return found
	}
	own := len(found)
	level := own
	found = append(found, reading{rune(u.text[i]), i + 1})
	// What one escape gives may start the next, as %25 does in %252F.
	for ; nesting > 0 && level < len(found); nesting-- {
		next := len(found)
		for _, r := range found[level:next] {
			switch r.value {
			case '\\':
				found = u.backslash(found, r.end, nesting-1)
			case '%':
				found = u.percent(found, r.end)
			case '=':
				found = u.quotedPrintable(found, r.end)
			case '&':
				found = u.entity(found, r.end, nesting-1)
			case '+':
				found = append(found, reading{' ', r.end})
			}
		}
		found, level = dropRepeats(found, own, next), next
	}
	return found
}

// dropRepeats removes those of found[fresh:] that come earlier in found[own:].
func dropRepeats(found []reading, own, fresh int) []reading {
	kept := found[:fresh]
	for _, r := range found[fresh:] {
		if !slices.Contains(kept[own:], r) {
			kept = append(kept, r)
		}
	}
	return kept
}

// at returns 0 past the end.
func (u *unescaper) at(i int) byte {
	if i >= len(u.text) {
		u.cut = true
		return 0
	}
	return u.text[i]
}

// number reads from least to most digits.
func (u *unescaper) number(i int, base rune, least, most int) (r reading, ok bool) {
	for r.end = i; r.end < i+most; r.end++ {
		digit := base
		switch c := rune(u.at(r.end)); {
		case '0' <= c && c <= '9':
			digit = c - '0'
		case 'a' <= c && c <= 'f':
			digit = c - 'a' + 10
		case 'A' <= c && c <= 'F':
			digit = c - 'A' + 10
		}
		if digit >= base {
			break
		}
		r.value = r.value*base + digit
	}
	return r, r.end >= i+least
}

func (u *unescaper) addNumber(found []reading, i int, base rune, digits int) []reading {
	if r, ok := u.number(i, base, digits, digits); ok {
		return append(found, r)
	}
	return found
}

// skip returns the end of the longest spelling of c at i, or i if there is none. It works in room's spare capacity.
func (u *unescaper) skip(room []reading, i int, c rune, nesting int) int {
	end := i
	for _, r := range u.readings(room[len(room):], i, nesting) {
		if r.value == c {
			end = max(end, r.end)
		}
	}
	return end
}

// backslash reads what follows one in JSON and in the strings of most languages.
func (u *unescaper) backslash(found []reading, i, nesting int) []reading {
	switch c := u.at(i); c {
	case 'u':
		return u.unicode(found, i+1, nesting)
	case 'U':
		return u.addNumber(found, i+1, 16, 8)
	case 'x':
		return u.addNumber(found, i+1, 16, 2)
	case '0', '1', '2', '3':
		return u.addNumber(found, i, 8, 3)
	case 'n':
		return append(found, reading{'\n', i + 1})
	case 'r':
		return append(found, reading{'\r', i + 1})
	case 't':
		return append(found, reading{'\t', i + 1})
	}
	// Before punctuation, it stands for that punctuation.
	for _, r := range u.readings(found[len(found):], i, nesting) {
		if r.value >= 0 && r.value < utf8.RuneSelf && !isAlnum(byte(r.value)) {
			found = append(found, r)
		}
	}
	return found
}

// unicode reads what follows \u: four digits, a surrogate pair, or digits in braces.
func (u *unescaper) unicode(found []reading, i, nesting int) []reading {
	if u.at(i) == '{' {
		if r, ok := u.number(i+1, 16, 1, 6); ok && u.at(r.end) == '}' {
			return append(found, reading{r.value, r.end + 1})
		}
		return found
	}
	high, ok := u.number(i, 16, 4, 4)
	if !ok {
		return found
	}
	if !utf16.IsSurrogate(high.value) {
		return append(found, high)
	}
	if next := u.skip(found, high.end, '\\', nesting); next > high.end && u.at(next) == 'u' {
		if low, ok := u.number(next+1, 16, 4, 4); ok {
			return append(found, reading{utf16.DecodeRune(high.value, low.value), low.end})
		}
	}
	return found
}

// percent reads what follows % in a URL, or in what JavaScript's escape gives.
func (u *unescaper) percent(found []reading, i int) []reading {
	if u.at(i) == 'u' {
		return u.addNumber(found, i+1, 16, 4)
	}
	return u.addNumber(found, i, 16, 2)
}

// quotedPrintable reads what follows = in mail: a byte, or the line end of a wrapped line.
func (u *unescaper) quotedPrintable(found []reading, i int) []reading {
	if c := u.at(i); c == '\r' || c == '\n' {
		return append(found, reading{rune(c), i + 1})
	}
	return u.addNumber(found, i, 16, 2)
}

// entity reads what follows & in HTML and XML.
func (u *unescaper) entity(found []reading, i, nesting int) []reading {
	if digits := u.skip(found, i, '#', nesting); digits > i {
		base := rune(10)
		if c := u.at(digits); c == 'x' || c == 'X' {
			base = 16
			digits++
		}
		if r, ok := u.number(digits, base, 1, 8); ok {
			return append(found, reading{r.value, u.skip(found, r.end, ';', nesting)})
		}
		return found
	}
	nameEnd := i
	for nameEnd < i+maxEntity && isAlnum(u.at(nameEnd)) {
		nameEnd++
	}
	if end := u.skip(found, nameEnd, ';', nesting); nameEnd > i && end > nameEnd {
		plain := html.UnescapeString("&" + string(u.text[i:nameEnd]) + ";")
		if r, size := utf8.DecodeRuneInString(plain); size == len(plain) {
			return append(found, reading{r, end})
		}
	}
	return found
}
