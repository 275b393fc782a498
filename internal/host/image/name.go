package image

import (
	"errors"
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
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
		return Name{}, errdefs.Invalidf("the image name host means this machine's own system; choose another name")
	}
	ref, err := name.ParseReference(text)
	if err != nil || termsafe.Line(text, 1024) != text {
		return Name{}, errdefs.Invalidf("%q is not an image name; write [REGISTRY/]NAME[:TAG][@DIGEST] with NAME in lower case", termsafe.Line(text, 200))
	}
	n := Name{Ref: ref, Short: ref.Name()}
	if rest, ok := strings.CutPrefix(n.Short, name.DefaultRegistry+"/"); ok {
		// Kept long where the short form would name another image.
		rest = strings.TrimPrefix(rest, "library/")
		if n.is(rest) {
			n.Short = rest
		}
	}
	return n, nil
}

// Full is the spelling that every runtime reads alike, such as docker.io/library/python:3.12-slim.
func (n Name) Full() string {
	if rest, ok := strings.CutPrefix(n.Ref.Name(), name.DefaultRegistry+"/"); ok {
		return "docker.io/" + rest
	}
	return n.Ref.Name()
}

// is reports whether text is another spelling of n.
func (n Name) is(text string) bool {
	other, err := name.ParseReference(text)
	return err == nil && other.Name() == n.Ref.Name()
}

// Failure words an error as one safe line, since its text may come from a
// registry or an archive, and gives it a class if it has none.
func (n Name) Failure(action string, err error) error {
	if !errors.Is(err, errdefs.ErrInvalid) && !errors.Is(err, errdefs.ErrUnsupported) {
		err = errdefs.Unavailablef("%w", err)
	}
	return fmt.Errorf("cannot %s %s: %w", action, n.Short, termsafe.Error(err, 600))
}
