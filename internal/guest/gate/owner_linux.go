package gate

import (
	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/workspace/gatemsg"
)

// owners returns the ids that the code sees on a node.
func (f *folder) owners(n *node) (uid, gid uint32) {
	g := f.g
	uid, gid = n.stat.uid, n.stat.gid
	if f.isOwners(n) {
		uid = uint32(g.UID)
	}
	// The sandbox's root has power only over a file whose user and group the sandbox both has.
	if f.isOwners(n) || gid == uint32(f.GID) {
		gid = uint32(g.GID)
	}
	return uid, gid
}

// isOwners reports whether a node appears as the code's. An ordinary user's gate can name
// no other id, and the host's kernel holds it to that user's rights.
func (f *folder) isOwners(n *node) bool {
	return !f.g.Root || n.source == inLayer || n.stat.uid == uint32(f.UID)
}

// checkOwnerMay keeps the sandbox's root from what a read-only folder's owner could not do without a change of mode.
// bit is one of the owner's.
func (f *folder) checkOwnerMay(n *node, bit uint32) error {
	if f.g.WritableRoot && !f.Writable && f.isOwners(n) && n.stat.mode&bit == 0 {
		return unix.EACCES
	}
	return nil
}

// showOwnerAs returns once the kernel has forgotten the earlier ids.
func (g *gate) showOwnerAs(owner *gatemsg.Owner) {
	g.mu.Lock()
	g.UID, g.GID = owner.UID, owner.GID
	for _, f := range g.folders {
		for _, n := range f.nodes {
			f.forgetContent(n)
		}
	}
	g.mu.Unlock()
	g.notices.wait()
}
