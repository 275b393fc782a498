package service

import (
	"errors"
	"fmt"
	"time"
)

// The classes of the service's refusals, beside the library's and config.ErrExceedsTemplate. Match them with errors.Is.
var (
	ErrNoCommand  = errors.New("no such command")
	ErrNoTemplate = errors.New("no such template")
	ErrNotFound   = errors.New("no such port or record")
	ErrForbidden  = errors.New("only the operator may ask for that")
	ErrConflict   = errors.New("the sandbox's state does not allow that")
	ErrQuota      = errors.New("the tenant is at its quota")
	ErrOverloaded = errors.New("the server has no room")
	ErrServerDisk = errors.New("the server's disk is nearly full")

	ErrNoFile      = errors.New("no such file")
	ErrFileDenied  = errors.New("the file's permissions do not allow that")
	ErrSandboxDisk = errors.New("the sandbox's disk is full")
)

// ErrNoSandbox is the same whether there is none or it is another tenant's.
var ErrNoSandbox = errors.New("there is no such sandbox; list yours to see their IDs")

// ErrDraining is the answer to whatever Drain refuses or cuts short.
var ErrDraining = errors.New("the server is shutting down; try again when it is back")

// RateError refuses a request that is over its tenant's rate.
type RateError struct {
	Rate       float64
	RetryAfter time.Duration // whole seconds
}

func (e *RateError) Error() string {
	return fmt.Sprintf("you are over your rate of %g requests a second; slow down, or ask the operator to raise rate", e.Rate)
}
