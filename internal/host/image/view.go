package image

import (
	"cmp"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
)

// The code owns a root's files on some back ends and is a stranger to them on
// others. So a root gives everyone the same rights, those that the image gives to
// the sandbox's user, and does not even hold what that user could not reach.
const (
	modeClosed  fs.FileMode = 0     // and empty
	modeRunOnly fs.FileMode = 0o111 // a program that can only be run, or a folder that can only be entered
	modePlain   fs.FileMode = 0o644
	modeOpen    fs.FileMode = 0o755 // a program or a folder
)

// shownMode is the mode in a root of a file or folder on which the code has these rights.
func shownMode(k kind, rights int64) fs.FileMode {
	switch rights &= mayRead | mayRun; {
	case rights == mayRead|mayRun:
		return modeOpen
	case rights == mayRun:
		return modeRunOnly
	case rights == mayRead && k == kindFile:
		return modePlain
	}
	return modeClosed
}

// view returns the tree as a sandbox has it, whose user owns what uid does.
func (t *tree) view(uid int) *tree {
	view := &tree{root: t.root.view(uid)}
	view.addMountPoints()
	return view
}

func (n *node) view(uid int) *node {
	shown := *n
	shown.shown = shownMode(n.kind, n.attrs.rights(uid))
	switch {
	case n.kind == kindFile && shown.shown == modeClosed:
		shown.target, shown.size = "", 0
	case n.kind == kindDir:
		shown.children = map[string]*node{}
		if shown.shown == modeClosed {
			break
		}
		for base, child := range n.children {
			if !strings.HasPrefix(base, whiteoutPrefix) && (child.kind == kindDir || child.kind == kindFile || child.kind == kindSymlink) {
				shown.children[base] = child.view(uid)
			}
		}
	}
	return &shown
}

func checkLength(name string) error {
	if len(name) > maxPath || len(path.Base(name)) > maxName {
		return badEntry(name, "has too long a path")
	}
	return nil
}

// addMountPoints gives back ends places to mount on that no link leads to or from.
// They list the folders that hold those places, so these are open, but empty if they were closed.
func (t *tree) addMountPoints() {
	for _, name := range []string{"workspace", "tmp", "proc", "dev", "sys", "sable"} {
		t.root.children[name] = newDir()
	}
	if dir := t.root.children["var"]; dir != nil && dir.kind == kindDir {
		dir.shown = modeOpen
	}
	// Copies, because either may be a link to the other or to the root.
	realDir := func(name string) *node {
		dir := newDir()
		if old := t.find(name, kindDir); old != nil {
			maps.Copy(dir.children, old.children)
		}
		return dir
	}
	etc, home := realDir("etc"), realDir("home")
	for _, name := range []string{"hosts", "resolv.conf", "hostname", "passwd", "group"} {
		etc.children[name] = cmp.Or(t.find("etc/"+name, kindFile), &node{kind: kindFile, shown: modePlain})
	}
	home.children["user"] = newDir()
	t.root.children["etc"], t.root.children["home"] = etc, home
}

// walk visits n and then all beneath it, in order of name, until visit returns false.
func (n *node) walk(name string, visit func(name string, n *node) bool) bool {
	if !visit(name, n) {
		return false
	}
	for _, base := range slices.Sorted(maps.Keys(n.children)) {
		if !n.children[base].walk(path.Join(name, base), visit) {
			return false
		}
	}
	return true
}
