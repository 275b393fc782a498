package build

import (
	"archive/tar"
	"context"
	"errors"
	"path"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
)

// Copy puts files in the image, as a Dockerfile's COPY and ADD do. Of a folder it takes the content.
type Copy struct {
	Sources []Source
	// Dest is a folder if it ends with a slash or is one already. Links on the way to it are followed, within the image.
	Dest string
	// Chown is USER[:GROUP], by name or number. Without it the files keep their owners.
	Chown string
	// Chmod, if not nil, gives the mode of each file and folder.
	Chmod func(mode int64, isDir bool) int64
	// Link makes the layer as if nothing lay beneath it, so that it stays cached when earlier steps change.
	// Chown then takes only numbers.
	Link bool
}

// Source is files at a path, or else a URL.
type Source struct {
	From Files
	// Path may be a glob, which may match nothing.
	Path string
	// URL is fetched under the build's network rules. Checksum, if not empty, is its SHA-256 in hexadecimal.
	URL, Checksum string
	// Unpack takes what a tar archive holds, compressed or not, in place of the archive.
	Unpack bool
}

// gathered is one match of a Source.
type gathered struct {
	*tree
	Source
}

func (j *job) copy(ctx context.Context, c *Copy) (result Cached, err error) {
	var all []gathered
	for _, source := range c.Sources {
		trees, err := j.gatherSource(ctx, source)
		if err != nil {
			return result, err
		}
		for _, t := range trees {
			for _, m := range t.all() {
				if c.Chmod != nil && m.Typeflag != tar.TypeSymlink {
					m.Mode = c.Chmod(m.Mode, m.IsDir())
				}
			}
			all = append(all, gathered{t, source})
		}
	}
	dest, intoFolder := j.absolute(c.Dest), strings.HasSuffix(c.Dest, "/") || path.Base(c.Dest) == "." // which "" is too
	beneath := j.stack()
	if c.Link {
		beneath = ""
	}
	// The first key needs no look into another stage's files. The second holds when that stage has changed, and they have not.
	var keys []string
	for _, quick := range []bool{true, false} {
		parts := []any{"copy", beneath, dest, intoFolder, c.Chown}
		for _, g := range all {
			digest, err := g.digest(ctx, quick)
			if err != nil {
				return result, err
			}
			parts = append(parts, path.Base(g.name), g.Unpack, digest)
		}
		key := j.b.key(parts...)
		if cached, ok := j.recall(key); ok {
			for _, missed := range keys {
				err = j.b.Store.Remember(missed, cached)
			}
			return cached, err
		}
		keys = append(keys, key)
	}

	j.announce("")
	var base Files = oneFile{}
	if !c.Link {
		if base, err = j.Files(ctx); err != nil {
			return result, err
		}
	}
	o, err := ownerIn(base, c.Chown)
	if err != nil {
		return result, err
	}
	for _, g := range all {
		if g.URL != "" && g.root.Open == nil {
			if err := j.download(ctx, g.Source, g.root); err != nil {
				return result, err
			}
		}
	}
	result.Layers, err = j.b.writeLayer(ctx, base, func(w *layerWriter) error {
		w.owner = o
		to := &destination{layerWriter: w, path: dest, intoFolder: intoFolder, chown: c.Chown != ""}
		for _, g := range all {
			clear(w.linked)
			if err := to.take(j.b.Store, g); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return result, err
	}
	return j.remember(result, keys...)
}

func (j *job) gatherSource(ctx context.Context, source Source) (trees []*tree, err error) {
	if source.URL != "" {
		t, err := j.gatherURL(ctx, source)
		return []*tree{t}, err
	}
	names, err := glob(source.From, source.Path)
	if err != nil {
		return nil, err
	}
	var hidden []string
	for _, name := range names {
		t, err := j.gather(ctx, source.From, name)
		switch isMatch := name != path.Join("/", source.Path); {
		case isMatch && errors.Is(err, errHidden):
			hidden = append(hidden, name[1:])
		case isMatch && errors.Is(err, errAbsent):
		case err != nil:
			return nil, err
		default:
			trees = append(trees, t)
		}
	}
	j.noteHidden(hidden)
	return trees, nil
}

// destination is where a Copy puts its sources.
type destination struct {
	*layerWriter
	path       string
	intoFolder bool
	chown      bool
}

func (d *destination) take(store Store, g gathered) error {
	at, there, err := resolve(d, d.path)
	if err != nil {
		return err
	}
	if g.root.IsDir() {
		err := d.makeFolders(at)
		for _, m := range g.members {
			if err == nil {
				err = d.place(path.Join(at, m.rel), m.Entry)
			}
		}
		return err
	}
	if g.Unpack && g.root.Typeflag == tar.TypeReg {
		if isArchive, err := d.unpack(store, at, g.tree); isArchive || err != nil {
			return err
		}
	}
	if d.intoFolder || there.IsDir() {
		if g.name == "/" {
			return errdefs.Invalidf("the URL ends with no file's name; give one in the destination")
		}
		at = path.Join(at, path.Base(g.name))
	}
	return d.place(at, g.root)
}

// place puts an entry over what the image has, unless only one of the two is a folder. A link to a folder stays, and is followed.
func (d *destination) place(name string, e *Entry) error {
	name, err := d.inRealFolder(name)
	if err != nil {
		return err
	}
	old, err := d.Stat(name)
	switch {
	case isMissing(err):
	case err != nil:
		return err
	case e.IsDir() && !old.IsDir():
		if name, _, err = resolve(d, name); err != nil {
			return err
		}
		return d.makeFolders(name)
	case !e.IsDir() && old.IsDir():
		return errdefs.Invalidf("%q is a folder in the image, and what is copied there is not; remove it first, or choose another path", name)
	}
	return d.putOwned(name, e)
}

func (d *destination) inRealFolder(name string) (string, error) {
	dir := path.Dir(name)
	if d.placed[dir].IsDir() {
		return name, nil
	}
	dir, _, err := resolve(d, dir)
	return path.Join(dir, path.Base(name)), err
}

func (d *destination) putOwned(name string, e *Entry) error {
	if d.chown {
		e.Uid, e.Gid = d.owner.uid, d.owner.gid
	}
	return d.put(name, e)
}
