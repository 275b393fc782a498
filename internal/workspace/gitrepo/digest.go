package gitrepo

import (
	"crypto/sha256"
	"io"
)

// Staged returns a digest of what an index stages, whatever times and inodes it has noted. It is "" if the index is malformed or split.
func (r *Repo) Staged(index *io.SectionReader) string {
	x, err := readIndex(r.format, index)
	if err != nil {
		return ""
	}
	sum := sha256.New()
	for x.done < x.count {
		start := x.offset
		if x.next() != nil {
			return ""
		}
		var more [2]byte
		if x.flags()&0x4000 != 0 {
			_, _ = index.ReadAt(more[:], start+int64(len(x.fixed))) // next has read past them
		}
		for _, part := range [][]byte{x.fixed[24:28], x.fixed[40:], more[:], x.name, {0}} {
			sum.Write(part)
		}
	}
	if found, err := x.extensions("link"); err != nil || found["link"] != nil {
		return ""
	}
	return string(sum.Sum(nil))
}
