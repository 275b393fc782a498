package sable

import (
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/headtail"
)

// The classes of error. Match them with errors.Is.
var (
	// ErrInvalid means that the caller must change the request.
	ErrInvalid = errdefs.ErrInvalid
	// ErrUnsupported means that an option needs another back end.
	ErrUnsupported = errdefs.ErrUnsupported
	// ErrUnavailable means that the operator must set something up or repair it.
	ErrUnavailable = errdefs.ErrUnavailable
	// ErrLost means that the sandbox has ended, so the caller needs a new one.
	ErrLost = errdefs.ErrLost
)

// These say more about an error that matches ErrInvalid, as fs.ErrNotExist, fs.ErrExist and fs.ErrPermission do.
var (
	ErrIsDir         = errdefs.ErrIsDir         // a folder is where a file is needed
	ErrNotDir        = errdefs.ErrNotDir        // a file is where a folder is needed
	ErrNotEmpty      = errdefs.ErrNotEmpty      // a folder with entries is in the way; it also matches fs.ErrExist
	ErrReadOnly      = errdefs.ErrReadOnly      // the path is on a read-only mount
	ErrNoSpace       = errdefs.ErrNoSpace       // the sandbox's disk limit is reached
	ErrTooLarge      = headtail.ErrTooLarge     // the file is more than ReadFile holds
	ErrNoInterpreter = errdefs.ErrNoInterpreter // the language's interpreter could not be executed
	ErrBusy          = errdefs.Classf(ErrInvalid, "the interpreter is busy with another cell; wait for that, or name another interpreter")
)
