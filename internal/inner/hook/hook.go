// Package hook is how package inner reaches into package sable, which cannot import it.
package hook

import "github.com/sable/sable/internal/fault"

// Package sable sets these functions, and package inner gives them their types.
var Unwrap, ResolveLimits, AddRequirements, AddScriptDeps any

// The kinds of sable.Event that only a server causes. Each comes before the change, and sets no field.
const (
	EventPaused  = "paused"
	EventResumed = "resumed"
)

// ErrPaused refuses a call, a file call or a connection.
var ErrPaused error = paused{}

type paused struct{}

func (paused) Error() string { return "the sandbox is paused; resume it first" }
func (paused) Unwrap() error { return fault.ErrInvalid }
