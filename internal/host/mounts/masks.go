package mounts

import (
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/workspace/discover"
	"github.com/sable/sable/internal/workspace/policy"
)

// maxMasks keeps a sandbox's mounts far below the kernel's limit.
const maxMasks = 10000

// mask finds what to hide in installed software, which is bound with no gate: hidden names, sockets and pipes. It does
// not enter the folders of skip, which are relative to the mount, but asks the kernel for their sockets.
func (m *Mount) mask(all Policy, skip ...string) error {
	sockets, err := BoundSockets()
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(m.Host)
	if err != nil {
		return errdefs.Invalidf("cannot scan %q before mounting it: %v; check its permissions", m.Host, err)
	}
	defer root.Close()
	rules := policy.New(m.rules(all), policy.InRoot{Root: root})
	for again := true; again; { // a hidden link hides its target too, which may have been passed
		again, m.Masks = false, nil
		err = fs.WalkDir(os.DirFS(m.Host), ".", func(rel string, e fs.DirEntry, err error) error {
			switch {
			case errors.Is(err, fs.ErrNotExist) && e != nil:
				return nil
			case err != nil && (rel == "." || !errors.Is(err, fs.ErrPermission)):
				return err
			// What cannot be inspected might hold anything.
			case err != nil, e.Type()&(fs.ModeSocket|fs.ModeNamedPipe) != 0, rules.Judge(rel, e.Type()).Sight != policy.Shown:
				m.Masks = append(m.Masks, Mask{Path: rel, Dir: e.IsDir()})
				again = e.Type() == fs.ModeSymlink && discover.Link(root, rules, rel) || again
			case !slices.Contains(skip, rel):
				return nil
			}
			if e.IsDir() {
				return fs.SkipDir
			}
			return nil
		})
	}
	for _, socket := range sockets.Beneath(m.Host) {
		if !slices.ContainsFunc(m.Masks, func(mask Mask) bool { return inside(socket, mask.Path) }) {
			m.Masks = append(m.Masks, Mask{Path: socket})
		}
	}
	switch {
	case err != nil:
		return errdefs.Invalidf("cannot scan %q before mounting it: %v; check its permissions", m.Host, err)
	case len(m.Masks) > maxMasks:
		return errdefs.Invalidf("%q has more than %d entries to hide; keep the environment in a folder of its own", m.Host, maxMasks)
	}
	return nil
}
