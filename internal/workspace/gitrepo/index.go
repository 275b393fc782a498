package gitrepo

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/sable/sable/internal/workspace/policy"
)

const (
	indexHeaderSize = 12
	maxIndexEntries = 8 << 20
	maxPath         = 4 << 10
	maxExtension    = 16 << 20 // of those that are read
)

// indexReader reads the entries of an index in order.
type indexReader struct {
	format  format
	content *io.SectionReader
	version uint32
	count   int
	r       *bufio.Reader
	cursor

	// These describe the entry that was read last, and are overwritten by the next.
	fixed []byte // all that comes before the name
	whole bool   // its name takes nothing from the one before
}

// cursor is a position between two entries.
type cursor struct {
	offset int64
	done   int    // how many entries lie before it
	name   []byte // of the last of those
}

func readIndex(f format, content *io.SectionReader) (*indexReader, error) {
	var header [indexHeaderSize]byte
	if _, err := content.ReadAt(header[:], 0); err != nil || string(header[:4]) != "DIRC" {
		return nil, errMalformed
	}
	x := &indexReader{format: f, content: content, version: binary.BigEndian.Uint32(header[4:]), fixed: make([]byte, 42+f)}
	count := binary.BigEndian.Uint32(header[8:])
	if x.version < 2 || x.version > 4 {
		return nil, errMalformed
	} else if count > maxIndexEntries {
		return nil, errTooLarge
	}
	x.count, x.r = int(count), bufio.NewReaderSize(nil, 16<<10)
	x.seek(cursor{offset: indexHeaderSize})
	return x, nil
}

func (x *indexReader) end() int64 { return x.content.Size() - int64(x.format) }

func (x *indexReader) seek(to cursor) {
	x.cursor = cursor{to.offset, to.done, append(x.name[:0], to.name...)}
	x.r.Reset(io.NewSectionReader(x.content, to.offset, max(x.end()-to.offset, 0)))
}

// ReadByte counts what it reads.
func (x *indexReader) ReadByte() (byte, error) {
	x.offset++
	return x.r.ReadByte()
}

func (x *indexReader) skip(n int64) {
	_, _ = x.r.Discard(int(n)) // the next read fails too, or the offset is past the end
	x.offset += n
}

func (x *indexReader) flags() uint16 { return binary.BigEndian.Uint16(x.fixed[40+x.format:]) }

func (x *indexReader) next() error {
	start, kept := x.offset, int64(0)
	if _, err := io.ReadFull(x.r, x.fixed); err != nil {
		return errMalformed
	}
	x.offset += int64(len(x.fixed))
	if x.flags()&0x4000 != 0 { // more flags follow
		x.skip(2)
	}
	if x.version == 4 {
		dropped, err := readOffset(x)
		if kept = int64(len(x.name)) - dropped; err != nil || kept < 0 {
			return errMalformed
		}
	}
	rest, err := x.r.ReadSlice(0)
	if err != nil {
		return errMalformed
	}
	x.offset += int64(len(rest))
	x.name, x.whole = append(x.name[:kept], rest[:len(rest)-1]...), kept == 0
	if len(x.name) > maxPath || int(x.flags()&0xfff) != min(len(x.name), 0xfff) {
		return errMalformed
	}
	if x.version < 4 {
		x.skip((start - x.offset) & 7)
	}
	x.done++
	return nil
}

// extensions returns those of the wanted extensions that follow the last entry.
func (x *indexReader) extensions(wanted ...string) (map[string][]byte, error) {
	found, at := map[string][]byte{}, x.offset
	for n := 0; at < x.end() && n < 64; n++ {
		var header [8]byte
		if _, err := x.content.ReadAt(header[:], at); err != nil {
			return nil, errMalformed
		}
		name, size := string(header[:4]), int64(binary.BigEndian.Uint32(header[4:]))
		if slices.Contains(wanted, name) {
			data, err := readAll(io.NewSectionReader(x.content, at+8, size), maxExtension)
			if err != nil || found[name] != nil {
				return nil, errMalformed
			}
			found[name] = data
		}
		at += 8 + size
	}
	if at != x.end() {
		return nil, errMalformed
	}
	return found, nil
}

var errBadPath = errors.New("it has a path that leaves the checkout or leads into .git")

// verifyIndex checks every path that git could read from an index.
func (f format) verifyIndex(content *io.SectionReader) error {
	x, err := readIndex(f, content)
	if err != nil {
		return err
	}
	var starts []uint32 // of each entry, or 0 if reading cannot start there
	nameless := false
	for x.done < x.count {
		start := uint32(x.offset)
		if err := x.next(); err != nil {
			return err
		} else if x.offset >= 1<<32 {
			return errTooLarge
		}
		if !x.whole {
			start = 0
		}
		starts = append(starts, start)
		name := x.name
		if x.mode() == treeMode { // a folder of a sparse index
			name = bytes.TrimSuffix(name, []byte("/"))
		}
		if len(x.name) == 0 {
			nameless = true
		} else if !staysInCheckout(name) {
			return errBadPath
		}
	}
	found, err := x.extensions("link", "IEOT", "REUC")
	if err != nil {
		return err
	} else if nameless && found["link"] == nil || !x.shortcutsHold(found["IEOT"], starts) {
		return errMalformed
	}
	return f.verifyResolved(found["REUC"])
}

// shortcutsHold checks the offsets from which git's threads read, since false ones would lead them to entries that were not checked.
func (x *indexReader) shortcutsHold(table []byte, starts []uint32) bool {
	var last [12]byte
	_, err := x.content.ReadAt(last[:], x.end()-int64(x.format)-12)
	if err == nil && string(last[:4]) == "EOIE" && int64(binary.BigEndian.Uint32(last[8:])) != x.offset {
		return false
	} else if table == nil {
		return true
	} else if len(table)%8 != 4 {
		return false
	}
	var done int64
	for block := range slices.Chunk(table[4:], 8) {
		if done >= int64(len(starts)) || starts[done] == 0 || starts[done] != binary.BigEndian.Uint32(block) {
			return false
		}
		done += int64(binary.BigEndian.Uint32(block[4:]))
	}
	return done == int64(len(starts))
}

// verifyResolved checks the paths of the conflicts that `git checkout -m` can bring back.
func (f format) verifyResolved(data []byte) error {
	for len(data) > 0 {
		fields := bytes.SplitN(data, []byte{0}, 5) // a path, three modes, and an object for each mode but 0
		if len(fields) < 5 {
			return errMalformed
		} else if !staysInCheckout(fields[0]) {
			return errBadPath
		}
		data = fields[4]
		for _, mode := range fields[1:4] {
			if string(mode) == "0" {
				continue
			} else if len(mode) != 6 || mode[0] != '1' || len(data) < int(f) {
				return errMalformed
			}
			data = data[f:]
		}
	}
	return nil
}

func staysInCheckout(name []byte) bool {
	if len(name) > 2 && name[1] == ':' && (name[2] == '/' || name[2] == '\\') || bytes.HasPrefix(name, []byte(`\`)) {
		return false
	}
	for part := range bytes.SplitSeq(name, []byte("/")) {
		if len(part) == 0 {
			return false
		}
		for part := range bytes.SplitSeq(part, []byte(`\`)) {
			mayBeSpecial := len(part) > 0 && (part[0] == '.' || part[0] >= 0x80 || part[0]|0x20 == 'g')
			if mayBeSpecial && (string(part) == "." || string(part) == ".." || policy.IsDotGit(string(part))) {
				return false
			}
		}
	}
	return true
}
