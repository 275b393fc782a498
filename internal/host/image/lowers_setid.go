package image

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/protocol"
)

// The host never has an image's set-id file, nor one with capabilities. They wait in an archive, which each sandbox
// unpacks in its own memory.
const (
	setIDFile = "setid.tar"
	// maxSetID bounds that archive. Past it the largest files go without their bits, which give nothing in a sandbox.
	maxSetID = 16 << 20
)

func (n *node) givesPrivileges() bool {
	return n.kind == kindFile && (n.attrs.Mode&0o6000 != 0 ||
		slices.ContainsFunc(n.attrs.Xattrs, func(x xattr) bool { return string(x.Name) == protocol.FileCapabilities }))
}

// privileged returns a folder with only such files and the folders on the way to them, and whether there are any.
func (n *node) privileged() (*node, bool) {
	kept := *n
	kept.children = nil
	for name, child := range n.children {
		has := child.givesPrivileges()
		if child.kind == kindDir {
			child, has = child.privileged()
		}
		if has && kept.children == nil {
			kept.children = map[string]*node{}
		}
		if has {
			kept.children[name] = child
		}
	}
	return &kept, kept.children != nil
}

// setIDPaths returns the paths of the files that fit the archive, and of the folders on the way to them.
func setIDPaths(root *node) map[string]bool {
	type file struct {
		path string
		size int64
	}
	var files []file
	costs := map[string]int64{} // of extended attributes
	root.walk("/", func(name string, n *node) bool {
		for _, x := range n.attrs.Xattrs {
			costs[name] += int64(len(x.Name) + len(x.Value))
		}
		if n.givesPrivileges() && !strings.Contains(name, "/"+whiteoutPrefix) {
			files = append(files, file{name, n.size})
		}
		return true
	})
	slices.SortStableFunc(files, func(a, b file) int { return cmp.Compare(a.size, b.size) })
	const page = 4096 // what an entry costs at least
	paths, room := map[string]bool{}, int64(maxSetID)
	for _, f := range files {
		var added []string
		for name := f.path; name != "/" && !paths[name]; name = path.Dir(name) {
			added, room = append(added, name), room-page-costs[name]
		}
		if room -= f.size; room < 0 {
			break
		}
		for _, name := range added {
			paths[name] = true
		}
	}
	return paths
}

func writeSetID(file string, root *node) error {
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	root, _ = root.privileged()
	buffered := bufio.NewWriter(f)
	archive, paths, linked := tar.NewWriter(buffered), setIDPaths(root), map[*attributes]string{}
	root.walk("/", func(name string, n *node) bool {
		if !paths[name] {
			return true
		}
		owned := n.attrs.owned(name)
		h := &tar.Header{Name: name[1:], Mode: n.attrs.Mode, Uid: owned.UID, Gid: owned.GID, ModTime: time.Unix(n.time, 0), PAXRecords: map[string]string{}}
		for name, value := range owned.Xattrs {
			h.PAXRecords["SCHILY.xattr."+name] = string(value)
		}
		switch first := linked[n.attrs]; {
		case n.kind == kindDir:
			h.Typeflag = tar.TypeDir
		case first != "":
			h.Typeflag, h.Linkname = tar.TypeLink, first
		default:
			h.Typeflag, h.Size, linked[n.attrs] = tar.TypeReg, n.size, h.Name
		}
		if err = archive.WriteHeader(h); err == nil && h.Size > 0 {
			err = copyFile(archive, n.target)
		}
		return err == nil
	})
	return errors.Join(err, archive.Close(), buffered.Flush(), f.Close())
}
