// Package errdefs holds Sable's error classes. A class tells the caller what to
// do next; the message names the cause and the remedy.
//
// A message names an option by its field in sable.Spec, in braces:
//
//	errdefs.Invalidf("%s is too small; give {Limits.Memory} 16m or more", size)
//
// Error gives the field, which suits a Go caller. Every other front end passes
// the error through its own [Spelling].
package errdefs

import "errors"

// The classes. Match them with errors.Is.
var (
	ErrInvalid     = errors.New("invalid request")
	ErrUnsupported = errors.New("not supported by this back end")
	ErrUnavailable = errors.New("not available on this machine")
	ErrLost        = errors.New("the sandbox is gone")
)

// What a file call in a sandbox can run into, beyond the errors of package fs.
var (
	ErrIsDir    = errors.New("is a directory")
	ErrNotDir   = errors.New("not a directory")
	ErrNotEmpty = errors.New("directory not empty")
	ErrReadOnly = errors.New("read-only file system")
	ErrNoSpace  = errors.New("no space left in the sandbox")
)

// ErrNoInterpreter ends the message about an interpreter that cannot be executed.
var ErrNoInterpreter = Invalidf("use an image that has it (for Python, {Python} names another)")

// Invalidf reports input that the caller must change.
func Invalidf(format string, args ...any) error { return Classf(ErrInvalid, format, args...) }

// Unsupportedf reports an option that needs another back end.
func Unsupportedf(format string, args ...any) error { return Classf(ErrUnsupported, format, args...) }

// Unavailablef reports something that the operator must set up or repair.
func Unavailablef(format string, args ...any) error { return Classf(ErrUnavailable, format, args...) }

// Lost reports a sandbox that has ended, so the caller needs a new one. It matches ErrLost.
type Lost struct{ Cause error }

func (e Lost) Error() string   { return e.Cause.Error() + "; open a new one" }
func (e Lost) Unwrap() []error { return []error{ErrLost, e.Cause} }

// Classf returns an error that matches class, without repeating the class in its
// message. The format must be a constant, since options are looked for in it.
func Classf(class error, format string, args ...any) error {
	return &classed{class, Spelling(nil).errorf(format, args...), format, args}
}

type classed struct {
	class, cause error
	format       string
	args         []any
}

func (e *classed) Error() string   { return e.cause.Error() }
func (e *classed) Unwrap() []error { return []error{e.class, e.cause} }
