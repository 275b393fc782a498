package gitrepo

import (
	"bytes"
	"cmp"
	"compress/zlib"
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
	"io"
	"maps"
	"slices"
	"strings"
)

// A reftable is a file of sorted blocks: refs, then objects, then reflog entries, each with an index if it is long.

const (
	refBlock, objectBlock, logBlock, indexBlock = 'r', 'o', 'g', 'i'

	tableFooter = 5*8 + 4 // after a copy of the header
	maxUpdate   = 1 << 48
	// maxStack bounds the memory that the tables of one task take.
	maxStack   = 256 << 20
	recordCost = 192
)

// tableRecord is a ref or an entry of a reflog.
type tableRecord struct {
	deleted bool // it covers one in an earlier table
	id      ID
	target  string // of a symbolic ref
	from    ID
	event   [sha256.Size]byte // all of an entry but from, with the name of its ref
}

// table has the refs by name, and the entries of reflogs by their keys, which start with the name and a zero.
type table struct {
	first, last uint64 // the numbers of its updates
	refs, logs  map[string]tableRecord
}

// tableBlock is what is needed to check an index.
type tableBlock struct {
	kind     byte
	offset   int64
	lastKey  string
	children []tableBlock // of an index, as it describes them
}

// tableReader fails for good at the first thing that is malformed.
type tableReader struct {
	*table
	format
	*bytes.Reader
	room *int64
	bad  bool
}

func uint24(b []byte) int64 { return int64(b[0])<<16 | int64(b[1])<<8 | int64(b[2]) }

// readTable checks that git finds the same records whichever way it searches, and charges them to room.
func (f format) readTable(data []byte, room *int64) (*table, error) {
	header := int64(24)
	if bytes.HasPrefix(data, []byte("REFT\x02")) {
		header += 4
	}
	end := int64(len(data)) - header - tableFooter
	if end < header {
		return nil, errMalformed
	}
	t := &table{binary.BigEndian.Uint64(data[8:]), binary.BigEndian.Uint64(data[16:]), map[string]tableRecord{}, map[string]tableRecord{}}
	blockSize, footer := uint24(data[5:]), data[end+header:]
	if !bytes.Equal(data[:header], f.tableHeader(header > 24, blockSize, t.first, t.last)) || !bytes.HasPrefix(data[end:], data[:header]) ||
		crc32.ChecksumIEEE(data[end:len(data)-4]) != binary.BigEndian.Uint32(footer[40:]) || t.first > t.last || t.last > maxUpdate {
		return nil, errMalformed
	}
	r := &tableReader{table: t, format: f, room: room}
	var blocks []tableBlock
	for at, skip := int64(0), header; at+skip < end && !r.bad; skip = 0 {
		content, length := unpackBlock(data[at:end], skip, blockSize)
		if *room -= int64(len(content)) + recordCost; content == nil {
			return nil, errMalformed
		}
		block := tableBlock{kind: content[skip], offset: at}
		if n := len(blocks); n > 0 && blocks[n-1].kind == block.kind && block.kind != indexBlock {
			block.lastKey = blocks[n-1].lastKey
		}
		r.records(&block, content, skip+4)
		blocks, at = append(blocks, block), at+length
		r.check(*room >= 0)
	}
	if *room < 0 {
		return nil, errTooLarge
	} else if r.bad || !sectionsHold(blocks, footer) {
		return nil, errMalformed
	}
	return t, nil
}

// tableHeader names the hash function if it must, or if named is true.
func (f format) tableHeader(named bool, blockSize int64, first, last uint64) []byte {
	version, hash := int64(1), ""
	if f == sha256.Size {
		version, hash = 2, "s256"
	} else if named {
		version, hash = 2, "sha1"
	}
	header := binary.BigEndian.AppendUint32([]byte("REFT"), uint32(version<<24|blockSize))
	return append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(header, first), last), hash...)
}

// unpackBlock returns the block at the start of data, or nil, and how far off the next one is. skip is the length of the file's header, if it has that.
func unpackBlock(data []byte, skip, blockSize int64) (content []byte, length int64) {
	start := skip + 4
	if int64(len(data)) < start {
		return nil, 0
	}
	size := uint24(data[skip+1:])
	switch {
	case size < start+2:
		return nil, 0
	case data[skip] == logBlock:
		rest := bytes.NewReader(data[start:])
		z, err := zlib.NewReader(rest)
		if err == nil {
			content, err = readExactly(z, size-start, maxList)
		}
		if length = int64(len(data) - rest.Len()); err != nil || length > max(size, cmp.Or(blockSize, 4096)) { // git reads no further
			return nil, 0
		}
		return slices.Concat(data[:start], content), length
	case size > int64(len(data)) || blockSize > 0 && size > blockSize:
		return nil, 0
	case blockSize > 0 && size < int64(len(data)) && data[size] == 0: // padding
		return data[:size], blockSize
	}
	return data[:size], size
}

func (r *tableReader) check(ok bool) { r.bad = r.bad || !ok }

func (r *tableReader) number() int64 {
	n, err := readOffset(r)
	r.check(err == nil)
	return n
}

func (r *tableReader) text(length int64) string {
	r.check(length <= int64(r.Len()))
	if r.bad {
		return ""
	}
	text := make([]byte, length)
	_, _ = io.ReadFull(r, text) // it has so many
	return string(text)
}

// records reads those of a block, which begin at start. The block ends with the offsets at which a search may begin, and their count.
func (r *tableReader) records(block *tableBlock, content []byte, start int64) {
	last := int64(len(content)) - 2
	end := last - 3*int64(binary.BigEndian.Uint16(content[last:]))
	r.check(start < end && end < last && uint24(content[end:]) == start)
	if r.bad {
		return
	}
	r.Reader = bytes.NewReader(content[start:end])
	restarts, key := content[end:last], ""
	for r.Len() > 0 && !r.bad {
		if len(restarts) > 0 && uint24(restarts) == end-int64(r.Len()) {
			restarts, key = restarts[3:], ""
		}
		shared, more := r.number(), r.number()
		r.check(shared <= int64(len(key)))
		if r.bad {
			return
		}
		key = key[:shared] + r.text(more>>3)
		*r.room -= int64(len(key)) + recordCost
		r.check(key > block.lastKey && *r.room >= 0)
		block.lastKey = key
		r.value(block, more&7)
	}
	r.check(len(restarts) == 0)
}

// value reads what follows the block's last key. Git ends a name at a zero, so one with a zero in it would pass for another.
func (r *tableReader) value(block *tableBlock, variant int64) {
	key, record, size := block.lastKey, tableRecord{deleted: variant == 0}, int64(r.format)
	switch block.kind {
	case refBlock:
		r.check(uint64(r.number()) <= r.last-r.first && variant <= 3 && !strings.Contains(key, "\x00"))
		if variant == 3 {
			record.target = r.text(r.number())
		} else if variant > 0 {
			record.id = ID(r.text(size))
			r.text((variant - 1) * size) // what a tag leads to
		}
		r.refs[key] = record
	case logBlock:
		name, update, _ := strings.Cut(key, "\x00")
		r.check(len(update) == 8 && variant <= 1)
		if variant == 1 {
			record.from, record.id = ID(r.text(size)), ID(r.text(size))
			who, email, when := r.text(r.number()), r.text(r.number()), binary.BigEndian.AppendUint64(nil, uint64(r.number()))
			record.event = sha256.Sum256([]byte(strings.Join([]string{name, string(record.id), string(when), r.text(2), who, email, r.text(r.number())}, "\x00")))
		}
		r.logs[key] = record
	case indexBlock:
		block.children = append(block.children, tableBlock{offset: r.number(), lastKey: key})
	case objectBlock:
		if variant == 0 {
			variant = r.number()
		}
		for ; variant > 0 && !r.bad; variant-- {
			r.number()
		}
	default:
		r.bad = true
	}
}

// sectionsHold checks the order of the blocks, and that the footer and the indexes lead to each of them and nowhere else.
func sectionsHold(blocks []tableBlock, footer []byte) bool {
	take := func(kind byte) []tableBlock {
		n := 0
		for n < len(blocks) && blocks[n].kind == kind {
			n++
		}
		taken := blocks[:n]
		blocks = blocks[n:]
		return taken
	}
	field := func(i int) int64 { return int64(binary.BigEndian.Uint64(footer[8*i:])) }
	for _, section := range []struct {
		kind         byte
		start, index int64
	}{{refBlock, 0, field(0)}, {objectBlock, field(1) >> 5, field(2)}, {logBlock, field(3), field(4)}} {
		leaves, index := take(section.kind), []tableBlock(nil)
		if len(leaves) == 0 && section.start|section.index == 0 {
			continue
		} else if len(leaves) == 0 || leaves[0].offset != section.start {
			return false
		}
		if index = take(indexBlock); section.index == 0 {
			continue
		}
		top := slices.IndexFunc(index, func(b tableBlock) bool { return b.offset == section.index })
		if top < 0 || !leadsTo(index[top:], index, &leaves, 8) || len(leaves) > 0 {
			return false
		}
	}
	return len(blocks) == 0
}

// leadsTo takes from the start of leaves the blocks that the entries lead to, through at most depth levels of an index.
func leadsTo(entries, index []tableBlock, leaves *[]tableBlock, depth int) bool {
	for _, e := range entries {
		i, inIndex := slices.BinarySearchFunc(index, e.offset, func(b tableBlock, offset int64) int { return slot{offset: b.offset}.compare(offset) })
		switch {
		case inIndex && depth > 0 && index[i].lastKey == e.lastKey && leadsTo(index[i].children, index, leaves, depth-1):
		case !inIndex && len(*leaves) > 0 && (*leaves)[0].offset == e.offset && (*leaves)[0].lastKey == e.lastKey:
			*leaves = (*leaves)[1:]
		default:
			return false
		}
	}
	return true
}

// writeTable returns a table with one block, which sets at least one ref.
func (f format) writeTable(update uint64, refs map[string]ID) []byte {
	header := f.tableHeader(false, 0, update, update)
	block := append(slices.Clone(header), 0, 0, 0, 0)
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		n := len(name)<<3 | 1
		number := []byte{byte(n & 0x7f)} // as readOffset reads it
		for n >>= 7; n > 0; n >>= 7 {
			n--
			number = slices.Insert(number, 0, byte(0x80|n&0x7f))
		}
		block = append(append(append(block, 0), number...), name+"\x00"+string(refs[name])...)
	}
	block = append(block, 0, 0, byte(len(header)+4), 0, 1)
	binary.BigEndian.PutUint32(block[len(header):], refBlock<<24|uint32(len(block)))
	footer := slices.Concat(header, make([]byte, tableFooter-4))
	return slices.Concat(block, binary.BigEndian.AppendUint32(footer, crc32.ChecksumIEEE(footer)))
}
