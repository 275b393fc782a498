// Package hook is how package inner reaches into package sable, which cannot import it.
package hook

import "github.com/sable/sable/internal/fault"

// Unwrap turns a *sable.Sandbox into an inner.Sandbox. Package sable sets it.
var Unwrap func(sandbox any) any

// ErrPaused refuses a call, a file call or a connection.
var ErrPaused error = paused{}

type paused struct{}

func (paused) Error() string { return "the sandbox is paused; resume it first" }
func (paused) Unwrap() error { return fault.ErrInvalid }
