package gitrepo

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"sort"
	"strconv"
	"strings"
)

const (
	treeMode    = 0o040000
	linkMode    = 0o120000
	gitlinkMode = 0o160000

	// markEvery is how many entries of an index lie between two whose position is remembered.
	markEvery   = 128
	maxMarkSize = 16 << 20
	maxReplaced = 1 << 20
	maxTree     = 16 << 20
)

// Tracked is what the index has for a path.
type Tracked struct {
	mode  uint32
	stage int
	ID    ID
	// Size is that of the file in the checkout, or 0.
	Size int64
}

// Mode returns the type and permissions that a checkout has. A submodule is a folder.
func (t Tracked) Mode() fs.FileMode {
	switch {
	case t.mode == treeMode || t.mode == gitlinkMode:
		return fs.ModeDir | 0o755
	case t.mode == linkMode:
		return fs.ModeSymlink | 0o777
	case t.mode&0o100 != 0:
		return 0o755
	}
	return 0o644
}

func (x *indexReader) mode() uint32 { return binary.BigEndian.Uint32(x.fixed[24:]) }

func (x *indexReader) entry() Tracked {
	return Tracked{mode: x.mode(), stage: int(x.flags() >> 12 & 3), ID: ID(x.fixed[40 : 40+x.format]), Size: int64(binary.BigEndian.Uint32(x.fixed[36:]))}
}

// Index finds paths in a repository's index. It keeps only a few positions in memory, and notices when the file changes.
type Index struct {
	*Repo
	own, shared indexFile
	// A split index deletes and replaces entries of the shared one, which it knows by their numbers.
	deleted  map[int]bool
	replaced map[int]Tracked
}

type indexFile struct {
	path  string
	stamp fs.FileInfo
	sum   string
	marks []cursor
}

// Index reads nothing yet.
func (r *Repo) Index() *Index {
	return &Index{Repo: r, own: indexFile{path: path.Join(r.Dir, "index")}}
}

// Find returns what is tracked at a path of the checkout. A folder is tracked if anything beneath it is.
func (ix *Index) Find(rel string) (found Tracked, ok bool) {
	s := ix.store()
	defer s.close()
	readers, err := ix.refresh(s)
	if err != nil {
		ix.own.stamp = nil
		return found, false
	}
	if name, t := ix.first(readers, rel); name == rel {
		return t, true
	} else if name, _ := ix.first(readers, rel+"/"); strings.HasPrefix(name, rel+"/") {
		return Tracked{mode: treeMode}, true
	}
	for dir := path.Dir(rel); dir != "." && dir != "/"; dir = path.Dir(dir) {
		if name, t := ix.first(readers, dir+"/"); name == dir+"/" { // a sparse index has one entry for the whole folder
			return s.inTree(t, rel[len(name):])
		} else if strings.HasPrefix(name, dir+"/") {
			break
		}
	}
	return found, false
}

// refresh opens the index, and the shared one if it is split.
func (ix *Index) refresh(s *store) ([]*indexReader, error) {
	own, changed, err := ix.own.open(s)
	if err == nil && changed {
		err = ix.readLink(own)
	}
	if err != nil || ix.shared.path == "" {
		return []*indexReader{own}, err
	}
	shared, _, err := ix.shared.open(s)
	return []*indexReader{own, shared}, err
}

// open reads all of the entries if the file has changed.
func (file *indexFile) open(s *store) (x *indexReader, changed bool, err error) {
	f, info, err := openFile(s.root, file.path)
	if err != nil {
		return nil, false, err
	}
	s.files = append(s.files, f)
	if x, err = readIndex(s.format, io.NewSectionReader(f, 0, info.Size())); err != nil {
		return nil, false, err
	}
	sum := make([]byte, s.format)
	if _, err := f.ReadAt(sum, x.end()); err != nil {
		return nil, false, err
	}
	if old := file.stamp; old != nil && os.SameFile(old, info) && old.Size() == info.Size() && old.ModTime().Equal(info.ModTime()) && file.sum == string(sum) {
		return x, false, nil
	}
	file.stamp, file.marks = nil, nil
	for size := 0; x.done < x.count; {
		if x.done%markEvery == 0 {
			file.marks = append(file.marks, cursor{x.offset, x.done, bytes.Clone(x.name)})
			if size += len(x.name); size > maxMarkSize {
				return nil, false, errTooLarge
			}
		}
		if err := x.next(); err != nil {
			return nil, false, err
		}
	}
	file.stamp, file.sum = info, string(sum)
	return x, true, nil
}

// readLink reads what an index says about its shared part. own is past its last entry.
func (ix *Index) readLink(own *indexReader) error {
	found, err := own.extensions("link")
	link, size := found["link"], int(ix.format)
	ix.deleted, ix.replaced = map[int]bool{}, map[int]Tracked{}
	if err != nil || len(link) < size || len(bytes.Trim(link[:size], "\x00")) == 0 {
		ix.shared = indexFile{}
		return err
	}
	if name := path.Join(ix.Dir, "sharedindex."+ID(link[:size]).String()); name != ix.shared.path {
		ix.shared = indexFile{path: name}
	}
	if len(link) == size {
		return nil
	}
	deleted, rest, err := readBitmap(link[size:])
	if err != nil {
		return err
	}
	for _, number := range deleted {
		ix.deleted[number] = true
	}
	replaced, _, err := readBitmap(rest)
	own.seek(cursor{offset: indexHeaderSize})
	for _, number := range replaced { // the replacements come first, in this order
		if err := own.next(); err != nil {
			return err
		}
		ix.replaced[number] = own.entry()
	}
	return err
}

// readBitmap returns the numbers in an EWAH bitmap, and what follows it.
func readBitmap(data []byte) (numbers []int, rest []byte, err error) {
	if len(data) < 12 || int64(binary.BigEndian.Uint32(data[4:])) > int64(len(data)-12)/8 {
		return nil, nil, errMalformed
	}
	end := 8 + 8*int(binary.BigEndian.Uint32(data[4:]))
	var at int
	var literals uint64
	for raw := range slices.Chunk(data[8:end], 8) {
		word, repeat := binary.BigEndian.Uint64(raw), uint64(1)
		if literals > 0 {
			literals--
		} else { // a run of equal words, and how many literal ones follow
			word, repeat, literals = -(word & 1), word>>1&0xffffffff, word>>33
		}
		for ; repeat > 0; repeat, at = repeat-1, at+64 {
			if at > maxIndexEntries || len(numbers) > maxReplaced {
				return nil, nil, errTooLarge
			}
			for bit := range 64 {
				if word>>bit&1 != 0 {
					numbers = append(numbers, at+bit)
				}
			}
		}
	}
	return numbers, data[end+4:], nil
}

// first returns the first entry whose name is not before from, or "". Of a conflict it returns our side, if there is one.
func (ix *Index) first(readers []*indexReader, from string) (name string, found Tracked) {
	for i, x := range readers {
		marks, shared := ix.own.marks, i == 1
		if shared {
			marks = ix.shared.marks
		}
		if len(marks) == 0 {
			continue
		}
		x.seek(marks[max(sort.Search(len(marks), func(i int) bool { return string(marks[i].name) >= from })-1, 0)])
		for x.done < x.count && x.next() == nil && (name == "" || string(x.name) <= name) {
			if string(x.name) < from || shared && ix.deleted[x.done-1] {
				continue
			}
			t := x.entry()
			if shared {
				t = cmp.Or(ix.replaced[x.done-1], t)
			}
			if string(x.name) != name || t.stage == 2 {
				name, found = string(x.name), t
			}
		}
	}
	return name, found
}

// inTree finds a path beneath a tree.
func (s *store) inTree(t Tracked, rel string) (Tracked, bool) {
	for wanted := range strings.SplitSeq(rel, "/") {
		k, data, err := s.read(t.ID, maxTree)
		if err != nil || k != treeKind {
			return t, false
		}
		for {
			head, rest, _ := bytes.Cut(data, []byte{0})
			if len(rest) < int(s.format) {
				return t, false
			}
			digits, name, _ := strings.Cut(string(head), " ")
			if data = rest[s.format:]; name == wanted {
				mode, _ := strconv.ParseUint(digits, 8, 32) // anything else is a plain file to git too
				t = Tracked{mode: uint32(mode), ID: ID(rest[:s.format])}
				break
			}
		}
	}
	return t, true
}
