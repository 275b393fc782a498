package gate

import (
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"io"
	"os"
	"sync"
	"sync/atomic"
)

// digest is the SHA-256 of the start of a file that is written from beginning to end. It spares the end of a call the reading of it all.
type digest struct {
	size     atomic.Int64 // of the file
	trailing atomic.Bool  // a goroutine is catching up with that

	mu     sync.Mutex
	hash   hash.Hash
	hashed int64
}

// trailers bounds the goroutines that hash large files while they are written.
var trailers = make(chan struct{}, 1)

// wrote is called after data has been written to a file at an offset. before is the file as it was.
func (known *file) wrote(fd int, before *stat, offset int64, data []byte) {
	const inline, worthTrailing = 256 << 10, 4 << 20
	if known == nil {
		return
	}
	if before.size == 0 {
		known.digest = &digest{hash: sha256.New()}
	}
	d := known.digest
	if d == nil {
		return
	}
	end := offset + int64(len(data))
	d.size.Store(end)
	if end <= inline && d.hashed == offset { // no goroutine has it yet
		d.hash.Write(data)
		d.hashed = end
	} else if end >= worthTrailing && !d.trailing.Load() {
		select {
		case trailers <- struct{}{}:
			d.trailing.Store(true)
			file, _ := os.Open(procPath(fd)) // without it, the call's end reads the file
			go d.trail(file)
		default:
		}
	}
}

func (d *digest) trail(file *os.File) {
	for file != nil && d.advance(file, d.size.Load()) {
	}
	file.Close()
	d.trailing.Store(false)
	<-trailers
}

var chunks = sync.Pool{New: func() any { return new([256 << 10]byte) }}

// advance hashes one more chunk before the offset end, and reports whether there was one.
func (d *digest) advance(file io.ReaderAt, end int64) bool {
	chunk := chunks.Get().(*[256 << 10]byte)
	defer chunks.Put(chunk)
	d.mu.Lock()
	defer d.mu.Unlock()
	n, _ := file.ReadAt(chunk[:max(min(end-d.hashed, int64(len(chunk))), 0)], d.hashed) // sum notices a file that is cut short
	d.hash.Write(chunk[:n])
	d.hashed += int64(n)
	return n > 0
}

// sum returns the hash of a file of that size, or "" if it cannot be read. file may be nil if the digest has it all. A nil digest has none of it.
func (d *digest) sum(file io.ReaderAt, size int64) string {
	if d == nil {
		d = &digest{hash: sha256.New()}
	}
	for file != nil && d.advance(file, size) {
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.hashed != size {
		return ""
	}
	return hex.EncodeToString(d.hash.Sum(nil))
}
