package service

import (
	"errors"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/wire"
)

// Problem says what err means to a client. It is the one place where classes become codes.
func Problem(err error) *api.Problem {
	code := api.Internal
	var problem *api.Problem
	switch {
	case errors.As(err, &problem):
		return problem
	case errors.Is(err, sable.ErrLost):
		code = api.SandboxLost
	case errors.Is(err, sable.ErrUnsupported):
		code = api.Unsupported
	// Whatever a guest refuses is its tenant's affair, and no fault of the server's.
	case errors.Is(err, sable.ErrInvalid), errors.As(err, new(*wire.Failure)):
		code = api.InvalidRequest
	case errors.Is(err, sable.ErrUnavailable):
		code = api.Unavailable
	}
	return code.Errorf("%s", inert.Line(err.Error(), 2000))
}
