package policy

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// InRoot is the Host of an open folder.
type InRoot struct{ *os.Root }

// Type implements Host.
func (r InRoot) Type(rel string) (fs.FileMode, bool) {
	info, err := r.Lstat(filepath.FromSlash(rel))
	if err != nil {
		return 0, false
	}
	return info.Mode().Type(), true
}

// Content implements Host.
func (r InRoot) Content(rel string) (io.ReadCloser, error) {
	if kind, ok := r.Type(rel); !ok || !kind.IsRegular() {
		return nil, fs.ErrNotExist
	}
	return r.OpenFile(filepath.FromSlash(rel), os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// Line implements Host.
func (r InRoot) Line(rel string) string {
	f, err := r.Content(rel)
	if err != nil {
		return ""
	}
	defer f.Close()
	start, _ := io.ReadAll(io.LimitReader(f, 4<<10)) // a part names nothing
	line, _, _ := strings.Cut(string(start), "\n")
	return strings.TrimSpace(line)
}
