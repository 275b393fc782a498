package agent

import (
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/protocol"
)

// link makes a link in a writable root to a file of the runtime folder. No layer keeps such a link, and its folder keeps its time.
// It does nothing where a host folder or a read-only one is mounted, nor, in a step of a build, where the folder is missing.
func (g *guest) link(target, at string, replace bool) {
	options := resolveOptions{}
	if _, err := os.Lstat(path.Dir(at)); err != nil && !g.config.Root.Exact && !g.isMounted(at) {
		options.mkdirs = true
	}
	dir, name, err := resolve(at, options)
	if err != nil {
		return
	}
	defer unix.Close(dir)
	var st unix.Stat_t
	if folder, err := os.Readlink(pathOf(dir)); err != nil || g.isMounted(folder) || unix.Fstat(dir, &st) != nil {
		return
	}
	if replace {
		_ = unix.Unlinkat(dir, name, 0)
	}
	if unix.Symlinkat(target, dir, name) == nil {
		_ = unix.UtimesNanoAt(dir, ".", []unix.Timespec{st.Atim, st.Mtim}, 0)
	}
}

// isMounted reports whether a path lies in a folder of the host's that the code may change.
func (g *guest) isMounted(at string) bool {
	return slices.ContainsFunc(slices.Concat(g.config.Tracked, g.config.Gated, g.config.PolledMounts), func(folder protocol.Text) bool {
		return slashpath.Within(at, string(folder))
	})
}
