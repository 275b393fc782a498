package ext4

import (
	"cmp"
	"slices"
	"strings"
)

// xattrPrefixes are the starts of names that the file system knows by a number.
var xattrPrefixes = map[byte]string{1: "user.", 2: "system.posix_acl_access", 3: "system.posix_acl_default", 6: "security."}

type xattr struct {
	prefix byte
	name   string
	value  []byte
}

// xattrBlock returns the block that holds a node's extended attributes, or nil if it needs none.
// One that does not fit is left out, as it would be on the host's own ext4.
func xattrBlock(xattrs map[string][]byte) []byte {
	const magic, headerSize, entrySize, endSize = 0xEA020000, 32, 16, 4
	var all []xattr
	for name, value := range xattrs {
		for number, prefix := range xattrPrefixes {
			if rest, ok := strings.CutPrefix(name, prefix); ok && len(name) < 256 {
				all = append(all, xattr{number, rest, value})
			}
		}
	}
	if len(all) == 0 {
		return nil
	}
	slices.SortFunc(all, func(a, b xattr) int {
		return cmp.Or(cmp.Compare(a.prefix, b.prefix), cmp.Compare(len(a.name), len(b.name)), cmp.Compare(a.name, b.name))
	})
	block := make([]byte, blockSize)
	for i, field := range []uint32{magic, 1, 1} { // it has one user, and is one block
		le.PutUint32(block[4*i:], field)
	}
	// Entries grow from the start, and values from the end.
	entry, value := headerSize, blockSize
	for _, x := range all {
		if strings.HasPrefix(xattrPrefixes[x.prefix], "system.") {
			x.value = storedList(x.value)
		}
		next, at := entry+(entrySize+len(x.name)+3)&^3, value-(len(x.value)+3)&^3
		if next+endSize > at {
			continue
		}
		block[entry], block[entry+1] = byte(copy(block[entry+entrySize:], x.name)), x.prefix
		le.PutUint16(block[entry+2:], uint16(at))
		le.PutUint32(block[entry+8:], uint32(copy(block[at:], x.value)))
		le.PutUint32(block[entry+12:], xattrHash(x.name, block[at:value]))
		entry, value = next, at
	}
	return block
}

func xattrHash(name string, padded []byte) (hash uint32) {
	for _, c := range []byte(name) {
		hash = hash<<5 ^ hash>>27 ^ uint32(c)
	}
	for word := range slices.Chunk(padded, 4) {
		hash = hash<<16 ^ hash>>16 ^ le.Uint32(word)
	}
	return hash
}

// storedList returns an access control list in ext4's form, in which only the entries that name a user or a group have an id.
func storedList(list []byte) []byte {
	const version, header, size, namedUser, namedGroup = 1, 4, 8, 2, 8
	stored := le.AppendUint32(nil, version)
	for at := header; at+size <= len(list); at += size {
		stored = append(stored, list[at:at+4]...)
		if tag := le.Uint16(list[at:]); tag == namedUser || tag == namedGroup {
			stored = append(stored, list[at+4:at+size]...)
		}
	}
	return stored
}
