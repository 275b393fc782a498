package setup

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sable/sable/internal/protocol"
)

// ownDirs are the top-level folders that the sandbox makes itself, instead of taking the image's.
var ownDirs = []string{"proc", "sys", "dev", "tmp", "workspace", "sable"}

// ImageAt lists the links, files and folders at the top of root, but for the sandbox's own and those to leave out.
func ImageAt(root string, leaveOut ...string) (entries []Entry, err error) {
	top, err := os.ReadDir(root)
	for _, e := range top {
		at, source := protocol.Text("/"+e.Name()), filepath.Join(root, e.Name())
		switch {
		case slices.Contains(ownDirs, e.Name()) || slices.Contains(leaveOut, e.Name()):
		case e.Type() == fs.ModeSymlink:
			target, err := os.Readlink(source)
			if err != nil {
				return nil, err
			}
			entries = append(entries, Entry{Path: at, Link: protocol.Text(target)})
		case e.IsDir() || e.Type().IsRegular():
			entries = append(entries, Entry{Path: at, Source: &Source{Path: protocol.Text(source)}})
		}
	}
	return entries, err
}

// EtcFiles lists the entries that go over any image's /etc.
func EtcFiles() (entries []Entry) {
	for name, content := range protocol.EtcFiles(protocol.UID, protocol.UID) {
		entries = append(entries, Entry{Path: protocol.Text("/etc/" + name), Content: content})
	}
	return entries
}
