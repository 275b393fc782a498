package guest

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/wire"
)

const (
	// maxListing bounds the entries of one folder that are listed.
	maxListing = 100_000
	// maxNesting bounds how deep a walk or a watch goes, and so the folders that it holds open.
	maxNesting = 128
)

func listFiles(conn *wire.Conn, path string) (listed wire.Listed, err error) {
	defer func() { err = fileError("list", path, err) }()
	fd, err := openDir(path)
	if err != nil {
		return listed, err
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	names, err := sortedNames(dir)
	if err != nil {
		return listed, err
	}
	out := entrySender{conn: conn, truncated: len(names) > maxListing}
	for _, name := range names[:min(len(names), maxListing)] {
		if e, err := entryAt(fd, name, new(unix.Stat_t)); err == nil {
			out.add(e)
		}
	}
	return out.close(), nil
}

// sortedNames returns one more than maxListing if the folder has too many.
func sortedNames(dir *os.File) ([]string, error) {
	names, err := dir.Readdirnames(maxListing + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	slices.Sort(names)
	return names, nil
}

func walkFiles(conn *wire.Conn, path string, depth int) (wire.Listed, error) {
	fd, err := openDir(path)
	if err != nil {
		return wire.Listed{}, fileError("list", path, err)
	}
	out := entrySender{conn: conn}
	whole := walk(fd, path, "", depth, func(e wire.Entry, _ int) bool {
		out.add(e)
		return out.count <= maxListing
	})
	out.truncated = out.truncated || !whole
	return out.close(), nil
}

// walk visits what the folder fd holds, and closes fd. The folder is prefix
// within root. visit gets a descriptor of each folder that is about to be entered,
// and else -1. walk reports whether it came to its end.
func walk(fd int, root, prefix string, depth int, visit func(e wire.Entry, entering int) bool) bool {
	dir := os.NewFile(uintptr(fd), "")
	defer dir.Close()
	names, _ := sortedNames(dir) // one that was removed meanwhile has none
	if len(names) > maxListing || strings.Count(prefix, "/") > maxNesting {
		return false
	}
	for _, name := range names {
		e, err := detailAt(fd, name, root+"/"+prefix+name)
		if err != nil {
			continue
		}
		e.Path = wire.Text(prefix + name)
		below := -1
		if e.Mode.IsDir() && depth > 1 {
			below = openBelow(fd, name)
		}
		switch goOn := visit(e, below); {
		case !goOn && below >= 0:
			unix.Close(below)
			return false
		case !goOn, below >= 0 && !walk(below, root, prefix+name+"/", depth-1, visit):
			return false
		}
	}
	return true
}

// openBelow returns -1 for a folder that is closed to file calls.
func openBelow(dir int, name string) int {
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1
	}
	if refuseProcfs(fd) != nil {
		unix.Close(fd)
		return -1
	}
	return fd
}
