package build

import (
	"archive/tar"
	"context"
	"io"
	"os"
	"time"
)

// Store is the image store as one build has it. Nothing that it gives or is given is collected before Close.
type Store interface {
	// Base returns an image's configuration and the IDs of its layers, and pulls it first if need be.
	Base(ctx context.Context, name string) (config []byte, layers []string, err error)
	// AddLayer stores a hostile tar archive, and returns its ID.
	AddLayer(ctx context.Context, archive io.Reader) (string, error)
	// AddChanges is AddLayer for what a sandbox has written, and refuses more than its disk limit.
	AddChanges(ctx context.Context, archive io.Reader, disk int64) (string, error)
	// Entries lists a layer as its archive did, deletions included.
	Entries(ctx context.Context, layer string) ([]*Entry, error)
	// Files stacks layers, the lowest first.
	Files(ctx context.Context, layers []string) (Files, error)
	// Decompress undoes the compression of r, if it has any.
	Decompress(r io.Reader) (io.ReadCloser, error)
	// TempFile returns an empty file, which the store removes some time after Close.
	TempFile() (*os.File, error)

	// Recall returns what Remember was last given for key, if that is still there.
	Recall(key string) (Cached, bool)
	Remember(key string, result Cached) error
	// Lock waits until no other build holds key.
	Lock(ctx context.Context, key string) (release func(), err error)

	// CheckName refuses what Name would not take for a name.
	CheckName(name string) error
	// Name stores the image that config describes, in place of any of that name.
	Name(ctx context.Context, name string, config []byte) (Image, error)
	Close()
}

// Cached is the result of a step, or the content of a cache mount.
type Cached struct {
	// Layers has at most one for a step.
	Layers  []string  `json:"layers"`
	Created time.Time `json:"created"`
	// OneID says that the step's sandbox could not keep owners.
	OneID bool `json:"one_id,omitempty"`
	// Denial is as Sandbox.Run returned it.
	Denial string `json:"denial,omitempty"`
	// Target is the folder in which the layers of a cache mount have their files.
	Target string `json:"target,omitempty"`
	// Image, if not empty, names a cached image, which stays as long as this does. It is current for as long as Inputs hold.
	Image  string  `json:"image,omitempty"`
	Inputs *Inputs `json:"inputs,omitempty"`
}

// Files is a tree to copy from. Its paths are clean, start with "/", and lead through no link.
type Files interface {
	// Stat follows no link. Where there is no entry, its error matches fs.ErrNotExist.
	Stat(path string) (*Entry, error)
	// List returns the names in a folder, in order. Stat may deny some of them.
	List(path string) ([]string, error)
}

// Entry is a file, a folder or a link. In Files, its Name means nothing.
type Entry struct {
	tar.Header
	// Open reads a regular file.
	Open func() (io.ReadCloser, error)
	// Content, if not empty, names content that never changes. Hard links have the same.
	Content string

	sum      string // the content's SHA-256, once that is known
	standsIn bool   // for a host's file that has secrets
}

// IsDir is false for nil, which stands for no entry.
func (e *Entry) IsDir() bool { return e != nil && e.Typeflag == tar.TypeDir }
