package packages

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/textfile"
	"github.com/sable/sable/internal/host/mounts"
)

const (
	maxFile  = 8 << 20
	maxFiles = 64 // includes and all
)

// WithFiles adds the lines of requirements files, and of those that they include.
// A file in one of the writable folders may be a sandbox's work, so no link or
// include is followed out of that folder.
func (s Set) WithFiles(files, writable []string) (Set, error) {
	r := reader{writable: writable}
	s.Pip, s.Constraints = slices.Clip(s.Pip), slices.Clip(s.Constraints)
	for _, file := range files {
		if file == "" {
			return s, errdefs.Invalidf("the name of a requirements file is empty; give one, or leave it out")
		}
		if err := r.read(&s, &s.Pip, file, ""); err != nil {
			return s, err
		}
	}
	return s, nil
}

type reader struct {
	writable []string
	count    int
}

// read adds a file's lines to list. Unless within is empty, the file must lie there.
func (r *reader) read(s *Set, list *[]string, file, within string) error {
	r.count++
	if r.count > maxFiles {
		return errdefs.Invalidf("%s is one of more than %d requirements files; check whether they include each other", quoted(file), maxFiles)
	}
	if within == "" {
		within = mounts.WritableOnPath(file, r.writable)
	}
	data, err := mounts.ReadWithin(file, within, maxFile)
	if err != nil {
		return errdefs.Invalidf("cannot read the requirements in %s: %w; correct the path", quoted(file), err)
	}
	// A relative path is taken beside the file if it exists there, and otherwise in the working directory.
	locate := func(path string) (string, error) {
		if beside := filepath.Join(filepath.Dir(file), path); !filepath.IsAbs(path) && exists(beside) {
			path = beside
		}
		if _, err := mounts.ResolveWithin(path, within); err != nil {
			return "", errdefs.Invalidf("names a path that cannot be used: %w; correct it", err)
		}
		return path, nil
	}
	for number, line := range logicalLines(textfile.Decode(data)) {
		name, value := splitOption(line)
		into, includes := map[string]*[]string{"--requirement": &s.Pip, "--constraint": &s.Constraints}[name]
		if !includes || value == "" || strings.Contains(value, "://") {
			if line, err = parseLine(line, locate); err != nil {
				return errdefs.Invalidf("line %d of %s %w", number, quoted(file), err)
			}
			*list = append(*list, line)
			continue
		}
		value = strings.Trim(value, `"'`)
		if !filepath.IsAbs(value) {
			value = filepath.Join(filepath.Dir(file), value)
		}
		if err := r.read(s, into, value, within); err != nil {
			return err
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
