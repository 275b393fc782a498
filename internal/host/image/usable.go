package image

import (
	"fmt"
	"slices"

	"github.com/sable/sable/internal/base/termsafe"
)

// systemFolders are those that an image's programs start from.
var systemFolders = []string{"bin", "usr", "lib", "etc", "nix", "usr/bin", "usr/lib"}

// chooseUser returns the uid whose files count as the code's, and what the person who stores the image should know of that.
//
// The owner in a root that an ordinary user packed tells only who packed it. If that
// user's umask has closed the root to everyone else, the code takes the packer's place.
func (t *tree) chooseUser(isRootTarball bool) (uid int, note string) {
	const repack = "with `tar --owner=1000 --group=1000`"
	packer, lack := 0, t.lack(codeID)
	if isRootTarball && !t.severalOwners && t.owner != codeID {
		packer = t.owner
	}
	switch {
	case lack != "" && packer != 0 && t.lack(packer) == "":
		return packer, fmt.Sprintf("uid %d owns all of this root and has closed it to others, so the code can read whatever that user can", packer)
	case lack != "":
		return codeID, fmt.Sprintf("the code runs as uid %d, which %s in this image; open its files with `chmod -R a+rX`, or pack a root %s", codeID, lack, repack)
	case packer != 0:
		t.root.walk("/", func(name string, n *node) bool {
			if n.kind != kindSymlink && n.attrs.rights(codeID)&mayRead == 0 {
				note = fmt.Sprintf("the code cannot read what uid %d keeps to itself, such as %s; if it should, pack the root %s", packer, termsafe.Line(name, 120), repack)
			}
			return note == ""
		})
	}
	return codeID, note
}

// lack says why uid could run nothing in the tree, or is empty.
func (t *tree) lack(uid int) string {
	if i := slices.IndexFunc(systemFolders, func(name string) bool {
		dir := t.find(name, kindDir)
		return dir != nil && dir.attrs.rights(uid)&mayRun == 0
	}); i >= 0 {
		return "cannot enter /" + systemFolders[i]
	}
	if t.root.hasProgram(func(a *attributes) bool { return a.rights(uid)&mayRun != 0 }) ||
		!t.root.hasProgram(func(a *attributes) bool { return a.Mode&0o111 != 0 }) {
		return ""
	}
	return "can run no program"
}

// hasProgram reports whether allows holds for some file, and for each folder on the way to it.
func (n *node) hasProgram(allows func(*attributes) bool) bool {
	if n.kind != kindDir && n.kind != kindFile || !allows(n.attrs) {
		return false
	}
	for _, child := range n.children {
		if child.hasProgram(allows) {
			return true
		}
	}
	return n.kind == kindFile
}

// handOver gives the code what the packer owns.
func (t *tree) handOver(packer int) {
	if packer == codeID {
		return
	}
	t.root.walk("/", func(name string, n *node) bool {
		if n.attrs.UID == packer {
			n.attrs.UID, n.attrs.GID = codeID, codeID
		}
		return len(name) <= maxPath // or it is refused later
	})
}
