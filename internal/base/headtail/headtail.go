// Package headtail keeps a stream, or its two ends, in bounded memory.
package headtail

import (
	"fmt"
	"sync"
	"unicode/utf8"
)

// Buffer keeps the head and the tail of what is written to it. It is safe for
// concurrent use.
type Buffer struct {
	limit int

	mu    sync.Mutex
	head  []byte
	tail  []byte // at most twice its share, so that trimming is amortised
	total int64
}

// New returns a Buffer that keeps limit bytes.
func New(limit int) *Buffer { return &Buffer{limit: limit} }

// Write never fails.
func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total += int64(len(p))
	n := min(len(p), b.limit/2-len(b.head))
	b.head = append(b.head, p[:n]...)
	b.tail = append(b.tail, p[n:]...)
	if keep := b.limit - b.limit/2; len(b.tail) > 2*keep {
		b.tail = append(b.tail[:0], b.tail[len(b.tail)-keep:]...)
	}
	return len(p), nil
}

// Bytes returns what was kept and how much was written. A cut is marked in the
// text, and never splits a character.
func (b *Buffer) Bytes() (kept []byte, total int64, cut bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.bytes(), b.total, b.total > int64(b.limit)
}

// Take returns what was kept and starts afresh. A last character that has not
// arrived whole waits for the next call.
func (b *Buffer) Take() []byte {
	b.mu.Lock()
	all := b.bytes()
	whole := wholeCharacters(all)
	b.head, b.tail, b.total = nil, nil, int64(len(all)-len(whole))
	n := min(int(b.total), b.limit/2)
	b.head = append(b.head, all[len(whole):len(whole)+n]...)
	b.tail = append(b.tail, all[len(whole)+n:]...)
	b.mu.Unlock()
	return whole
}

func (b *Buffer) bytes() []byte {
	if b.total <= int64(b.limit) {
		return append(append([]byte(nil), b.head...), b.tail...)
	}
	head := wholeCharacters(b.head)
	tail := b.tail[len(b.tail)-(b.limit-b.limit/2):]
	for i := 1; i < utf8.UTFMax && len(tail) > 0 && !utf8.RuneStart(tail[0]); i++ {
		tail = tail[1:]
	}
	dropped := b.total - int64(len(head)+len(tail))
	return append(fmt.Appendf(append([]byte(nil), head...), "\n[... %d bytes cut ...]\n", dropped), tail...)
}

// wholeCharacters drops the start of a character from the end of p.
func wholeCharacters(p []byte) []byte {
	for i := len(p) - 1; i >= 0 && i > len(p)-utf8.UTFMax; i-- {
		if utf8.RuneStart(p[i]) {
			if !utf8.FullRune(p[i:]) {
				return p[:i]
			}
			break
		}
	}
	return p
}
