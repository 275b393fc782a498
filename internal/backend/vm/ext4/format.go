package ext4

import (
	"crypto/rand"
	"encoding/binary"
	"io/fs"
)

// The offsets in this file are those of Documentation/filesystems/ext4 in Linux.
const (
	blockSize      = 4096
	groupSize      = 8 * blockSize // the blocks, and the most inodes, that a bitmap covers
	inodeSize      = 256
	descriptorSize = 32
	rootInode      = 2
	firstInode     = 11
	inlineSize     = 60 // of an inode's room for extents or a link's target
	inlineExtents  = 4
	leafExtents    = 340
	extentBlocks   = 32768
	maxLinks       = 65000
	labelSize      = 16
)

// SpecialBits are the flags of a mode as chmod takes them.
var SpecialBits = map[fs.FileMode]uint16{fs.ModeSetuid: 0o4000, fs.ModeSetgid: 0o2000, fs.ModeSticky: 0o1000}

var le = binary.LittleEndian

type volume struct {
	label string
	nodes []*Node // by inode, less one; nil for those that are reserved
	// In blocks:
	meta, data, total int64
	groups, perGroup  int64 // the latter in inodes
}

func (v *volume) descriptorBlocks() int64 { return divide(v.groups*descriptorSize, blockSize) }

// measure finds the fewest groups that hold everything.
func (v *volume) measure() {
	const perBlock = blockSize / inodeSize
	for v.groups = 1; ; v.groups++ {
		tableBlocks := divide(divide(int64(len(v.nodes)), v.groups), perBlock)
		v.perGroup, v.meta = tableBlocks*perBlock, 1+v.descriptorBlocks()+v.groups*(2+tableBlocks)
		if v.perGroup <= groupSize && v.meta+v.data <= v.groups*groupSize {
			v.total = max(v.meta+v.data, (v.groups-1)*groupSize+1)
			return
		}
	}
}

// metadata is the superblock, the descriptors, both bitmaps of each group, and all the inodes.
func (v *volume) metadata() []byte {
	out := make([]byte, v.meta*blockSize)
	v.superblock(out[1024:])
	bitmaps := 1 + v.descriptorBlocks()
	tables := bitmaps + 2*v.groups
	folders := make([]uint16, v.groups)
	for i, n := range v.nodes {
		if n == nil {
			continue
		}
		n.describe(out[tables*blockSize+int64(i)*inodeSize:], v.meta+n.first)
		if n.Mode.IsDir() {
			folders[int64(i)/v.perGroup]++
		}
	}
	for g := range v.groups {
		d, at := out[blockSize+g*descriptorSize:], bitmaps+2*g
		le.PutUint32(d[0x0:], uint32(at))
		le.PutUint32(d[0x4:], uint32(at+1))
		le.PutUint32(d[0x8:], uint32(tables+g*v.perGroup*inodeSize/blockSize))
		le.PutUint16(d[0xC:], mark(out[at*blockSize:], v.meta+v.data-g*groupSize, min(v.total-g*groupSize, groupSize)))
		le.PutUint16(d[0xE:], mark(out[(at+1)*blockSize:], int64(len(v.nodes))-g*v.perGroup, v.perGroup))
		le.PutUint16(d[0x10:], folders[g])
	}
	return out
}

// mark fills a bitmap whose first bits are used and whose bits from end on stand for nothing.
func mark(bitmap []byte, used, end int64) (free uint16) {
	for bit := range int64(groupSize) {
		if bit < used || bit >= end {
			bitmap[bit/8] |= 1 << (bit % 8)
		} else {
			free++
		}
	}
	return free
}

func (v *volume) superblock(s []byte) {
	const (
		sparseSuper2               = 0x200 // with no backups named, there are none
		hasXattrs                  = 0x8
		fileTypes, extents, flexBG = 0x2, 0x40, 0x200
		sparseSuper, largeFiles    = 0x1, 0x2
		manyFolders, readOnly      = 0x20, 0x1000
	)
	inodes := v.groups * v.perGroup
	for offset, value := range map[int]int64{
		0x00: inodes, 0x04: v.total, 0x0C: v.total - v.meta - v.data, 0x10: inodes - int64(len(v.nodes)),
		0x18: 2, 0x1C: 2, // blocks and clusters are 1024 << 2 bytes
		0x20: groupSize, 0x24: groupSize, 0x28: v.perGroup,
		0x38: 0xEF53 | 1<<16, // the magic number, and a clean state
		0x3C: 1, 0x4C: 1,     // go on after errors; the revision
		0x54: firstInode, 0x58: inodeSize,
		0x5C: sparseSuper2 | hasXattrs, 0x60: fileTypes | extents | flexBG, 0x64: sparseSuper | largeFiles | manyFolders | readOnly,
	} {
		le.PutUint32(s[offset:], uint32(value))
	}
	_, _ = rand.Read(s[0x68:0x78]) // it cannot fail
	copy(s[0x78:0x78+labelSize], v.label)
}

// kind returns the node's type as an inode and as a folder's entry spell it.
func (n *Node) kind() (mode uint16, entry byte) {
	switch {
	case n.Mode.IsDir():
		return 0x4000, 2
	case n.Mode&fs.ModeSymlink != 0:
		return 0xA000, 7
	case n.Mode&fs.ModeNamedPipe != 0:
		return 0x1000, 5
	case n.Mode&fs.ModeCharDevice != 0:
		return 0x2000, 3
	}
	return 0x8000, 1
}

func (n *Node) describe(inode []byte, first int64) {
	const hasExtents, extraSize = 0x80000, 32
	kind, _ := n.kind()
	for flag, bit := range SpecialBits {
		if n.Mode&flag != 0 {
			kind |= bit
		}
	}
	le.PutUint16(inode[0x00:], kind|uint16(n.Mode.Perm()))
	le.PutUint16(inode[0x02:], uint16(n.UID))
	le.PutUint16(inode[0x18:], uint16(n.GID))
	le.PutUint32(inode[0x78:], n.UID>>16|n.GID&^0xFFFF)
	if n.xattrs != nil {
		le.PutUint32(inode[0x68:], uint32(first+n.allBlocks()-1))
	}
	size := max(n.size(), int64(len(n.Target)))
	le.PutUint32(inode[0x04:], uint32(size))
	le.PutUint32(inode[0x6C:], uint32(size>>32))
	le.PutUint16(inode[0x1A:], uint16(min(n.links, maxLinks)))
	if n.Mode.IsDir() && n.links > maxLinks {
		le.PutUint16(inode[0x1A:], 1) // too many to count
	}
	le.PutUint32(inode[0x1C:], uint32(n.allBlocks()*(blockSize/512)))
	le.PutUint16(inode[0x80:], extraSize)
	seconds := max(n.ModTime.Unix(), 0)
	for i := range 3 { // of access, change and modification
		le.PutUint32(inode[0x08+4*i:], uint32(seconds))
		le.PutUint32(inode[0x84+4*i:], uint32(n.ModTime.Nanosecond())<<2|uint32((seconds-int64(int32(seconds)))>>32)&3)
	}
	room := inode[0x28 : 0x28+inlineSize]
	if !n.Mode.IsRegular() && n.content == nil { // a short link, or no content at all
		copy(room, n.Target)
		return
	}
	le.PutUint32(inode[0x20:], hasExtents)
	if n.leaves() == 0 {
		copy(room, extents(first, n.blocks(), inlineExtents))
		return
	}
	copy(room, extentHeader(1, inlineExtents, 1))
	le.PutUint32(room[16:], uint32(first+n.blocks()))
}

func extentHeader(entries, room, depth uint16) []byte {
	header := make([]byte, 12)
	for i, field := range []uint16{0xF30A, entries, room, depth} {
		le.PutUint16(header[2*i:], field)
	}
	return header
}

// extents describes one run of blocks.
func extents(first, count int64, room uint16) []byte {
	out := extentHeader(uint16(divide(count, extentBlocks)), room, 0)
	for done := int64(0); done < count; done += extentBlocks {
		out = le.AppendUint32(out, uint32(done))
		out = le.AppendUint32(out, uint32(min(count-done, extentBlocks)))
		out = le.AppendUint32(out, uint32(first+done))
	}
	return out
}

// listing is a folder's content. No entry crosses a block's end, so the last in each is stretched to it.
func listing(children []Child) (out []byte) {
	last := 0
	stretch := func() {
		out = append(out, make([]byte, -len(out)&(blockSize-1))...)
		le.PutUint16(out[last+4:], uint16(len(out)-last))
	}
	for _, c := range children {
		size := (8 + len(c.Name) + 3) &^ 3
		if len(out)%blockSize+size > blockSize {
			stretch()
		}
		last, out = len(out), append(out, make([]byte, size)...)
		le.PutUint32(out[last:], c.inode)
		le.PutUint16(out[last+4:], uint16(size))
		_, out[last+7] = c.kind()
		out[last+6] = byte(copy(out[last+8:], c.Name))
	}
	stretch()
	return out
}
