package gitrepo

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"
)

const maxPackObjects = 4 << 20

var errForged = errors.New("an object's content does not match its name")

// verifyLoose checks the file of one object.
func (f format) verifyLoose(id ID, content *io.SectionReader) (kind, error) {
	file := bufio.NewReader(fromStart(content))
	k, size, body, err := openLoose(file)
	if err != nil {
		return 0, err
	}
	if actual, err := f.hashObject(k, size, body); err != nil {
		return 0, err
	} else if actual != id {
		return 0, errForged
	}
	return k, expectEnd(file)
}

// verifySum checks that a file ends in the hash of the rest, which it returns.
func (f format) verifySum(content *io.SectionReader) ([]byte, error) {
	r, h := fromStart(content), f.hash()
	if _, err := io.CopyN(h, r, content.Size()-int64(f)); err != nil {
		return nil, err
	}
	sum, err := readExactly(r, int64(f), int64(f))
	if err != nil || !bytes.Equal(sum, h.Sum(nil)) {
		return nil, errMalformed
	}
	return sum, nil
}

// packCount returns how many objects a pack says that it has.
func packCount(data *io.SectionReader) (int64, error) {
	var header [packHeaderSize]byte
	if _, err := data.ReadAt(header[:], 0); err != nil || string(header[:8]) != "PACK\x00\x00\x00\x02" {
		return 0, errMalformed
	}
	return int64(binary.BigEndian.Uint32(header[8:])), nil
}

// verify checks that the index tells the truth about every byte of the pack, and calls found for each object.
// Git copies the bytes between two offsets when it repacks, so there may be no gap or overlap either.
func (p *pack) verify(found func(ID, kind)) error {
	if err := p.verifySums(); err != nil {
		return err
	}
	slots, err := p.slots()
	if err != nil {
		return err
	}
	next, buffer := int64(packHeaderSize), make([]byte, 32<<10)
	for _, slot := range slots {
		if slot.offset != next {
			return errMalformed
		}
		id, k, end, err := p.hashAt(slot.offset, slots)
		if err != nil {
			return err
		}
		crc := crc32.NewIEEE()
		_, readErr := io.CopyBuffer(crc, io.NewSectionReader(p.data, next, end-next), buffer)
		name, nameErr := p.nameAt(slot.position)
		sum, sumErr := p.wordAt(p.sumsStart() + 4*slot.position)
		if err := cmp.Or(readErr, nameErr, sumErr); err != nil {
			return err
		} else if name != id || sum != crc.Sum32() {
			return errForged
		}
		found(id, k)
		next = end
	}
	if next != p.data.Size()-int64(p.format) {
		return errMalformed
	}
	return nil
}

func (p *pack) verifySums() error {
	if count, err := packCount(p.data); err != nil || count != p.count() {
		return errMalformed
	} else if count > maxPackObjects {
		return errTooLarge
	}
	sum, err := p.format.verifySum(p.data)
	if err != nil {
		return err
	}
	named := make([]byte, p.format)
	if _, err := p.index.ReadAt(named, p.index.Size()-2*int64(p.format)); err != nil || !bytes.Equal(named, sum) {
		return errMalformed
	}
	_, err = p.format.verifySum(p.index)
	return err
}

// slot is an object's offset in the pack, and its position in the index.
type slot struct{ offset, position int64 }

func (s slot) compare(offset int64) int { return cmp.Compare(s.offset, offset) }

// slots checks that a search of the index finds each name, and returns the objects in the pack's order.
func (p *pack) slots() ([]slot, error) {
	slots := make([]slot, p.count())
	var previous ID
	for i := range p.count() {
		name, nameErr := p.nameAt(i)
		offset, err := p.offsetAt(i)
		if low, high := p.bucket(name); nameErr != nil || err != nil || name <= previous || i < low || i >= high {
			return nil, errMalformed
		}
		slots[i], previous = slot{offset, i}, name
	}
	slices.SortFunc(slots, func(a, b slot) int { return a.compare(b.offset) })
	return slots, nil
}

// hashAt names the object at an offset, and says where its entry ends.
func (p *pack) hashAt(offset int64, slots []slot) (id ID, k kind, end int64, err error) {
	e, err := p.entry(offset)
	if err != nil {
		return "", 0, 0, err
	}
	body, err := p.inflate(e)
	if err != nil {
		return "", 0, 0, err
	} else if e.kind < offsetDelta {
		id, err = p.format.hashObject(e.kind, e.size, body)
		return id, e.kind, p.position(), err
	}
	if _, err := readExactly(body, e.size, maxInMemory); err != nil {
		return "", 0, 0, err
	} else if _, ok := slices.BinarySearchFunc(slots, e.base, slot.compare); !ok {
		return "", 0, 0, errMalformed
	}
	end = p.position()
	k, data, err := p.read(offset, maxInMemory)
	if err == nil {
		id, err = p.format.hashObject(k, int64(len(data)), bytes.NewReader(data))
	}
	return id, k, end, err
}
