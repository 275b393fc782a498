package gitrepo

import (
	"bufio"
	"compress/zlib"
	"encoding/binary"
	"io"
	"io/fs"
	"slices"
)

const (
	offsetDelta kind = 6
	namedDelta  kind = 7

	packHeaderSize = 12
	namesStart     = 8 + 256*4 // in a pack's index
	maxDeltaDepth  = 4096      // git makes no longer chain
	maxCached      = 32 << 20
)

// pack is a pack with its index, which has version 2.
type pack struct {
	format      format
	data, index *io.SectionReader
	fanout      [256]uint32
	cache       *deltaCache
	// work is how many more bytes may be unpacked. A small pack can describe a vast amount.
	work int64

	section  *io.SectionReader // what buffered reads from
	buffered *bufio.Reader
	inflater io.ReadCloser
}

func openPack(f format, data, index *io.SectionReader, cache *deltaCache) (*pack, error) {
	p := &pack{format: f, data: data, index: index, cache: cache, work: 1<<30 + 2000*data.Size()}
	var start [namesStart]byte
	if _, err := index.ReadAt(start[:], 0); err != nil || string(start[:8]) != "\xfftOc\x00\x00\x00\x02" {
		return nil, errMalformed
	}
	for i := range p.fanout {
		p.fanout[i] = binary.BigEndian.Uint32(start[8+4*i:])
	}
	if !slices.IsSorted(p.fanout[:]) || index.Size() < p.largeStart()+2*int64(f) {
		return nil, errMalformed
	}
	return p, nil
}

func (p *pack) count() int64        { return int64(p.fanout[255]) }
func (p *pack) sumsStart() int64    { return namesStart + p.count()*int64(p.format) }
func (p *pack) offsetsStart() int64 { return p.sumsStart() + p.count()*4 }
func (p *pack) largeStart() int64   { return p.offsetsStart() + p.count()*4 }

func (p *pack) nameAt(i int64) (ID, error) {
	name := make([]byte, p.format)
	_, err := p.index.ReadAt(name, namesStart+i*int64(p.format))
	return ID(name), err
}

func (p *pack) wordAt(position int64) (uint32, error) {
	var word [4]byte
	_, err := p.index.ReadAt(word[:], position)
	return binary.BigEndian.Uint32(word[:]), err
}

func (p *pack) offsetAt(i int64) (int64, error) {
	small, err := p.wordAt(p.offsetsStart() + 4*i)
	if err != nil || small < 1<<31 {
		return int64(small), err
	}
	var large [8]byte
	_, err = p.index.ReadAt(large[:], p.largeStart()+8*int64(small-1<<31))
	return int64(binary.BigEndian.Uint64(large[:])), err
}

// bucket returns the positions in the index of the names with the same first byte.
func (p *pack) bucket(id ID) (low, high int64) {
	if id[0] > 0 {
		low = int64(p.fanout[id[0]-1])
	}
	return low, int64(p.fanout[id[0]])
}

func (p *pack) find(id ID) (offset int64, err error) {
	for low, high := p.bucket(id); low < high; {
		middle := (low + high) / 2
		switch name, err := p.nameAt(middle); {
		case err != nil:
			return 0, err
		case name == id:
			return p.offsetAt(middle)
		case name < id:
			low = middle + 1
		default:
			high = middle
		}
	}
	return 0, fs.ErrNotExist
}

// packEntry is the header of an object in a pack.
type packEntry struct {
	kind                     kind
	offset, body, size, base int64
}

func (p *pack) seek(offset int64) {
	p.section = io.NewSectionReader(p.data, 0, p.data.Size())
	_, _ = p.section.Seek(offset, io.SeekStart) // entry has checked it
	if p.buffered == nil {
		p.buffered = bufio.NewReader(nil)
	}
	p.buffered.Reset(p.section)
}

func (p *pack) position() int64 {
	at, _ := p.section.Seek(0, io.SeekCurrent) // never fails
	return at - int64(p.buffered.Buffered())
}

func (p *pack) entry(offset int64) (e packEntry, err error) {
	if offset < packHeaderSize || offset >= p.data.Size() {
		return e, errMalformed
	}
	p.seek(offset)
	first, err := p.buffered.ReadByte()
	e = packEntry{kind: kind(first >> 4 & 7), offset: offset, size: int64(first & 15)}
	for c, shift := first, 4; err == nil && c >= 0x80; shift += 7 {
		if shift > 46 {
			return e, errTooLarge
		}
		c, err = p.buffered.ReadByte()
		e.size |= int64(c&0x7f) << shift
	}
	switch {
	case err != nil, e.kind == 0, e.kind == 5:
		err = errMalformed
	case e.kind == offsetDelta:
		e.base, err = readOffset(p.buffered)
		e.base = offset - e.base
	case e.kind == namedDelta:
		name := make([]byte, p.format)
		if _, err = io.ReadFull(p.buffered, name); err == nil {
			e.base, err = p.find(ID(name))
		}
	}
	if err != nil {
		return e, errMalformed
	}
	e.body = p.position()
	return e, nil
}

// readOffset reads the kind of number that git uses for distances.
func readOffset(r io.ByteReader) (n int64, err error) {
	for range 8 {
		c, err := r.ReadByte()
		if n |= int64(c & 0x7f); err != nil || c < 0x80 {
			return n, err
		}
		n = (n + 1) << 7
	}
	return 0, errMalformed
}

func (p *pack) spend(size int64) error {
	if p.work -= size + 512; p.work < 0 {
		return errTooLarge
	}
	return nil
}

func (p *pack) inflate(e packEntry) (_ io.Reader, err error) {
	if err := p.spend(e.size); err != nil {
		return nil, err
	}
	if p.position() != e.body {
		p.seek(e.body)
	}
	if p.inflater == nil {
		p.inflater, err = zlib.NewReader(p.buffered)
	} else {
		err = p.inflater.(zlib.Resetter).Reset(p.buffered, nil)
	}
	if err != nil {
		return nil, errMalformed
	}
	return p.inflater, nil
}

func (p *pack) body(e packEntry, limit int64) ([]byte, error) {
	r, err := p.inflate(e)
	if err != nil {
		return nil, err
	}
	return readExactly(r, e.size, limit)
}

// read returns an object, with its deltas applied. The caller must not change it.
func (p *pack) read(offset, limit int64) (kind, []byte, error) {
	var deltas []packEntry
	o, found := p.cache.objects[cacheKey{p, offset}]
	for !found {
		e, err := p.entry(offset)
		if err != nil {
			return 0, nil, err
		} else if len(deltas) > maxDeltaDepth {
			return 0, nil, errTooLarge
		}
		if e.kind >= offsetDelta {
			deltas, offset = append(deltas, e), e.base
			o, found = p.cache.objects[cacheKey{p, offset}]
			continue
		}
		if o.data, err = p.body(e, limit); err != nil {
			return 0, nil, err
		}
		o.kind, found = e.kind, true
		p.cache.add(cacheKey{p, offset}, o)
	}
	for _, e := range slices.Backward(deltas) {
		delta, err := p.body(e, limit)
		if err == nil {
			o.data, err = applyDelta(o.data, delta, limit)
		}
		if err == nil {
			err = p.spend(int64(len(o.data)))
		}
		if err != nil {
			return 0, nil, err
		}
		p.cache.add(cacheKey{p, e.offset}, o)
	}
	return o.kind, o.data, nil
}

type cacheKey struct {
	pack   *pack
	offset int64
}

type object struct {
	kind kind
	data []byte
}

// deltaCache has the objects that were read last, since the next is often made from one of them.
type deltaCache struct {
	objects map[cacheKey]object
	size    int
}

func (c *deltaCache) add(key cacheKey, o object) {
	if c.size += len(o.data) + 128; c.objects == nil || c.size > maxCached {
		c.objects, c.size = map[cacheKey]object{}, len(o.data)
	}
	c.objects[key] = o
}

func applyDelta(base, delta []byte, limit int64) ([]byte, error) {
	baseSize, n := binary.Uvarint(delta)
	if n <= 0 || baseSize != uint64(len(base)) || len(delta) < 4 { // git takes no shorter one
		return nil, errMalformed
	}
	size, m := binary.Uvarint(delta[n:])
	if m <= 0 {
		return nil, errMalformed
	} else if size > uint64(limit) {
		return nil, errTooLarge
	}
	out := make([]byte, 0, size)
	for delta = delta[n+m:]; len(delta) > 0; {
		op := delta[0]
		delta = delta[1:]
		var piece []byte
		if op < 0x80 { // so many new bytes follow
			if op == 0 || int(op) > len(delta) {
				return nil, errMalformed
			}
			piece, delta = delta[:op], delta[op:]
		} else { // each bit stands for one byte of an offset and a length in the base
			var fields uint64
			for bit := range 7 {
				if op>>bit&1 == 0 {
					continue
				} else if len(delta) == 0 {
					return nil, errMalformed
				}
				fields, delta = fields|uint64(delta[0])<<(8*bit), delta[1:]
			}
			from, length := fields&0xffffffff, fields>>32
			if length == 0 {
				length = 1 << 16
			}
			if from+length > baseSize {
				return nil, errMalformed
			}
			piece = base[from : from+length]
		}
		if uint64(len(out)+len(piece)) > size {
			return nil, errMalformed
		}
		out = append(out, piece...)
	}
	if uint64(len(out)) != size {
		return nil, errMalformed
	}
	return out, nil
}
