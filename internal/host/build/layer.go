package build

import (
	"archive/tar"
	"bufio"
	"context"
	"io"
	"path"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// layerWriter makes a layer that is to lie over base. Each entry's folders come before it, as they are in base, since
// a runtime takes a folder's owner and mode from the topmost layer that has anything in it.
type layerWriter struct {
	archive *tar.Writer
	base    Files
	// owner has the folders that are made on the way to an entry.
	owner  owner
	placed map[string]*Entry
	linked map[string]string // where each Content of the current source is
}

// writeLayer stores what fill writes. It returns one layer, or none if that is nothing.
func (b *Builder) writeLayer(ctx context.Context, base Files, fill func(*layerWriter) error) ([]string, error) {
	w := &layerWriter{base: base, placed: map[string]*Entry{}, linked: map[string]string{}}
	id, err := b.addLayer(ctx, func(to io.Writer) error {
		buffered := bufio.NewWriterSize(to, 64<<10)
		w.archive = tar.NewWriter(buffered)
		if err := fill(w); err != nil {
			return err
		}
		if err := w.archive.Close(); err != nil {
			return err
		}
		return buffered.Flush()
	})
	if err != nil || len(w.placed) == 0 {
		return nil, err
	}
	return []string{id}, nil
}

// Stat answers for base with the layer so far over it.
func (w *layerWriter) Stat(name string) (*Entry, error) {
	if e := w.placed[name]; e != nil {
		return e, nil
	}
	return w.base.Stat(name)
}

// makeFolders takes a path with no link in it.
func (w *layerWriter) makeFolders(dir string) error {
	if dir == "/" || w.placed[dir].IsDir() {
		return nil
	}
	e, err := w.Stat(dir)
	switch {
	case isMissing(err):
		e = newFolder(0o755, w.owner)
	case err != nil:
		return err
	case !e.IsDir():
		return errdefs.Invalidf("%q is a file in the image, and a folder is needed there; remove it first, or choose another path", dir)
	}
	return w.put(dir, e)
}

// put adds an entry, at a path with no link on the way, after its folders.
func (w *layerWriter) put(name string, e *Entry) error {
	if strings.HasPrefix(path.Base(name), whiteoutPrefix) {
		return errdefs.Invalidf("an image cannot hold %q, since a name that starts with %s stands for a deletion; rename it or leave it out", name, whiteoutPrefix)
	}
	if err := w.makeFolders(path.Dir(name)); err != nil {
		return err
	}
	return w.write(name, e)
}

// putEmptied adds a folder that hides all that base has in it.
func (w *layerWriter) putEmptied(dir string, e *Entry) error {
	if err := w.put(dir, e); err != nil {
		return err
	}
	return w.write(path.Join(dir, opaqueMarker), textEntry(""))
}

// write adds an entry as it is.
func (w *layerWriter) write(name string, e *Entry) error {
	if old := w.placed[name]; old != nil && w.linked[old.Content] == name {
		delete(w.linked, old.Content)
	}
	w.placed[name] = e
	h := tar.Header{
		Typeflag: e.Typeflag, Name: name[1:], Linkname: e.Linkname, Mode: e.Mode & 0o7777, Uid: e.Uid, Gid: e.Gid,
		ModTime: e.ModTime.Truncate(time.Second), Devmajor: e.Devmajor, Devminor: e.Devminor, PAXRecords: e.PAXRecords,
	}
	switch first := w.linked[e.Content]; {
	case e.IsDir():
		h.Name += "/"
	case e.Typeflag != tar.TypeReg:
	case first != "":
		h.Typeflag, h.Linkname = tar.TypeLink, first[1:]
	default:
		if h.Size = e.Size; e.Content != "" {
			w.linked[e.Content] = name
		}
	}
	if err := w.archive.WriteHeader(&h); err != nil || h.Size == 0 {
		return err
	}
	content, err := e.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	_, err = io.Copy(w.archive, content)
	return err
}
