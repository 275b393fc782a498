package review

import (
	"errors"
	"io/fs"
	"path"
	"slices"
)

// loan is a folder that has more permissions than its Mode for now.
type loan struct {
	Path Name        `json:"path"`
	Mode fs.FileMode `json:"mode"`
}

// lendOn lets a way through the host's folder write where the owner has made it
// read-only, as the code did. Each loan is noted first, for tidy.
func (s *Set) lendOn(host *way) error {
	if err := host.Back(); err != nil {
		return err
	}
	host.need, host.note = 0o700, func(all []loan) error { return save(s.dir, loansFile, all) }
	return nil
}

// tidy undoes what only an interrupted apply leaves in the host's folder: lent
// permissions, and one entry under the temporary name.
func (s *Set) tidy(host *way) error {
	if !s.Applying {
		return nil
	}
	var lent []loan
	if err := load(s.dir, loansFile, &lent); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return unreadable(s.ID(), err)
	}
	for _, l := range slices.Backward(lent) {
		if at, err := host.find(l.Path); err == nil && at.info != nil && at.info.Mode() == l.Mode|0o700 {
			_ = at.dir.Chmod(at.name, l.Mode) // as it worked before
		}
	}
	if err := s.lendOn(host); err != nil {
		return err
	}
	for _, c := range s.Changes {
		if dir, err := host.To(path.Dir(string(c.Path))); err == nil && c.New != nil {
			_ = dir.Remove(s.Temp) // most folders have none
		}
	}
	err := host.Back()
	host.need, host.note = 0, nil
	return err
}
