//go:build unix

package statedir

import "golang.org/x/sys/unix"

// fewInodes is the number of free inodes below which a disk counts as full.
const fewInodes = 16

func measure(path string) (Space, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return Space{}, err
	}
	block := uint64(fs.Bsize)
	space := Space{Free: int64(fs.Bavail * block), Total: int64(fs.Blocks * block)}
	if fs.Files > 0 && fs.Ffree < fewInodes {
		space.Free = 0
	}
	return space, nil
}
