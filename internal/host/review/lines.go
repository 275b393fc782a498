package review

import (
	"bufio"
	"bytes"
	"hash/maphash"
	"io"
)

const (
	// sampleSize is how much of a file is compared.
	sampleSize = 256 << 10
	// maxLines bounds the memory that the refused files' lines take.
	maxLines = 1 << 20
)

// lineSet holds the hashes of the lines of some files.
type lineSet map[uint64]bool

var lineSeed = maphash.MakeSeed()

// resemblesRefused reports whether at least half of c's old file would be left only in
// refused files. That is what a move looks like after an edit.
func (o *order) resemblesRefused(c *Change) bool {
	if !c.Old.isFile() {
		return false
	}
	for _, refused := range o.failed {
		if at, err := o.contents.find(refused); err == nil && len(o.refusedLines) < maxLines {
			o.refusedLines.add(at)
		}
	}
	o.failed = nil
	return o.resembles(c, o.refusedLines)
}

// resemblesHeld is resemblesRefused for the files that only wait, and came with c.
func (o *order) resemblesHeld(c *Change) bool {
	if !c.Old.isFile() {
		return false
	}
	lines, known := o.heldLines[c.Last]
	if !known {
		lines = lineSet{}
		for _, held := range o.held[c.Last] {
			if at, err := o.contents.find(held); err == nil && len(lines) < maxLines {
				lines.add(at)
			}
		}
		o.heldLines[c.Last] = lines
	}
	return o.resembles(c, lines)
}

func (o *order) resembles(c *Change, others lineSet) bool {
	if len(others) == 0 {
		return false
	}
	staying := lineSet{}
	if c.New.isFile() {
		if at, err := o.contents.find(c); err == nil {
			staying.add(at)
		}
	}
	at, err := o.contents.host.find(c.Path)
	if err != nil {
		return false
	}
	var moved, total int
	eachLine(at, func(hash uint64, size int) {
		total += size
		if others[hash] && !staying[hash] {
			moved += size
		}
	})
	return moved > 0 && 2*moved >= total
}

// add adds the lines of a file.
func (l lineSet) add(at dirEntry) { eachLine(at, func(hash uint64, _ int) { l[hash] = true }) }

// eachLine passes on the lines at the start of a file, without the space around them. A file that cannot be read has none.
func eachLine(at dirEntry, each func(hash uint64, size int)) {
	file, err := at.open()
	if err != nil {
		return
	}
	defer file.Close()
	lines := bufio.NewScanner(io.LimitReader(file, sampleSize))
	lines.Buffer(nil, 2*sampleSize)
	for lines.Scan() {
		if line := bytes.TrimSpace(lines.Bytes()); len(line) > 0 {
			each(maphash.Bytes(lineSeed, line), len(line))
		}
	}
}
