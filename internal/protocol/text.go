package protocol

import (
	"encoding/base64"
	"strings"
	"unicode/utf8"
)

// Text is a string that crosses JSON byte for byte. File names and arguments
// need not be UTF-8, and encoding/json would replace the bytes that are not.
type Text string

// rawPrefix starts the base64 form. No name or argument holds a NUL.
const rawPrefix = "\x00"

// MarshalText implements encoding.TextMarshaler.
func (t Text) MarshalText() ([]byte, error) {
	if utf8.ValidString(string(t)) && !strings.HasPrefix(string(t), rawPrefix) {
		return []byte(t), nil
	}
	return base64.StdEncoding.AppendEncode([]byte(rawPrefix), []byte(t)), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Text) UnmarshalText(b []byte) (err error) {
	if encoded, ok := strings.CutPrefix(string(b), rawPrefix); ok {
		b, err = base64.StdEncoding.DecodeString(encoded)
	}
	*t = Text(b)
	return err
}

// Texts converts a list of strings.
func Texts(list []string) []Text {
	out := make([]Text, len(list))
	for i, s := range list {
		out[i] = Text(s)
	}
	return out
}

// Strings converts one back.
func Strings(list []Text) []string {
	out := make([]string, len(list))
	for i, t := range list {
		out[i] = string(t)
	}
	return out
}
