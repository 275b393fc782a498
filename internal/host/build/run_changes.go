package build

import (
	"archive/tar"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/protocol"
)

// keepChanges sorts the layer that a command wrote. It stores what belongs in a cache mount, and returns the layer, if
// any, with what belongs in the image.
func (j *job) keepChanges(ctx context.Context, layer string, root Root, mounts []*laidMount, oneID bool) ([]string, error) {
	all, err := j.b.Store.Entries(ctx, layer)
	if err != nil || len(all) == 0 {
		return nil, err
	}
	// A layer that cannot be stacked fails this step, and is never cached.
	if _, err := j.b.Store.Files(ctx, append(slices.Clone(root.Layers), layer)); err != nil {
		return nil, err
	}
	if len(mounts) == 0 && !oneID && !slices.ContainsFunc(all, isNetworkFile) {
		return []string{layer}, nil
	}
	if oneID {
		if err := j.guessOwners(ctx, all, root); err != nil {
			return nil, err
		}
	}
	if err := shareContent(all); err != nil {
		return nil, err
	}
	var kept []*Entry
	for _, e := range all {
		if m := mountOf(mounts, subject(e)); m != nil {
			m.changes = append(m.changes, e)
		} else if !isNetworkFile(e) {
			kept = append(kept, e)
		}
	}
	for _, m := range mounts {
		if err := j.keepCache(ctx, m); err != nil {
			return nil, err
		}
	}
	for _, m := range mounts {
		kept = withoutEmpty(kept, m.made)
	}
	return j.b.writeEntries(ctx, kept)
}

func (b *Builder) writeEntries(ctx context.Context, entries []*Entry) ([]string, error) {
	return b.writeLayer(ctx, oneFile{}, func(w *layerWriter) error {
		for _, e := range entries {
			if err := w.write(pathOf(e), e); err != nil {
				return err
			}
		}
		return nil
	})
}

func pathOf(e *Entry) string { return path.Join("/", e.Name) }

// subject returns the path that an entry of a layer makes, deletes or empties.
func subject(e *Entry) string {
	dir, base := path.Split(pathOf(e))
	if base == opaqueMarker {
		return path.Clean(dir)
	}
	return dir + strings.TrimPrefix(base, whiteoutPrefix)
}

func isNetworkFile(e *Entry) bool {
	name, inEtc := strings.CutPrefix(subject(e), "/etc/")
	return inEtc && slices.Contains(protocol.NetworkFiles, name)
}

// shareContent turns each hard link into a file with the same Content, since its other name may go to another layer.
func shareContent(entries []*Entry) error {
	byPath := map[string]*Entry{}
	for _, e := range entries {
		if e.Typeflag == tar.TypeLink {
			first := byPath[path.Join("/", e.Linkname)]
			if first == nil || first.IsDir() {
				return errdefs.Invalidf("%q is a hard link to a file that its layer lacks; make it a copy", pathOf(e))
			}
			name := e.Name
			*e = *first
			e.Name = name
		}
		byPath[pathOf(e)] = e
	}
	return nil
}

// withoutEmpty drops those of dirs, which has the deepest first, beneath which entries has nothing.
func withoutEmpty(entries []*Entry, dirs []string) []*Entry {
	for _, dir := range dirs {
		if !slices.ContainsFunc(entries, func(e *Entry) bool { return pathOf(e) != dir && slashpath.Within(pathOf(e), dir) }) {
			entries = slices.DeleteFunc(entries, func(e *Entry) bool { return e.IsDir() && pathOf(e) == dir })
		}
	}
	return entries
}

// guessOwners mends the layer of a sandbox with one id, in which all is root's. What was there keeps its owner, and what
// is new is the user's. Only a change of owner is lost.
func (j *job) guessOwners(ctx context.Context, entries []*Entry, root Root) error {
	before, err := j.b.Store.Files(ctx, root.Layers)
	if err != nil {
		return err
	}
	user, err := ownerIn(before, root.User)
	if err != nil {
		return err
	}
	for _, e := range entries {
		e.Uid, e.Gid = user.uid, user.gid
		if old, err := before.Stat(pathOf(e)); err == nil && old.IsDir() == e.IsDir() {
			e.Uid, e.Gid = old.Uid, old.Gid
		}
	}
	return nil
}
