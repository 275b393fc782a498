package sable

import "github.com/sable/sable/internal/fault"

// The classes of error. Match them with errors.Is. File calls also match
// fs.ErrNotExist, fs.ErrExist and fs.ErrPermission.
var (
	// ErrInvalid means that the caller must change the request.
	ErrInvalid = fault.ErrInvalid
	// ErrUnsupported means that an option needs another back end.
	ErrUnsupported = fault.ErrUnsupported
	// ErrUnavailable means that the operator must set something up or repair it.
	ErrUnavailable = fault.ErrUnavailable
	// ErrLost means that the sandbox has ended, so the caller needs a new one.
	ErrLost = fault.ErrLost
)
