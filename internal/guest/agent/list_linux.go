package agent

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
)

const (
	// maxListing bounds the entries of one folder that are listed.
	maxListing = 100_000
	// maxNesting bounds how deep a walk or a watch goes, and so the folders that it holds open.
	maxNesting = 128
)

func listFiles(conn *protocol.Conn, path string) (listed protocol.Listed, err error) {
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
	out := protocol.NewBatcher(conn)
	out.Truncated = len(names) > maxListing
	for _, name := range names[:min(len(names), maxListing)] {
		e, err := entryAt(fd, name, new(unix.Stat_t))
		if errors.Is(err, unix.EACCES) { // the folder can be read but not entered, and would look empty
			return listed, err
		}
		if err == nil {
			out.Add(e)
		}
	}
	return out.Close(), nil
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

// walkFiles fails on a folder that the code may not list, which would otherwise pass for an empty one.
func walkFiles(conn *protocol.Conn, path string, depth int, owners *owners) (protocol.Listed, error) {
	fd, err := openDir(path)
	if err != nil {
		return protocol.Listed{}, fileError("list", path, err)
	}
	out := protocol.NewBatcher(conn)
	var denied error
	deny := func(folder string) {
		denied = cmp.Or(denied, fileError("list", filepath.Join(path, folder), unix.EACCES))
	}
	whole := walk(fd, path, "", depth, owners, deny, func(e protocol.Entry, _ int) bool {
		out.Add(e)
		return denied == nil && out.Count <= maxListing
	})
	out.Truncated = out.Truncated || !whole
	return out.Close(), denied
}

// walk visits what the folder fd holds, and closes fd. The folder is prefix
// within root. visit gets a descriptor of each folder that is about to be entered,
// and else -1. deny gets each folder whose permissions keep walk out. walk reports whether it came to its end.
func walk(fd int, root, prefix string, depth int, owners *owners, deny func(folder string), visit func(e protocol.Entry, entering int) bool) bool {
	dir := os.NewFile(uintptr(fd), "")
	defer dir.Close()
	names, _ := sortedNames(dir) // one that was removed meanwhile has none
	if len(names) > maxListing || strings.Count(prefix, "/") > maxNesting {
		return false
	}
	for _, name := range names {
		e, err := detailAt(fd, name, root+"/"+prefix+name, owners)
		if errors.Is(err, unix.EACCES) { // the folder can be read but not entered
			deny(prefix)
		}
		if err != nil {
			continue
		}
		e.Path = protocol.Text(prefix + name)
		below := -1
		if e.Mode.IsDir() && depth > 1 {
			if below, err = openIn(fd, name, unix.O_RDONLY|unix.O_DIRECTORY); errors.Is(err, unix.EACCES) {
				deny(prefix + name)
			}
		}
		switch goOn := visit(e, below); {
		case !goOn && below >= 0:
			unix.Close(below)
			return false
		case !goOn, below >= 0 && !walk(below, root, prefix+name+"/", depth-1, owners, deny, visit):
			return false
		}
	}
	return true
}
