package setup

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sable/sable/internal/protocol"
)

// ownDirs are the top-level folders that the sandbox makes itself, instead of taking the image's.
var ownDirs = []string{"proc", "sys", "dev", "tmp", "run", "workspace", "sable"}

// ImageAt lists the links, files and folders at the top of root, but for the sandbox's own.
func ImageAt(root string) ([]Entry, error) {
	isDir := func(name string) bool {
		info, err := os.Lstat(filepath.Join(root, name))
		return err == nil && info.IsDir()
	}
	if run, _ := os.Readlink(filepath.Join(root, "var/run")); isDir("var") && isDir("var/tmp") && (run == protocol.Run || run == "../run") {
		return entriesIn(root, "/", ownDirs)
	}
	// Any other /var is put together anew, so that both lead to the scratch space.
	entries, err := entriesIn(root, "/", append([]string{"var"}, ownDirs...))
	if err == nil && isDir("var") {
		var more []Entry
		more, err = entriesIn(root, "/var/", []string{"tmp", "run"})
		entries = append(entries, more...)
	}
	return append(entries, Entry{Path: "/var/run", Link: protocol.Run}), err
}

func entriesIn(root, dir string, leaveOut []string) (entries []Entry, err error) {
	all, err := os.ReadDir(filepath.Join(root, dir))
	for _, e := range all {
		at, source := protocol.Text(dir+e.Name()), filepath.Join(root, dir, e.Name())
		switch {
		case slices.Contains(leaveOut, e.Name()):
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
