package mounts

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sable/sable/internal/workspace/discover"
	"github.com/sable/sable/internal/workspace/policy"
	"github.com/sable/sable/internal/workspace/substitute"
)

// Hidden says what a mount of a folder would keep from the code, as the folder is now.
type Hidden struct {
	root        *os.Root // nil if the folder cannot be opened
	policy      *policy.Policy
	linked      []fs.FileInfo
	substitutes *substitute.Source
}

// HiddenIn takes a host folder, which need not exist, and its path in the sandbox. The caller must Close the result.
func HiddenIn(host, guest string, all Policy) *Hidden {
	if resolved, err := resolve(host); err == nil {
		host = resolved
	} else if absolute, err := filepath.Abs(host); err == nil {
		host = absolute
	}
	m := &Mount{Request: Request{Host: host, Guest: guest}}
	m.Rules = m.rules(all)
	return m.Hidden()
}

// Hidden walks the whole folder. The caller must Close the result.
func (m *Mount) Hidden() *Hidden {
	root, err := os.OpenRoot(m.Host)
	if err != nil {
		return &Hidden{policy: policy.New(m.Rules, noFolder{})}
	}
	h := &Hidden{root: root, policy: policy.New(m.Rules, policy.InRoot{Root: root}), substitutes: substitute.New([]substitute.Folder{{Host: m.Host, Root: root}})}
	h.linked = discover.Walk(root, h.policy)
	return h
}

type noFolder struct{}

func (noFolder) Type(string) (fs.FileMode, bool)       { return 0, false }
func (noFolder) Content(string) (io.ReadCloser, error) { return nil, fs.ErrNotExist }
func (noFolder) Line(string) string                    { return "" }

// Close lets go of the folder.
func (h *Hidden) Close() {
	if h.root != nil {
		h.root.Close()
	}
}

// Has reports whether the code would not see the entry rel as it is. It need not exist.
// instead is what the code would see in its place, or nil for nothing.
func (h *Hidden) Has(rel string, kind fs.FileMode) (instead *substitute.Entry, has bool) {
	var info fs.FileInfo
	if h.root != nil {
		info, _ = h.root.Lstat(filepath.FromSlash(rel))
	}
	if info != nil && slices.ContainsFunc(h.linked, func(secret fs.FileInfo) bool { return os.SameFile(secret, info) }) && h.policy.Judge(rel, kind).Sight == policy.Shown {
		h.policy.HideAlso(rel)
	}
	place := h.policy.Judge(rel, kind)
	if place.Sight == policy.Shown || info == nil {
		return nil, place.Sight == policy.Hidden
	}
	if entry, ok := h.substitutes.Of(0, place, info.Mode().Type()); ok {
		return &entry, entry.Secret || place.Sight == policy.Hidden
	}
	return nil, true
}

// FirstGuarded returns the path of an entry that the code would not see as it is, or could not simply change if it may write, or "".
func (h *Hidden) FirstGuarded(writable bool) (found string) {
	if h.root == nil {
		return "."
	}
	_ = fs.WalkDir(h.root.FS(), ".", func(rel string, entry fs.DirEntry, err error) error {
		if rel == "." && err == nil {
			return nil
		}
		has := err != nil // what cannot be listed might hold anything
		if !has {
			_, has = h.Has(rel, entry.Type())
			has = has || entry.Type() == fs.ModeNamedPipe || writable && h.policy.Judge(rel, entry.Type()).Rule != policy.Plain
		}
		if has {
			found = rel
			return fs.SkipAll
		}
		return nil
	})
	return found
}

// HidesName reports whether the path rel is hidden whatever the host's folder holds.
func (m *Mount) HidesName(rel string) bool {
	rules := m.Rules
	rules.Hidden = nil
	return m.Dir && policy.New(rules, noFolder{}).Judge(rel, 0).Sight == policy.Hidden
}

// Hides reports whether the code is kept from the host's file rel, which need not exist.
func (m *Mount) Hides(rel string) bool { return m.judge(rel).Sight == policy.Hidden }

// Rule says what becomes of the code's change to the file rel.
func (m *Mount) Rule(rel string) policy.Rule { return m.judge(rel).Rule }

func (m *Mount) judge(rel string) policy.Place {
	root, err := os.OpenRoot(m.Host)
	if err != nil { // a single file has no rules
		return policy.Place{}
	}
	defer root.Close()
	return policy.New(m.Rules, policy.InRoot{Root: root}).Judge(rel, 0)
}
