package tools

import (
	"bytes"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// byteOrderMarks name the encodings that a file can declare. The longer of two that start alike comes first.
var byteOrderMarks = []struct {
	mark     string
	encoding encoding.Encoding
}{
	{"\xef\xbb\xbf", encoding.Nop},
	{"\xff\xfe\x00\x00", utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)},
	{"\x00\x00\xfe\xff", utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)},
	{"\xff\xfe", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)},
	{"\xfe\xff", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)},
}

// encodingOf returns a file's byte order mark, and the encoding of what follows it. With no mark, bytes stay as they are.
func encodingOf(start []byte) (mark string, _ encoding.Encoding) {
	for _, m := range byteOrderMarks {
		if bytes.HasPrefix(start, []byte(m.mark)) {
			return m.mark, m.encoding
		}
	}
	return "", encoding.Nop
}

// binary takes text in an 8-bit encoding, or with a few escape sequences, for text.
func binary(start []byte) bool {
	start = start[:min(len(start), maxFileText)]
	controls := 0
	for _, b := range start {
		if b < '\t' || b > '\r' && b < ' ' && b != 0x1b {
			controls++
		}
	}
	return bytes.IndexByte(start, 0) >= 0 || controls*20 > len(start)
}
