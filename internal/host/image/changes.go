package image

import (
	"context"
	"maps"
	"path"
	"slices"
	"time"
)

// Entry is a file as a writable root has it, for a back end that keeps layers on disks of its own.
type Entry struct {
	Owned
	// Mode is as stat has it. A character device stands for the deletion of what lies beneath.
	Mode    uint32
	ModTime time.Time
	Size    int64
	// Target is a link's text, or the path of a regular file's content.
	Target string
	// Same, if not empty, is the path of an earlier entry of which this is a hard link.
	Same string
}

// The kinds in Entry.Mode, which are Linux's on any system.
var entryKinds = map[kind]uint32{kindFIFO: 0o010000, kindChar: 0o020000, kindDir: 0o040000, kindFile: 0o100000, kindSymlink: 0o120000}

// Changes lists the one layer of the kernel's overlay that turns the first shared of layers into
// all of them. It starts with "/", and has each folder before what that holds.
func (s *Store) Changes(ctx context.Context, layers []string, shared int) (entries []Entry, err error) {
	before, after, err := s.treesOf(ctx, layers, shared)
	if err != nil {
		return nil, err
	}
	changed := changesOf(before, after)
	linked := map[*attributes]string{}
	var add func(at string, old, n *node)
	add = func(at string, old, n *node) {
		e := Entry{Owned: n.attrs.owned(at), Mode: entryKinds[n.kind] | uint32(n.attrs.Mode&0o7777), ModTime: time.Unix(n.time, 0), Size: n.size, Target: n.target}
		if e.Same = linked[n.attrs]; e.Same == "" && n.kind == kindFile {
			linked[n.attrs] = at
		}
		entries = append(entries, e)
		var was map[string]*node
		if old != nil && n.kind == kindDir {
			was = old.children
		}
		for _, name := range slices.Sorted(maps.Keys(was)) {
			if isMade(name, was[name]) && !isMade(name, n.children[name]) {
				entries = append(entries, Entry{Owned: Owned{Path: path.Join(at, name)}, Mode: entryKinds[kindChar]})
			}
		}
		for _, name := range slices.Sorted(maps.Keys(n.children)) {
			if child := n.children[name]; isMade(name, child) && changed[child] {
				add(path.Join(at, name), was[name], child)
			}
		}
	}
	add("/", before, after)
	return entries, nil
}

// AcquireBase returns a ref to the stored image that has the longest start of layers and no
// other layer, and how many those are. It returns nil if there is no such image.
func (s *Store) AcquireBase(layers []string) (*Ref, int, error) {
	records, err := s.records()
	if err != nil {
		return nil, 0, err
	}
	isBase := func(rec record) bool {
		return rec.Format > 1 && len(rec.Layers) > 0 && slices.Equal(rec.Layers, layers[:min(len(rec.Layers), len(layers))])
	}
	records = slices.DeleteFunc(records, func(rec record) bool { return !isBase(rec) })
	slices.SortStableFunc(records, func(a, b record) int { return len(b.Layers) - len(a.Layers) })
	for _, rec := range records {
		held, err := s.Acquire(rec.Name)
		if err != nil { // it has just gone, or is for another machine
			continue
		}
		if isBase(held.rec) {
			return held, len(held.rec.Layers), nil
		}
		held.Release()
	}
	return nil, 0, nil
}
