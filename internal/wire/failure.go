package wire

import (
	"errors"
	"io/fs"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inert"
)

// ErrVersion means that host and guest are from different builds.
var ErrVersion = fault.Unavailablef("sable-guest is from another version of Sable; install both programs from one build, or correct SABLE_GUEST")

// ErrExposed answers a Survey on gVisor, if the code's user owns the stream.
var ErrExposed = fault.Unavailablef("on gVisor the code could open the guest's stream; start the guest as root, and have it change its user")

// classes are the errors whose identity crosses the wall, by their wire name.
var classes = map[string]error{
	"invalid":     fault.ErrInvalid,
	"unavailable": fault.ErrUnavailable,
	"version":     ErrVersion,
	"exposed":     ErrExposed,
	"not_exist":   fs.ErrNotExist,
	"exist":       fs.ErrExist,
	"permission":  fs.ErrPermission,
}

// Failure is an operation that the guest could not carry out.
type Failure struct {
	Classes []string
	Message string
}

// newFailure puts err in a form that can be sent.
func newFailure(err error) *Failure {
	f := &Failure{Message: inert.Line(err.Error(), 1000)}
	for name, class := range classes {
		if errors.Is(err, class) {
			f.Classes = append(f.Classes, name)
		}
	}
	return f
}

// Error is safe to print, whatever the guest sent.
func (f *Failure) Error() string { return inert.Line(f.Message, 1000) }

// Is matches the classes of the guest's error.
func (f *Failure) Is(target error) bool {
	for _, name := range f.Classes {
		if class, ok := classes[name]; ok && errors.Is(class, target) {
			return true
		}
	}
	return false
}
