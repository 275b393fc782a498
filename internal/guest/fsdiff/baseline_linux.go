package fsdiff

import (
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// Baseline tells what has been written to a container's root from what its image has, where the runtime
// keeps the writable layer out of sight. Any change sets an entry's ctime, which the code cannot set back.
type Baseline struct {
	since int64
	skip  []string
	dev   uint64
	// overlay says that a change copies every folder above it, and so sets their ctime too, unless they were copied before.
	overlay bool
	// copied are the folders that may have been: those that lead to a mount point.
	copied    map[string]bool
	entersAll bool
}

// NewBaseline takes all that the root has now for the image's. readOnly are those of the mount points that
// are so, since an old gVisor tells that only in its table of mounts.
func NewBaseline(mountPoints, readOnly []string) (*Baseline, error) {
	var st unix.Stat_t
	var fs unix.Statfs_t
	// The file system's own stamp, since its clock may be another machine's.
	err := unix.Utimes("/", nil)
	if err == nil {
		err = unix.Stat("/", &st)
	}
	if err == nil {
		err = unix.Statfs("/", &fs)
	}
	b := &Baseline{since: st.Ctim.Nano(), dev: st.Dev, overlay: fs.Type == unix.OVERLAYFS_SUPER_MAGIC, copied: map[string]bool{}}
	b.skip = append([]string{"/proc", "/sys", "/dev"}, readOnly...)
	for _, point := range mountPoints {
		for dir := path.Dir(point); len(dir) > 1; dir = path.Dir(dir) {
			b.copied[dir] = true
		}
	}
	return b, err
}

// Open is the package's Open, for Sets that measure only what is new. One of the paths is the root. The quick one enters
// no old folder deep in the image. Unless the root is an overlay it can so miss a change, and whole is then not nil.
func (b *Baseline) Open(paths []string, skip ...string) (quick, whole *Set, err error) {
	open := func(baseline Baseline) (*Set, error) {
		s, err := Open(paths, slices.Concat(skip, b.skip)...)
		if err == nil {
			s.baseline = &baseline
		}
		return s, err
	}
	if quick, err = open(*b); err != nil || b.overlay {
		return quick, nil, err
	}
	everywhere := *b
	everywhere.entersAll = true
	whole, err = open(everywhere)
	return quick, whole, err
}

// isOld is false for all that a nil Baseline is asked about.
func (b *Baseline) isOld(st *unix.Stat_t) bool { return b != nil && st.Ctim.Nano() < b.since }

// holds reports whether a folder is in the layer, and so is no mount, whatever its path is after a rename.
func (b *Baseline) holds(folder *unix.Stat_t) bool { return b != nil && folder.Dev == b.dev }

// isUntouched reports whether a folder is taken to have nothing new at or beneath it.
func (b *Baseline) isUntouched(at place, folder *unix.Stat_t) bool {
	return b.holds(folder) && !b.entersAll && b.isOld(folder) && at.name != "" && !b.copied[at.path] && (b.overlay || at.depth > 1)
}

// isFileRoot reports whether a file is one of the roots, which is walked on its own.
func (s *Set) isFileRoot(path string, file *unix.Stat_t) bool {
	return slices.ContainsFunc(s.roots, func(r root) bool {
		var st unix.Stat_t
		return r.path == path && (s.baseline == nil || unix.Fstat(r.fd, &st) == nil && st.Dev == file.Dev && st.Ino == file.Ino)
	})
}
