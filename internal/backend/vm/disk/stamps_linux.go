package disk

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"
	"io/fs"
	"os"
	"strings"
	"syscall"
)

// stamps are the paths that a disk depends on, and a digest of how they were
// before they were read. They follow the file system on the disk, so the two are
// replaced together: the paths, padding, the digest, and the length of the paths.
type stamps struct {
	paths  []byte
	digest hash.Hash
}

const footerSize = sha256.Size + 8

func newStamps(r *recipe) *stamps {
	s := &stamps{digest: sha256.New()}
	if r.watched {
		// The words make stale a disk of an earlier release, which has other owners, or stamps of its folders alone.
		fmt.Fprintf(s.digest, "every entry, with an owner, of %#v", r.trees)
	}
	return s
}

func (s *stamps) add(path string, info fs.FileInfo) {
	s.paths = append(append(s.paths, path...), 0)
	s.note(info.Sys().(*syscall.Stat_t))
}

func (s *stamps) note(st *syscall.Stat_t) {
	var fields []byte
	for _, field := range []int64{int64(st.Ino), st.Size, st.Mtim.Nano(), st.Ctim.Nano()} {
		fields = binary.LittleEndian.AppendUint64(fields, uint64(field))
	}
	s.digest.Write(fields)
}

func (s *stamps) write(f *os.File, at int64) error {
	const sector = 4096
	out := append(s.paths, make([]byte, -(len(s.paths)+footerSize)&(sector-1))...)
	_, err := f.WriteAt(binary.LittleEndian.AppendUint64(s.digest.Sum(out), uint64(len(out))), at)
	return err
}

// fresh reports whether the disk in f is whole, and still shows its sources.
func (r *recipe) fresh(f *os.File) bool {
	info, err := f.Stat()
	if err != nil {
		return false
	}
	footer, end := make([]byte, footerSize), info.Size()-footerSize
	if _, err := f.ReadAt(footer, end); err != nil {
		return false
	}
	length := binary.LittleEndian.Uint64(footer[sha256.Size:])
	if length > uint64(min(end, 1<<30)) {
		return false
	}
	paths := make([]byte, length)
	if _, err := f.ReadAt(paths, end-int64(length)); err != nil {
		return false
	}
	now := newStamps(r)
	for path := range strings.FieldsFuncSeq(string(paths), func(c rune) bool { return c == 0 }) {
		var st syscall.Stat_t
		if syscall.Lstat(path, &st) != nil {
			return false
		}
		now.note(&st)
	}
	return bytes.Equal(now.digest.Sum(nil), footer[:sha256.Size])
}
