// Package gitrepo reads git repositories in a host folder, and guards them against the code's changes.
//
// It runs no program and follows no link out of the folder. All that it reads may be hostile, so all is bounded.
package gitrepo

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/sable/sable/internal/workspace/policy"
)

var (
	errMalformed = errors.New("it is not well formed")
	errTooLarge  = errors.New("it is too large to check")
)

// ID is the name of an object, as raw bytes.
type ID string

func (id ID) String() string { return hex.EncodeToString([]byte(id)) }

// format is a repository's hash function, known by the size of its sums.
type format int

func (f format) hash() hash.Hash {
	if f == sha256.Size {
		return sha256.New()
	}
	return sha1.New()
}

func (f format) parse(text string) (ID, bool) {
	raw, err := hex.DecodeString(text)
	return ID(raw), err == nil && len(raw) == int(f)
}

// Repo is a git directory. It holds no file open.
type Repo struct {
	root *os.Root
	// Dir has HEAD and the index. Common has the objects, refs and config, and differs only for a linked worktree.
	Dir, Common string
	format      format
	reftable    bool
}

// Open takes the path of a git directory in the folder, with slashes.
func Open(root *os.Root, dir string) *Repo {
	r := &Repo{root: root, Dir: dir, Common: dir, format: sha1.Size}
	if common := (policy.InRoot{Root: root}).Line(path.Join(dir, "commondir")); common != "" {
		r.Common = path.Join(dir, common)
		if !filepath.IsLocal(r.Common) || path.IsAbs(common) || filepath.IsAbs(common) {
			r.Common = path.Dir(path.Dir(dir)) // where git itself puts it
		}
	}
	text, _ := ReadFile(root, path.Join(r.Common, "config"), MaxConfig) // git needs none either
	for item := range ParseConfig(text) {
		if item.Name() == "extensions.objectformat" && item.Value == "sha256" {
			r.format = sha256.Size
		} else if item.Name() == "extensions.refstorage" {
			r.reftable = item.Value == "reftable"
		}
	}
	return r
}

// Pointer returns the path that the first line of a .git file names, with slashes, or "".
func Pointer(line string) string {
	if target, ok := strings.CutPrefix(line, "gitdir: "); ok {
		return filepath.ToSlash(strings.TrimSpace(target))
	}
	return ""
}

// Locate returns the clean path that a path in one of git's files means. dir is where a relative one starts.
func Locate(dir, target string) string {
	if path.IsAbs(target) || filepath.IsAbs(target) {
		return path.Clean(filepath.ToSlash(target))
	}
	return path.Join(filepath.ToSlash(dir), filepath.ToSlash(target))
}

// openFile opens a regular file that is no link.
func openFile(root *os.Root, rel string) (*os.File, fs.FileInfo, error) {
	info, err := root.Lstat(rel)
	if errors.Is(err, syscall.ENOTDIR) || err == nil && info.IsDir() {
		return nil, nil, fs.ErrNotExist
	} else if err != nil {
		return nil, nil, err
	} else if !info.Mode().IsRegular() {
		return nil, nil, errMalformed
	}
	f, err := root.OpenFile(rel, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	if info, err = f.Stat(); err != nil || !info.Mode().IsRegular() {
		f.Close()
		return nil, nil, errMalformed
	}
	return f, info, nil
}

// ReadFile reads a regular file of up to limit bytes that is no link.
func ReadFile(root *os.Root, rel string, limit int64) ([]byte, error) {
	f, info, err := openFile(root, rel)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return readAll(io.NewSectionReader(f, 0, info.Size()), limit)
}

func readAll(content *io.SectionReader, limit int64) ([]byte, error) {
	if content.Size() > limit {
		return nil, errTooLarge
	}
	data := make([]byte, content.Size())
	_, err := io.ReadFull(fromStart(content), data)
	return data, err
}

// fromStart leaves the position of the caller's reader alone.
func fromStart(content *io.SectionReader) *io.SectionReader {
	return io.NewSectionReader(content, 0, content.Size())
}
