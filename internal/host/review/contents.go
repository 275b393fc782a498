package review

import (
	"errors"
	"io/fs"
)

// ErrMissing means that a file's content is neither stored with the changes nor on the host.
var ErrMissing = errors.New("its content was not copied out of the sandbox")

// contents finds the code's version of the files of a sealed set.
type contents struct {
	blobs *walker
	host  *host
	// originals holds the changes to the host's files by those files' SHA-256. A file
	// that the code only moved can be read from its old place if it was not stored.
	originals map[string][]*Change
}

func (s *Set) openContents(h *host) (*contents, error) {
	blobs, err := s.openStored(blobsDir, 0o500)
	if err != nil {
		return nil, unreadable(s.ID(), err)
	}
	reader, err := h.reopen()
	if err != nil {
		return nil, errors.Join(err, blobs.close())
	}
	all := &contents{blobs: blobs, host: reader, originals: map[string][]*Change{}}
	for _, c := range s.Changes {
		if c.Old.isFile() && c.Old.SHA256 != "" {
			all.originals[c.Old.SHA256] = append(all.originals[c.Old.SHA256], c)
		}
	}
	return all, nil
}

func (all *contents) close() {
	_ = errors.Join(all.blobs.close(), all.host.close()) // they were only read
}

// stored reports whether the set itself holds c's file.
func (all *contents) stored(c *Change) bool {
	_, err := all.blobs.Root.Lstat(c.blob("new"))
	return !errors.Is(err, fs.ErrNotExist)
}

// find returns where c's file can be read, which is good until the next call.
func (all *contents) find(c *Change) (dirEntry, error) {
	if at, err := all.blobs.find(Name(c.blob("new"))); err != nil || at.info != nil {
		return at, err
	}
	for _, source := range all.originals[c.New.SHA256] {
		if at, err := all.host.find(source.Path); err == nil && at.holds(source.Old) {
			return at, nil
		}
	}
	return dirEntry{}, ErrMissing
}

// Missing returns the changes that cannot be applied, since the sandbox ended before their content was stored.
func (s *Set) Missing() (map[*Change]bool, error) {
	missing := map[*Change]bool{}
	if s.View != CopyBack {
		return missing, nil
	}
	a, err := s.newApplier(nil)
	if err != nil {
		return nil, err
	}
	defer a.close()
	for _, c := range s.Changes {
		if !c.New.isFile() {
			continue
		}
		if _, err := a.contents.find(c); errors.Is(err, ErrMissing) {
			_, staged := s.findStaged(a.host, c)
			missing[c] = !staged && a.host.stateOf(c) != Present
		}
	}
	return missing, nil
}
