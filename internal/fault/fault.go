// Package fault holds Sable's error classes. A class tells the caller what to
// do next; the message names the cause and the remedy.
package fault

import (
	"errors"
	"fmt"
)

// The classes. Match them with errors.Is.
var (
	ErrInvalid     = errors.New("invalid request")
	ErrUnsupported = errors.New("not supported by this back end")
	ErrUnavailable = errors.New("not available on this machine")
	ErrLost        = errors.New("the sandbox is gone")
)

// Invalidf reports input that the caller must change.
func Invalidf(format string, args ...any) error { return classf(ErrInvalid, format, args) }

// Unsupportedf reports an option that needs another back end.
func Unsupportedf(format string, args ...any) error { return classf(ErrUnsupported, format, args) }

// Unavailablef reports something that the operator must set up or repair.
func Unavailablef(format string, args ...any) error { return classf(ErrUnavailable, format, args) }

// Lostf reports a sandbox that has ended, so the caller needs a new one.
func Lostf(format string, args ...any) error { return classf(ErrLost, format, args) }

// classed matches its class without repeating the class in its message.
type classed struct {
	class, cause error
}

func classf(class error, format string, args []any) error {
	return &classed{class: class, cause: fmt.Errorf(format, args...)}
}

func (e *classed) Error() string   { return e.cause.Error() }
func (e *classed) Unwrap() []error { return []error{e.class, e.cause} }
