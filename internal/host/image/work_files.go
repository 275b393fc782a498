package image

import (
	"archive/tar"
	"context"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/build"
)

// Files stacks layers, the lowest first.
func (w *Work) Files(ctx context.Context, layers []string) (build.Files, error) {
	if len(layers) > maxLayers {
		return nil, errdefs.Invalidf("the image would have more than %d layers; join some of its steps", maxLayers)
	}
	s, err := w.store.stack(ctx, w.store.longestStart(layers), layers)
	if err != nil {
		return nil, err
	}
	w.keep(s)
	return s, nil
}

// at follows no link.
func (s stacked) at(path string) *node {
	n := s.root
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if n = n.children[name]; n == nil {
			return nil
		}
	}
	return n
}

func (s stacked) Stat(path string) (*build.Entry, error) {
	n := s.at(path)
	if n == nil || n.kind == kindChar || n.kind == kindBlock {
		return nil, fs.ErrNotExist
	}
	e := entry{Kind: n.kind, Size: n.size, Time: n.time, attributes: *n.attrs}
	if n.kind == kindSymlink {
		e.Link = []byte(n.target)
	}
	return e.forBuild(n.target), nil
}

func (s stacked) List(path string) ([]string, error) {
	n := s.at(path)
	if n == nil {
		return nil, fs.ErrNotExist
	}
	return slices.Sorted(maps.Keys(n.children)), nil
}

// Entries lists a layer as its archive did, less its root.
func (w *Work) Entries(ctx context.Context, layer string) (all []*build.Entry, err error) {
	err = readIndex(ctx, w.store.path("layers", layerFolder(layer)), func(e entry, content string) error {
		if string(e.Path) != "." {
			all = append(all, e.forBuild(content))
		}
		return nil
	})
	return all, err
}

var typeFlags = map[kind]byte{
	kindDir: tar.TypeDir, kindFile: tar.TypeReg, kindSymlink: tar.TypeSymlink, kindHardLink: tar.TypeLink,
	kindChar: tar.TypeChar, kindBlock: tar.TypeBlock, kindFIFO: tar.TypeFifo,
}

// forBuild takes the path of a regular file's content.
func (e *entry) forBuild(content string) *build.Entry {
	b := &build.Entry{Header: tar.Header{
		Typeflag: typeFlags[e.Kind], Name: string(e.Path), Linkname: string(e.Link), Size: e.Size, ModTime: time.Unix(e.Time, 0),
		Mode: e.Mode, Uid: e.UID, Gid: e.GID, Devmajor: e.Major, Devminor: e.Minor,
	}}
	for _, x := range e.Xattrs {
		if b.PAXRecords == nil {
			b.PAXRecords = map[string]string{}
		}
		b.PAXRecords["SCHILY.xattr."+string(x.Name)] = string(x.Value)
	}
	if e.Kind == kindFile {
		b.Content, b.Open = content, func() (io.ReadCloser, error) { return os.Open(content) }
	}
	return b
}
