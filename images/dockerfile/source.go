package dockerfile

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/build"
)

// At is [Read] for sable.Spec.Build. The Dockerfile is read whenever its image is out of date, so options can have no Source.
func At(dir string, options Options) (_ sable.BuildSource, err error) {
	if options.Source != nil {
		return nil, errdefs.Invalidf("a sandbox's Dockerfile is read more than once; name its file")
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if options.File, err = filepath.Abs(cmp.Or(options.File, filepath.Join(dir, "Dockerfile"))); err != nil {
		return nil, err
	}
	options.Args = maps.Clone(options.Args)
	return &build.Origin{
		Key:   fmt.Sprintf("%q %q %q %q", dir, options.File, options.Target, options.Args),
		Files: []string{options.File, options.File + ".dockerignore", filepath.Join(dir, ".dockerignore")},
		Read:  func() (sable.Recipe, error) { return Read(dir, options) },
	}, nil
}
