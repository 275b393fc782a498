package errdefs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Spelling gives a front end's name for the option with that Go field, such as
// --memory for Limits.Memory. The nil Spelling gives the field.
type Spelling func(field string) string

// Text is a constant phrase that may name options in braces, as a format may.
// Never convert other text to it. As an argument of a format it is spelled too.
type Text string

// Text spells the options in a phrase.
func (s Spelling) Text(phrase Text) string {
	before, rest, _ := strings.Cut(string(phrase), "{")
	field, after, closed := strings.Cut(rest, "}")
	switch {
	case !closed:
		return string(phrase)
	case field == "" || field[0] < 'A' || field[0] > 'Z': // ordinary braces
		return before + "{" + s.Text(Text(rest))
	case s != nil:
		field = s(field)
	}
	return before + field + s.Text(Text(after))
}

// Message is err.Error() with the options spelled. Only formats and Texts are
// searched for them, so nothing that a user or a sandbox wrote is taken for one.
func (s Spelling) Message(err error) string {
	var wrapped []error
	switch e := err.(type) { //nolint:errorlint // this walks the tree itself
	case *classed:
		return s.errorf(e.format, e.args...).Error()
	case interface{ Unwrap() error }:
		wrapped = []error{e.Unwrap()}
	case interface{ Unwrap() []error }:
		wrapped = e.Unwrap()
	}
	// Any other wrapper repeats the messages of what it wraps, so each is swapped whole.
	// One that stands there twice may have been quoted, and is left as it is.
	text := err.Error()
	var plain, spelled []string
	for _, inner := range wrapped {
		if inner != nil {
			plain, spelled = append(plain, inner.Error()), append(spelled, s.Message(inner))
		}
	}
	if text == strings.Join(plain, "\n") { // errors.Join
		return strings.Join(spelled, "\n")
	}
	for i := range plain {
		if strings.Count(text, plain[i]) == 1 {
			text = strings.Replace(text, plain[i], spelled[i], 1)
		}
	}
	return text
}

func (s Spelling) errorf(format string, args ...any) error {
	format, args = s.Text(Text(format)), slices.Clone(args)
	for i, arg := range args {
		if phrase, ok := arg.(Text); ok {
			args[i] = s.Text(phrase)
		} else if err, ok := arg.(error); ok && s != nil {
			args[i] = errors.New(s.Message(err))
		}
	}
	return fmt.Errorf(format, args...)
}

// Options returns the fields of the options that err names.
func Options(err error) (fields []string) {
	Spelling(func(field string) string {
		fields = append(fields, field)
		return field
	}).Message(err)
	return fields
}

type spellingKey struct{}

// WithSpelling sets the spelling of texts that are not errors, such as a result's hint.
func WithSpelling(ctx context.Context, s Spelling) context.Context {
	return context.WithValue(ctx, spellingKey{}, s)
}

// SpellingOf returns what WithSpelling set, or nil.
func SpellingOf(ctx context.Context) Spelling {
	s, _ := ctx.Value(spellingKey{}).(Spelling)
	return s
}
