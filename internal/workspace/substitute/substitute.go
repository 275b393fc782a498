// Package substitute makes what the code sees in place of an entry that is hidden or has tokens in it.
package substitute

import (
	"bytes"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/sable/sable/internal/workspace/gitrepo"
	"github.com/sable/sable/internal/workspace/policy"
)

const (
	maxContent = 16 << 20 // a larger file is not shown
	maxCached  = 4 << 20
)

// Folder is a host folder of a sandbox.
type Folder struct {
	Host string
	Root *os.Root
}

// Entry is what the code sees.
type Entry struct {
	Mode    fs.FileMode // the type and permissions
	Content []byte      // a link's is its target. It must not be changed
	// Secret says that the host's entry differs from this, so the code's version must never replace it.
	Secret bool
}

// Source is not safe for concurrent use. It holds no file open.
type Source struct {
	folders []Folder
	indexes map[location]*gitrepo.Index
	blobs   map[blobKey][]byte
	cached  int // bytes in blobs
}

type blobKey struct {
	index *gitrepo.Index
	id    gitrepo.ID
}

// New takes all of a sandbox's folders, since a linked worktree's git directory is in another folder than its checkout.
func New(folders []Folder) *Source {
	return &Source{folders: folders, indexes: map[location]*gitrepo.Index{}, blobs: map[blobKey][]byte{}}
}

// Of returns what stands for the host's entry, which exists and has the type kind. With false the code sees nothing.
func (s *Source) Of(folder int, place policy.Place, kind fs.FileMode) (Entry, bool) {
	if place.Sight != policy.Redacted || !kind.IsRegular() {
		return s.committed(folder, place)
	}
	root := s.folders[folder].Root
	info, err := root.Lstat(place.Path)
	if err != nil {
		return Entry{}, false
	}
	text, err := gitrepo.ReadFile(root, place.Path, gitrepo.MaxConfig)
	if err != nil {
		return s.committed(folder, place)
	}
	entry := Entry{Mode: info.Mode().Perm(), Content: text}
	if name := policy.Fold(path.Base(place.Path)); policy.IsDotGit(name) {
		entry.Content = absolutePointer(filepath.Join(s.folders[folder].Host, path.Dir(place.Path)), text)
	} else if place.RecordsURLs() {
		entry.Content = []byte(policy.RedactURLs(string(text)))
	} else if place.StripsTokens() {
		entry.Content = redact(name, text)
	}
	if place.Policy().Worktree != "" {
		entry.Content = withoutCheckout(entry.Content)
	}
	if entry.Secret = !bytes.Equal(entry.Content, text); entry.Secret {
		if committed, ok := s.committed(folder, place); ok {
			return committed, true
		}
	}
	return entry, true
}

// committed returns what the index has for an entry.
func (s *Source) committed(folder int, place policy.Place) (Entry, bool) {
	if place.InGit() {
		return Entry{}, false
	}
	index, rel := s.enclosing(folder, place)
	if index == nil {
		return Entry{}, false
	}
	tracked, ok := index.Find(rel)
	if !ok {
		return Entry{}, false
	}
	entry := Entry{Mode: tracked.Mode(), Secret: true}
	if entry.Mode.IsDir() {
		return entry, true
	}
	if entry.Content, ok = s.blob(index, tracked.ID); !ok {
		return Entry{}, false
	}
	root := s.folders[folder].Root
	if entry.Mode.Type() == fs.ModeSymlink {
		target, err := root.Readlink(place.Path)
		entry.Secret = err != nil || target != string(entry.Content)
		return entry, true
	}
	// Git takes a file of another size than it noted for modified, so the line ends must be those of the checkout.
	if lines := bytes.Count(entry.Content, []byte("\n")); lines > 0 && tracked.Size == int64(len(entry.Content)+lines) {
		entry.Content = bytes.ReplaceAll(entry.Content, []byte("\n"), []byte("\r\n"))
	}
	actual, err := gitrepo.ReadFile(root, place.Path, int64(len(entry.Content)))
	entry.Secret = err != nil || !bytes.Equal(actual, entry.Content)
	return entry, true
}

func (s *Source) blob(index *gitrepo.Index, id gitrepo.ID) ([]byte, bool) {
	key := blobKey{index, id}
	if content, ok := s.blobs[key]; ok {
		return content, true
	}
	content, err := index.Blob(id, maxContent)
	if err != nil {
		return nil, false
	}
	if s.cached += len(content) + 128; s.cached > maxCached {
		clear(s.blobs)
		s.cached = len(content)
	}
	s.blobs[key] = content
	return content, true
}
