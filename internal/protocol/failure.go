package protocol

import (
	"errors"
	"io/fs"
	"slices"
	"syscall"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
)

// ErrVersion means that host and guest are from different builds.
var ErrVersion = errdefs.Unavailablef("sable-guest is from another version of Sable; install all its programs from one build, or correct SABLE_GUEST")

// ErrExposed answers a Survey on gVisor, if the code's user owns the stream.
var ErrExposed = errdefs.Unavailablef("on gVisor the code could open the guest's stream; start the guest as root, and have it change its user")

// ErrChanged refuses a write that would undo another's change to the file.
var ErrChanged = errors.New("something else keeps changing it; stop that, and try again")

// The guest cannot name an option, since the host takes none from its text. It wraps one of
// these instead, and the host spells its own copy of that one.
var (
	ErrOpenFiles    = errdefs.Invalidf("{Limits.OpenFiles}")
	ErrOtherBackend = errdefs.Unsupportedf("choose another {Backend}")
)

// classes are the errors that keep their identity from guest to host, by their wire name.
var classes = map[string]error{
	"invalid":     errdefs.ErrInvalid,
	"unavailable": errdefs.ErrUnavailable,
	"unsupported": errdefs.ErrUnsupported,
	"version":     ErrVersion,
	"exposed":     ErrExposed,
	"not_exist":   fs.ErrNotExist,
	"exist":       fs.ErrExist,
	"permission":  fs.ErrPermission,
	"changed":     ErrChanged,

	"no_interpreter": errdefs.ErrNoInterpreter,
	"open_files":     ErrOpenFiles,
	"other_backend":  ErrOtherBackend,

	"EISDIR":    errdefs.ErrIsDir,
	"ENOTDIR":   errdefs.ErrNotDir,
	"ENOTEMPTY": errdefs.ErrNotEmpty,
	"EROFS":     errdefs.ErrReadOnly,
	"ENOSPC":    errdefs.ErrNoSpace,
}

// errnos gives the class of each system error that the host tells apart. The number is not sent: the
// host's numbers may not be Linux's, and a sandbox's full disk must not pass for the host's.
var errnos = map[syscall.Errno]error{
	syscall.EISDIR: errdefs.ErrIsDir, syscall.ENOTDIR: errdefs.ErrNotDir, syscall.ENOTEMPTY: errdefs.ErrNotEmpty, syscall.EROFS: errdefs.ErrReadOnly,
	syscall.ENOSPC: errdefs.ErrNoSpace, syscall.EDQUOT: errdefs.ErrNoSpace, syscall.EFBIG: errdefs.ErrNoSpace,
}

// Failure is an operation that the guest could not carry out.
type Failure struct {
	Classes []string
	Message string
}

// newFailure puts err in a form that can be sent.
func newFailure(err error) *Failure {
	f := &Failure{Message: termsafe.Message(err.Error(), 1000)}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errors.Join(err, errnos[errno])
	}
	for name, class := range classes {
		if errors.Is(err, class) {
			f.Classes = append(f.Classes, name)
		}
	}
	return f
}

// Error is safe to print, whatever the guest sent.
func (f *Failure) Error() string { return termsafe.Message(f.Message, 1000) }

// Unwrap returns the classes of the guest's error.
func (f *Failure) Unwrap() (found []error) {
	for name, class := range classes {
		if slices.Contains(f.Classes, name) {
			found = append(found, class)
		}
	}
	return found
}
