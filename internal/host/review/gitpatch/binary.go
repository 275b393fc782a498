package gitpatch

import (
	"compress/zlib"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

const (
	// digits are git's for base 85.
	digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
	// lineBytes is the most that a line encodes. Its first letter says how many it does.
	lineBytes = 52
)

// writeLiteral writes a side whole, deflated.
func writeLiteral(w io.Writer, s *Side) error {
	if _, err := fmt.Fprintf(w, "literal %d\n", s.size()); err != nil {
		return err
	}
	lines := &base85{w: w}
	deflate := zlib.NewWriter(lines)
	if err := s.copyTo(deflate); err != nil {
		return err
	}
	if err := errors.Join(deflate.Close(), lines.flush()); err != nil {
		return err
	}
	_, err := io.WriteString(w, "\n")
	return err
}

type base85 struct {
	w    io.Writer
	held []byte
}

func (b *base85) Write(p []byte) (int, error) {
	for _, c := range p {
		b.held = append(b.held, c)
		if len(b.held) == lineBytes {
			if err := b.flush(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

func (b *base85) flush() error {
	n := len(b.held)
	if n == 0 {
		return nil
	}
	line, padded := append(make([]byte, 0, 70), digits[9+n]), append(b.held, 0, 0, 0)
	for i := 0; i < n; i += 4 {
		value := binary.BigEndian.Uint32(padded[i:])
		for place := uint32(85 * 85 * 85 * 85); place > 0; place /= 85 {
			line = append(line, digits[value/place%85])
		}
	}
	b.held = padded[:0]
	_, err := b.w.Write(append(line, '\n'))
	return err
}
