package image

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/protocol"
)

// Without a writable root, scratch space covers protocol.FilledFolders. So a sandbox gets a copy of what an image has there.

// scratchList is the file beside a root that lists those entries. A root that has none lacks it.
const scratchList = "scratch"

// AddFile takes one entry of such a copy, each folder before what it holds. The header's names start with "/".
type AddFile = func(h *tar.Header, content io.Reader) error

// scratchEntry is a line of scratchList.
type scratchEntry struct {
	Folder  string `json:"folder"`
	Type    byte   `json:"type"`
	Path    []byte `json:"path"`
	Link    []byte `json:"link,omitempty"`
	Mode    int64  `json:"mode"`
	Size    int64  `json:"size,omitempty"`
	Time    int64  `json:"time"`
	Content string `json:"content,omitempty"` // beneath the store's layers
}

// copyMode is the mode of a copy that the code owns, and on which it is to have the rights of uid. It can change
// that mode, so the copy of a file that it may not read has no content.
func (a *attributes) copyMode(uid int, isDir bool) (mode int64, hasContent bool) {
	rights, needed := a.rights(uid), int64(mayRead)
	if isDir {
		needed = mayRun
	}
	if rights&needed == 0 {
		return 0, false
	}
	return rights<<6 | a.Mode&0o1077, true
}

// writeScratchList writes scratchList in dir, for a sandbox whose user owns what uid does.
func (t *tree) writeScratchList(dir string, uid int) error {
	var list bytes.Buffer
	lines, view := json.NewEncoder(&list), &tree{root: t.root.view(uid)}
	for _, folder := range protocol.FilledFolders {
		top := view.find(folder, kindDir)
		if top == nil || top == view.root {
			continue
		}
		top.walk(folder, func(name string, n *node) bool {
			e := scratchEntry{Folder: folder, Type: tar.TypeReg, Path: []byte(name), Time: n.time}
			mode, hasContent := n.attrs.copyMode(uid, n.kind == kindDir)
			switch e.Mode = mode; {
			case n.kind == kindDir:
				e.Type = tar.TypeDir
			case n.kind == kindSymlink:
				e.Type, e.Link = tar.TypeSymlink, []byte(n.target)
			case hasContent:
				e.Size, e.Content = n.size, filepath.Base(filepath.Dir(n.target))+"/"+filepath.Base(n.target)
			}
			if n != top {
				_ = lines.Encode(e) // neither its types nor a buffer can fail
			}
			return true
		})
	}
	if list.Len() == 0 {
		return nil
	}
	return os.WriteFile(filepath.Join(dir, scratchList), list.Bytes(), 0o600)
}

// Folders returns a function for backend.Info.ImageFolders, or nil if the image has nothing in them.
func (r *Ref) Folders() func(ctx context.Context, folders []string, add AddFile) error {
	if _, err := os.Stat(r.Beside(scratchList)); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return func(ctx context.Context, folders []string, add AddFile) error {
		list, err := os.Open(r.Beside(scratchList))
		if err != nil {
			return err
		}
		defer list.Close()
		for lines := json.NewDecoder(bufio.NewReader(list)); lines.More() && err == nil; {
			var e scratchEntry
			if err = errors.Join(lines.Decode(&e), ctx.Err()); err == nil && slices.Contains(folders, e.Folder) {
				err = r.store.addScratchEntry(e, add)
			}
		}
		return err
	}
}

func (s *Store) addScratchEntry(e scratchEntry, add AddFile) error {
	h := &tar.Header{Typeflag: e.Type, Name: string(e.Path), Linkname: string(e.Link), Mode: e.Mode, Size: e.Size, ModTime: time.Unix(e.Time, 0)}
	if e.Size == 0 {
		return add(h, nil)
	}
	content, err := os.Open(s.path("layers", e.Content))
	if err != nil {
		return err
	}
	defer content.Close()
	return add(h, content)
}

// ReadFolder gives add the same copy of a folder, from an archive that has the image's own owners and modes.
// The archive's first entry is the folder itself, under any name, and the others' names start with that.
func ReadFolder(archive io.Reader, folder string, add AddFile) error {
	entries, top, open := tar.NewReader(archive), "", map[string]bool{}
	place := func(name string) string { return path.Join(folder, strings.TrimPrefix(path.Join("/", name), top)) }
	for first := true; ; first = false {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		if first {
			top = path.Join("/", h.Name)
		}
		attrs, isDir := attributesOf(h), h.Typeflag == tar.TypeDir
		mode, hasContent := attrs.copyMode(codeID, isDir)
		shown := &tar.Header{Typeflag: h.Typeflag, Name: place(h.Name), Mode: mode, ModTime: h.ModTime}
		if !first && !open[path.Dir(shown.Name)] {
			continue
		}
		switch h.Typeflag {
		case tar.TypeDir:
			open[shown.Name] = hasContent
		case tar.TypeSymlink:
			shown.Linkname = h.Linkname
		case tar.TypeLink:
			shown.Linkname = place(h.Linkname)
		case tar.TypeReg:
			if hasContent {
				shown.Size = h.Size
			}
		default: // as in a root, there are no devices or FIFOs
			continue
		}
		if first {
			continue
		}
		if err := add(shown, entries); err != nil {
			return err
		}
	}
}
