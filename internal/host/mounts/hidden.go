package mounts

import (
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sable/sable/internal/workspace/policy"
)

// DefaultHide returns the globs that are hidden unless the user lifts them.
func DefaultHide() []string { return []string{".env", ".env.*"} }

// Hidden says which entries a mount of a folder would hide, for a folder that is copied instead.
type Hidden struct{ scanner *scanner }

// HiddenIn takes a host folder, which need not exist, and its path in the sandbox.
func HiddenIn(host, guest string, policy Policy) Hidden {
	if resolved, err := resolve(host); err == nil {
		host = resolved
	} else if absolute, err := filepath.Abs(host); err == nil {
		host = absolute
	}
	return Hidden{newScanner(&Mount{Request: Request{Host: host, Guest: guest}}, policy)}
}

// AddLinkTargets also hides what the folder's hidden links lead to. It walks the whole folder.
func (h Hidden) AddLinkTargets() {
	_ = fs.WalkDir(os.DirFS(h.scanner.Host), ".", func(rel string, e fs.DirEntry, err error) error {
		if err == nil && e.Type() == fs.ModeSymlink && h.Has(rel, false) {
			h.scanner.maskTarget(rel, true)
		}
		return nil // what cannot be read cannot be copied either
	})
}

// Has takes an entry's path in the folder, with slashes.
func (h Hidden) Has(rel string, isDir bool) bool {
	e := entry{name: filepath.Base(rel)}
	if isDir {
		e.mode = fs.ModeDir
	}
	mask, _, _ := h.scanner.judge(rel, e, false)
	return mask.Hide || h.scanner.masks[rel].Hide
}

// Hides reports whether the code is kept from the host's file rel, which need not exist.
func (m *Mount) Hides(rel string) bool {
	if !m.Dir {
		return false
	}
	root, err := os.OpenRoot(m.Host)
	if err != nil {
		return false
	}
	defer root.Close()
	return policy.New(m.Rules, policy.InRoot{Root: root}).Judge(rel, 0).Sight == policy.Hidden
}
