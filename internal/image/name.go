package image

import (
	"errors"
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inert"
)

// Name is an image's reference.
type Name struct {
	Ref name.Reference
	// Short is the one spelling that Docker shows, such as python:3.12-slim.
	Short string
}

// ParseName reads a reference as Docker does.
func ParseName(text string) (Name, error) {
	if text == "host" {
		return Name{}, fault.Invalidf("the image name host means this machine's own system; choose another name")
	}
	ref, err := name.ParseReference(text)
	if err != nil || inert.Line(text, 1024) != text {
		return Name{}, fault.Invalidf("%q is not an image name; write [REGISTRY/]NAME[:TAG][@DIGEST] with NAME in lower case", inert.Line(text, 200))
	}
	n := Name{Ref: ref, Short: ref.Name()}
	if rest, ok := strings.CutPrefix(n.Short, name.DefaultRegistry+"/"); ok {
		// Kept long where the short form would name another image.
		if rest = strings.TrimPrefix(rest, "library/"); n.is(rest) {
			n.Short = rest
		}
	}
	return n, nil
}

// is reports whether text is another spelling of n.
func (n Name) is(text string) bool {
	other, err := name.ParseReference(text)
	return err == nil && other.Name() == n.Ref.Name()
}

// Failure words an error as one safe line, since its text may come from a
// registry or an archive, and gives it a class if it has none.
func (n Name) Failure(action string, err error) error {
	if !errors.Is(err, fault.ErrInvalid) && !errors.Is(err, fault.ErrUnsupported) {
		err = fault.Unavailablef("%w", err)
	}
	return fmt.Errorf("cannot %s %s: %w", action, n.Short, oneLine{err})
}

type oneLine struct{ error }

func (e oneLine) Error() string { return inert.Line(e.error.Error(), 600) }
func (e oneLine) Unwrap() error { return e.error }
