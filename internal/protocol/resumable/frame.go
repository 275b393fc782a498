package resumable

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
)

// A frame lies between two delimiters, and holds none, so a reader that starts in
// the middle of one finds the next.
const (
	delimiter, escape = "\xc0", "\xdb"

	headerSize = 17
	sumSize    = 4
	maxPayload = 32 << 10
	maxEncoded = 2*(headerSize+maxPayload+sumSize) + 2
)

// The flags of a frame.
const (
	flagResend = 1 << iota // send again all that is not acknowledged, and answer even if that is nothing
	flagLast               // the stream ends at offset, and the payload is the trailer
)

type frame struct {
	flags   byte
	offset  uint64 // of the payload, in the sender's stream
	ack     uint64 // how much of the other stream has been read
	payload []byte
}

func (f *frame) appendTo(out []byte) []byte {
	plain := append(make([]byte, 0, headerSize+len(f.payload)+sumSize), f.flags)
	plain = binary.BigEndian.AppendUint64(plain, f.offset)
	plain = binary.BigEndian.AppendUint64(plain, f.ack)
	plain = append(plain, f.payload...)
	plain = binary.BigEndian.AppendUint32(plain, crc32.ChecksumIEEE(plain))
	plain = bytes.ReplaceAll(plain, []byte(escape), []byte(escape+"e"))
	plain = bytes.ReplaceAll(plain, []byte(delimiter), []byte(escape+"f"))
	return append(append(append(out, delimiter...), plain...), delimiter...)
}

// parse takes what lies between two delimiters.
func parse(encoded []byte) (f frame, ok bool) {
	plain := bytes.ReplaceAll(encoded, []byte(escape+"f"), []byte(delimiter))
	plain = bytes.ReplaceAll(plain, []byte(escape+"e"), []byte(escape))
	end := len(plain) - sumSize
	if end < headerSize || crc32.ChecksumIEEE(plain[:end]) != binary.BigEndian.Uint32(plain[end:]) {
		return f, false
	}
	return frame{plain[0], binary.BigEndian.Uint64(plain[1:]), binary.BigEndian.Uint64(plain[9:]), plain[headerSize:end]}, true
}

// atDelimiters is a bufio.SplitFunc.
func atDelimiters(data []byte, atEOF bool) (advance int, token []byte, err error) {
	if i := bytes.IndexByte(data, delimiter[0]); i >= 0 {
		return i + 1, data[:i], nil
	}
	if atEOF && len(data) > 0 {
		return len(data), data, nil
	}
	return 0, nil, nil
}
