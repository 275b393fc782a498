package image

import (
	"archive/tar"
	"encoding/binary"
	"maps"
	"slices"
	"strings"
)

// attributes are what an image says of a file's owner and rights. They are only
// ever data: none is put on a file of the host's.
type attributes struct {
	UID int `json:"uid,omitempty"`
	GID int `json:"gid,omitempty"`
	// Mode is as chmod takes it, with the set-id and sticky bits.
	Mode int64 `json:"mode"`
	// Xattrs include file capabilities and access control lists.
	Xattrs []xattr `json:"xattrs,omitempty"`
}

type xattr struct {
	Name  []byte `json:"name"`
	Value []byte `json:"value"`
}

func attributesOf(h *tar.Header) attributes {
	a := attributes{UID: h.Uid, GID: h.Gid, Mode: h.Mode & 0o7777}
	for _, key := range slices.Sorted(maps.Keys(h.PAXRecords)) {
		if name, ok := strings.CutPrefix(key, "SCHILY.xattr."); ok {
			a.Xattrs = append(a.Xattrs, xattr{[]byte(name), []byte(h.PAXRecords[key])})
		}
	}
	return a
}

// The rights in one digit of a mode.
const (
	mayRead = 4
	mayRun  = 1 // or enter
)

// codeID is the uid and the only gid of the sandbox's user, as the image counts them.
const codeID = 1000

// rights returns what Linux lets a process do that has this uid, the group codeID and no capability.
func (a *attributes) rights(uid int) int64 {
	group, other := a.Mode>>3&7, a.Mode&7
	if a.UID == uid {
		return a.Mode >> 6 & 7
	}
	// Linux passes over an access control list whose mask, the group's digit, is empty.
	if listed, ok := a.listedRights(uid); ok && group != 0 {
		return listed & group
	}
	if a.GID == codeID {
		return group
	}
	return other
}

// listedRights returns what the file's access control list gives to uid or to its group, if it names either.
func (a *attributes) listedRights(uid int) (rights int64, named bool) {
	const header, size, namedUser, ownGroup, namedGroup = 4, 8, 2, 4, 8
	for _, x := range a.Xattrs {
		if string(x.Name) != "system.posix_acl_access" {
			continue
		}
		for at := header; at+size <= len(x.Value); at += size {
			le, item := binary.LittleEndian, x.Value[at:]
			tag, given, id := le.Uint16(item), int64(le.Uint16(item[2:])), int64(le.Uint32(item[4:]))
			if tag == namedUser && id == int64(uid) {
				return given, true
			} else if tag == ownGroup && a.GID == codeID || tag == namedGroup && id == codeID {
				rights, named = rights|given, true
			}
		}
	}
	return rights, named
}
