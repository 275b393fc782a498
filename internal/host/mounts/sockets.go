package mounts

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
)

// Sockets are the host paths, without links, of Unix sockets.
type Sockets []string

// BoundSockets returns those that the kernel lists as bound to an absolute path in this network namespace.
// It stands in for a search of folders that are too large to walk at each start.
func BoundSockets() (Sockets, error) {
	table, err := os.ReadFile("/proc/self/net/unix")
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // only Linux has the table
		return nil, errdefs.Unavailablef("cannot list the host's sockets in order to hide them: %w; let Sable read that file", err)
	}
	var bound []string
	for line := range strings.SplitSeq(string(table), "\n") {
		if _, name, ok := strings.Cut(line, " /"); ok {
			bound = append(bound, "/"+name)
		}
	}
	slices.Sort(bound)
	var sockets Sockets
	for _, name := range slices.Compact(bound) { // each connection repeats its listener's name
		// Anyone can put a line in the table, and a name stays there after its file has gone.
		if info, err := os.Stat(name); err == nil && info.Mode().Type() == fs.ModeSocket {
			sockets = append(sockets, resolveAll([]string{name})...)
		}
	}
	return sockets, nil
}

// Beneath returns the sockets in dir, relative to it.
func (s Sockets) Beneath(dir string) (found []string) {
	for _, socket := range s {
		if rel, ok := strings.CutPrefix(socket, dir+string(filepath.Separator)); ok {
			found = append(found, rel)
		}
	}
	return found
}
