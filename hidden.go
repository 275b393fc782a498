package sable

import (
	"errors"
	"io/fs"

	"github.com/sable/sable/internal/base/errdefs"
)

// A hidden file does not exist for the code. These tell whoever misses one why that may be.

const (
	hiddenCause               = "files of that name in the user's folders are hidden from the sandbox, as credentials are"
	hiddenRemedy errdefs.Text = "work without it, or ask the operator to pass what you need with {Env} or {Network.Secrets}, or to show it with {Hide} '!NAME'"
)

// hides goes by the path alone, so that it tells nothing of what the host's folder holds.
func (s *Sandbox) hides(file string) bool {
	m, rel := s.mountOf(file)
	return m != nil && m.HidesName(rel)
}

// explainHidden adds to the error of a file call.
func (s *Sandbox) explainHidden(file string, err error) error {
	if !errors.Is(err, fs.ErrNotExist) || !s.hides(s.absolute(file)) {
		return err
	}
	return errdefs.Classf(fs.ErrNotExist, "%w, and %s; %s", err, hiddenCause, hiddenRemedy)
}
