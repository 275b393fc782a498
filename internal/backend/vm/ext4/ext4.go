// Package ext4 writes a tree as a read-only ext4 file system, which every kernel
// that Sable boots can mount. mke2fs could not: it copies one folder as it is,
// and fails at the first file that it may not read.
//
// All metadata comes first, then each file's blocks in one run.
package ext4

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"time"
)

// ErrChanged is for a file that is no longer what its Node says.
var ErrChanged = errors.New("changed while it was copied")

// Node is a folder, a regular file, a symbolic link, a FIFO, or the character device
// with the number 0. A file that is in several folders is a hard link.
type Node struct {
	Mode     fs.FileMode
	ModTime  time.Time
	UID, GID uint32
	Xattrs   map[string][]byte        // as getxattr returns them
	Children []Child                  // of a folder
	Target   string                   // of a link
	Size     int64                    // of a file
	Open     func() (*os.File, error) // of a file that is not empty

	inode, links uint32
	content      []byte // of a folder or a long link
	xattrs       []byte // a block, which follows all its others
	first        int64  // block, counted from the end of the metadata
}

// Child is an entry of a folder.
type Child struct {
	Name string
	*Node
}

// Write fills the empty file f, and returns the size of the file system. A tree can be written once.
func Write(ctx context.Context, f *os.File, root *Node, label string) (int64, error) {
	v := &volume{nodes: make([]*Node, firstInode-1), label: label}
	v.nodes[rootInode-1], root.inode = root, rootInode
	v.number(root, root)
	for _, n := range v.nodes {
		if n == nil {
			continue
		}
		if n.blocks() > leafExtents*extentBlocks {
			return 0, errors.New("a file is larger than 42 GiB")
		}
		n.first, n.xattrs = v.data, xattrBlock(n.Xattrs)
		v.data += n.allBlocks()
	}
	v.measure()
	if v.total > math.MaxUint32 {
		return 0, errors.New("the files are larger than 16 TiB")
	}
	if err := f.Truncate(v.total * blockSize); err != nil {
		return 0, err
	}
	if _, err := f.WriteAt(v.metadata(), 0); err != nil {
		return 0, err
	}
	for _, n := range v.nodes {
		if n == nil {
			continue
		}
		if err := errors.Join(ctx.Err(), n.write(f, v.meta+n.first)); err != nil {
			return 0, err
		}
	}
	return v.total * blockSize, nil
}

// number gives an inode to all that is beneath dir.
func (v *volume) number(dir, parent *Node) {
	dir.links = 2
	for _, c := range dir.Children {
		if c.inode == 0 {
			v.nodes = append(v.nodes, c.Node)
			c.inode = uint32(len(v.nodes))
		}
		c.links++
		if c.Mode.IsDir() {
			dir.links++
		} else if len(c.Target) >= inlineSize {
			c.content = []byte(c.Target)
		}
	}
	dir.content = listing(append([]Child{{".", dir}, {"..", parent}}, dir.Children...))
	for _, c := range dir.Children {
		if c.Mode.IsDir() {
			v.number(c.Node, dir)
		}
	}
}

// size is what the node keeps in blocks.
func (n *Node) size() int64 {
	if n.Mode.IsRegular() {
		return n.Size
	}
	return int64(len(n.content))
}

func (n *Node) blocks() int64 { return divide(n.size(), blockSize) }

// leaves is 1 for a node whose extents need a block, which follows its content.
func (n *Node) leaves() int64 {
	if n.blocks() > inlineExtents*extentBlocks {
		return 1
	}
	return 0
}

func (n *Node) allBlocks() int64 { return n.blocks() + n.leaves() + int64(len(n.xattrs))/blockSize }

func (n *Node) write(f *os.File, first int64) error {
	if _, err := f.WriteAt(n.xattrs, (first+n.allBlocks()-1)*blockSize); err != nil {
		return err
	}
	if n.leaves() > 0 {
		if _, err := f.WriteAt(extents(first, n.blocks(), leafExtents), (first+n.blocks())*blockSize); err != nil {
			return err
		}
	}
	if !n.Mode.IsRegular() || n.Size == 0 {
		_, err := f.WriteAt(n.content, first*blockSize)
		return err
	}
	source, err := n.Open()
	if err != nil {
		return err
	}
	defer source.Close()
	if _, err = f.Seek(first*blockSize, io.SeekStart); err == nil {
		_, err = io.CopyN(f, source, n.Size)
	}
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%s %w", source.Name(), ErrChanged)
	}
	return err
}

func divide(n, by int64) int64 { return (n + by - 1) / by }
