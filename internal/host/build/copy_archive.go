package build

import (
	"archive/tar"
	"errors"
	"io"
	"maps"
	"path"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
)

// unpack puts what an archive holds in dir, with its owners and modes. It does nothing with any other file.
func (d *destination) unpack(store Store, dir string, file *tree) (isArchive bool, err error) {
	content, err := file.root.Open()
	if err != nil {
		return false, err
	}
	defer content.Close()
	archive, h := openArchive(store, content)
	if h == nil {
		return false, nil
	}
	defer archive.Close()
	for err = d.makeFolders(dir); err == nil; {
		if err = d.unpackEntry(dir, h, archive); err == nil {
			h, err = archive.next()
		}
	}
	if errors.Is(err, io.EOF) {
		_, err = io.Copy(io.Discard, content) // it is checked at its end
	}
	if err != nil && !errors.Is(err, errdefs.ErrInvalid) {
		err = errdefs.Invalidf("cannot unpack %q (%w); get a new copy", file.name[1:], err)
	}
	return true, err
}

type archiveReader struct {
	*tar.Reader
	io.Closer
}

// openArchive returns the first entry too, or nil if r is no archive.
func openArchive(store Store, r io.Reader) (archiveReader, *tar.Header) {
	plain, err := store.Decompress(r)
	if err != nil {
		return archiveReader{}, nil
	}
	archive := archiveReader{tar.NewReader(plain), plain}
	h, err := archive.next()
	if err != nil {
		plain.Close()
		return archiveReader{}, nil
	}
	return archive, h
}

func (a archiveReader) next() (*tar.Header, error) {
	h, err := a.Next()
	if errors.Is(err, tar.ErrInsecurePath) { // unpackEntry judges that
		err = nil
	}
	return h, err
}

func (d *destination) unpackEntry(dir string, h *tar.Header, content io.Reader) error {
	locate := func(name string) (string, error) {
		if clean := path.Clean(strings.TrimLeft(name, "/")); clean == ".." || strings.HasPrefix(clean, "../") {
			return "", errdefs.Invalidf("the archive's entry %.120q points outside its folder; pack it again without that", name)
		}
		return d.inRealFolder(path.Join(dir, path.Join("/", name)))
	}
	name, err := locate(h.Name)
	if err != nil || name == "/" || h.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	e := &Entry{Header: *h, Open: func() (io.ReadCloser, error) { return io.NopCloser(content), nil }}
	maps.DeleteFunc(e.PAXRecords, func(key, _ string) bool { return !strings.HasPrefix(key, "SCHILY.xattr.") })
	switch h.Typeflag {
	case tar.TypeGNUSparse, tar.TypeCont:
		e.Typeflag = tar.TypeReg
	case tar.TypeLink:
		first, err := locate(h.Linkname)
		if err != nil {
			return err
		} else if d.placed[first] == nil || d.placed[first].IsDir() {
			return errdefs.Invalidf("the archive's entry %.120q is a hard link to a file that it lacks; pack it again", h.Name)
		} else if first == name { // tar was given the file twice
			return nil
		}
		e.Linkname = first[1:]
	}
	if d.placed[name].IsDir() && !e.IsDir() { // what it held is gone, and can be no parent
		maps.DeleteFunc(d.placed, func(inside string, _ *Entry) bool { return strings.HasPrefix(inside, name+"/") })
	}
	return d.putOwned(name, e)
}
