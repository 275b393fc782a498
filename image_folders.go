package sable

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/protocol"
)

// bareImages is the folder in SABLE_HOME with an empty file for each image that is known to have nothing to copy.
// To find that out again would cost a daemon or a cluster more requests at every start.
const bareImages = "bare-images"

// folderCopy is a copy of what the image has in protocol.FilledFolders, on its way to the scratch space that covers them.
type folderCopy struct {
	sandbox *Sandbox
	covered []string        // mounts, which hide the image's files
	kinds   map[string]byte // of what has been sent, by path
	room    int64           // what is left of the disk limit
	seen    bool            // the image has something, if only beneath a mount
	archive *tar.Writer
}

// copyImageFolders must come before any call, so that none of it counts as a change.
func (s *Sandbox) copyImageFolders(ctx context.Context) error {
	if s.info.ImageFolders == nil || s.spec.WritableRoot {
		return nil
	}
	c := &folderCopy{sandbox: s, kinds: map[string]byte{}, room: s.spec.Limits.Disk}
	for _, m := range slices.Concat(s.plan.Mounts, s.info.Copies) {
		c.covered = append(c.covered, s.plan.Places(m.Guest)...)
	}
	folders := slices.DeleteFunc(slices.Clone(protocol.FilledFolders), c.covers)
	for _, folder := range folders {
		c.kinds[folder] = tar.TypeDir
	}
	home, _ := statedir.Home() // with none, nothing is remembered
	mark := fmt.Sprintf("%x", sha256.Sum256([]byte(s.info.ImageID+" "+strings.Join(folders, " "))))
	if _, err := os.Stat(filepath.Join(home, bareImages, mark)); len(folders) == 0 || err == nil && home != "" {
		return nil
	}
	if err := c.send(ctx, folders); err != nil || c.seen || s.info.ImageID == "" {
		return err
	}
	if dir, err := statedir.Dir(bareImages); err == nil {
		_ = os.WriteFile(filepath.Join(dir, mark), nil, 0o600) // or the next start looks again
	}
	return nil
}

func (c *folderCopy) covers(name string) bool {
	return slices.ContainsFunc(c.covered, func(mount string) bool { return slashpath.Within(name, mount) })
}

func (c *folderCopy) send(ctx context.Context, folders []string) error {
	s := c.sandbox
	r, w := io.Pipe()
	read := make(chan struct{})
	go func() {
		defer close(read)
		buffered := bufio.NewWriterSize(w, protocol.Chunk)
		c.archive = tar.NewWriter(buffered)
		err := s.info.ImageFolders(ctx, folders, c.add)
		if err == nil {
			err = cmp.Or(c.archive.Close(), buffered.Flush())
		}
		w.CloseWithError(err)
	}()
	err := s.guest.Upload(ctx, &protocol.Request{Op: protocol.OpFill}, r)
	r.Close()
	<-read
	if err != nil {
		return fmt.Errorf("copying what the image %s has in %s: %w", s.isolation.Image, strings.Join(folders, ", "), err)
	}
	return nil
}

// add sends only what lies in a folder that it has sent, so no link can lead the guest into a mount.
func (c *folderCopy) add(h *tar.Header, content io.Reader) error {
	c.seen = true
	if c.kinds[path.Dir(h.Name)] != tar.TypeDir || c.kinds[h.Name] != 0 || c.covers(h.Name) {
		return nil
	}
	if h.Typeflag == tar.TypeLink && c.kinds[h.Linkname] != tar.TypeReg { // its content came under a name that is hidden
		h = &tar.Header{Typeflag: tar.TypeReg, Name: h.Name, ModTime: h.ModTime}
	}
	const block = 4096 // what any entry takes
	if c.room -= max(min(h.Size, maxBytes)+block-1, block) / block * block; c.room < 0 {
		return errdefs.Invalidf("it is more than the disk limit of %s; give a larger {Limits.Disk}, or {WritableRoot}, which needs no copy",
			bytesize.Format(c.sandbox.spec.Limits.Disk))
	}
	c.kinds[h.Name] = h.Typeflag
	if slashpath.Within(h.Name, protocol.Workspace) || slashpath.Within(h.Name, protocol.Home) && h.Typeflag != tar.TypeReg {
		c.sandbox.mayLoadCopies = true
	}
	err := c.archive.WriteHeader(h)
	if err == nil && h.Size > 0 {
		_, err = io.CopyN(c.archive, content, h.Size)
	}
	if errors.Is(err, io.EOF) { // which would pass for the end of the archive
		return io.ErrUnexpectedEOF
	}
	return err
}
