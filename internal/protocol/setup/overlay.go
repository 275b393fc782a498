package setup

import "github.com/sable/sable/internal/protocol"

// Overlay makes the root a private copy-on-write layer, in the scratch space, over an image's layers.
type Overlay struct {
	// Compare keeps the image within the guest's reach, so that it can tell what a call has changed in the image's folders.
	Compare bool `json:",omitempty"`
	// Polled says that no file system caps the scratch space, so the guest must be able to measure it.
	Polled bool `json:",omitempty"`
	// Source is a folder that holds the layers. It is nil for the host image, which has none.
	Source *Source `json:",omitempty"`
	// Lowers are the layers' folders in Source, the topmost first.
	Lowers []protocol.Text `json:",omitempty"`
	// SetID, if not empty, is a tar archive in Source that is laid over them. It holds the image's set-id
	// files and those with capabilities, so that the host has none of either.
	SetID protocol.Text `json:",omitempty"`
}

// Layer puts a folder of the host image beneath a writable layer of its own.
type Layer struct {
	// Mapped, unless zero, is a second mount of the folder, in which the host's ids below Stranger are the sandbox's.
	// Root could read all of it, so it must never be shown as it is.
	Mapped int `json:",omitempty"`
}

// Stranger is the id of a sandbox's user and group that own nothing in Layer.Mapped.
const Stranger = protocol.RootIDs - 1
