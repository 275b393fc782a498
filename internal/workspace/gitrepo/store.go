package gitrepo

import (
	"bufio"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// kind is an object's type, numbered as in a pack.
type kind byte

const (
	commitKind kind = iota + 1
	treeKind
	blobKind
	tagKind
)

var kindNames = []string{commitKind: "commit", treeKind: "tree", blobKind: "blob", tagKind: "tag"}

const (
	// maxInMemory bounds an object that is read whole, such as the base of a delta.
	maxInMemory = 128 << 20
	// maxStreamed bounds one that is only hashed.
	maxStreamed = 16 << 30
	maxPacks    = 2000
)

// store reads a repository's objects. It lasts for one task, since it holds packs open.
type store struct {
	*Repo
	packs map[string]*pack
	files []*os.File
	cache deltaCache

	tables    map[string]*table // by path
	tableRoom int64
}

func (r *Repo) store() *store {
	return &store{Repo: r, packs: map[string]*pack{}, tables: map[string]*table{}, tableRoom: maxStack}
}

func (s *store) close() {
	for _, f := range s.files {
		f.Close()
	}
}

func (s *store) open(rel string) (*io.SectionReader, error) {
	f, info, err := openFile(s.root, rel)
	if err != nil {
		return nil, err
	}
	s.files = append(s.files, f)
	return io.NewSectionReader(f, 0, info.Size()), nil
}

func (s *store) loosePath(id ID) string {
	name := id.String()
	return path.Join(s.Common, "objects", name[:2], name[2:])
}

// openPacks opens the packs that are not open yet.
func (s *store) openPacks() error {
	dir := path.Join(s.Common, "objects/pack")
	err := List(s.root, dir, func(entry fs.DirEntry) error {
		name, ok := strings.CutSuffix(entry.Name(), ".idx")
		if !ok || s.packs[name] != nil {
			return nil
		} else if len(s.packs) == maxPacks {
			return errTooLarge
		}
		var index *io.SectionReader
		data, err := s.open(dir + "/" + name + ".pack")
		if err == nil {
			index, err = s.open(dir + "/" + name + ".idx")
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		p, err := openPack(s.format, data, index, &s.cache)
		if err == nil {
			s.packs[name] = p
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// locate returns where an object is: in a pack, or with a nil pack in a file of its own.
func (s *store) locate(id ID) (*pack, int64, error) {
	if len(id) != int(s.format) {
		return nil, 0, fs.ErrNotExist
	}
	for again := false; ; again = true {
		for _, p := range s.packs {
			if offset, err := p.find(id); !errors.Is(err, fs.ErrNotExist) {
				return p, offset, err
			}
		}
		if again {
			return nil, 0, fs.ErrNotExist
		}
		if _, err := s.root.Lstat(s.loosePath(id)); !errors.Is(err, fs.ErrNotExist) {
			return nil, 0, err
		}
		if err := s.openPacks(); err != nil { // the host's git may just have packed it
			return nil, 0, err
		}
	}
}

// lacks reports whether it is certain that the repository does not have an object.
func (s *store) lacks(id ID) bool {
	if _, _, err := s.locate(id); !errors.Is(err, fs.ErrNotExist) {
		return false
	}
	_, err := s.root.Lstat(path.Join(s.Common, "objects/info/alternates"))
	return errors.Is(err, fs.ErrNotExist)
}

func (s *store) read(id ID, limit int64) (kind, []byte, error) {
	p, offset, err := s.locate(id)
	if err != nil {
		return 0, nil, err
	} else if p != nil {
		return p.read(offset, limit)
	}
	f, _, err := openFile(s.root, s.loosePath(id))
	if err != nil {
		return 0, nil, err
	}
	defer f.Close()
	k, size, body, err := openLoose(bufio.NewReader(f))
	if err != nil {
		return 0, nil, err
	}
	data, err := readExactly(body, size, limit)
	return k, data, err
}

// Blob returns the content of a file of up to limit bytes.
func (r *Repo) Blob(id ID, limit int64) ([]byte, error) {
	s := r.store()
	defer s.close()
	k, data, err := s.read(id, limit)
	if err == nil && k != blobKind {
		return nil, errMalformed
	}
	return data, err
}

func objectHeader(k kind, size int64) []byte {
	return fmt.Appendf(nil, "%s %d\x00", kindNames[k], size)
}

// openLoose reads the header of an object that has a file of its own.
func openLoose(file *bufio.Reader) (k kind, size int64, body io.Reader, err error) {
	z, err := zlib.NewReader(file)
	if err != nil {
		return 0, 0, nil, errMalformed
	}
	r := bufio.NewReaderSize(z, 32)
	header, _ := r.ReadSlice(0) // a part fails the comparison below
	name, digits, _ := strings.Cut(strings.TrimSuffix(string(header), "\x00"), " ")
	size, _ = strconv.ParseInt(digits, 10, 64)
	i := slices.Index(kindNames, name)
	if i < 1 || size < 0 || string(header) != string(objectHeader(kind(i), size)) {
		return 0, 0, nil, errMalformed
	}
	return kind(i), size, r, nil
}

// readExactly reads a stream that must end after size bytes.
func readExactly(r io.Reader, size, limit int64) ([]byte, error) {
	if size > limit {
		return nil, errTooLarge
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(r, data); err != nil {
		return nil, errMalformed
	}
	return data, expectEnd(r)
}

func expectEnd(r io.Reader) error {
	if _, err := io.ReadFull(r, make([]byte, 1)); !errors.Is(err, io.EOF) {
		return errMalformed
	}
	return nil
}

// hashObject names an object whose stream must end after size bytes.
func (f format) hashObject(k kind, size int64, body io.Reader) (ID, error) {
	if size > maxStreamed {
		return "", errTooLarge
	}
	h := f.hash()
	h.Write(objectHeader(k, size))
	if _, err := io.CopyN(h, body, size); err != nil {
		return "", errMalformed
	}
	return ID(h.Sum(nil)), expectEnd(body)
}
