package agent

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOpenResolvedFollowsLinksButNeverIntoProc(t *testing.T) {
	dir := t.TempDir()
	must(t, os.MkdirAll(dir+"/a/b", 0o755))
	must(t, os.WriteFile(dir+"/a/file", nil, 0o644))
	for name, target := range map[string]string{
		"relative": "a/file", "absolute": dir + "/a/file", "deep": "a/b", "loop": "loop", "self": "/proc/self", "root": "/proc/self/root",
	} {
		must(t, os.Symlink(target, dir+"/"+name))
	}
	file, err := os.Stat(dir + "/a/file")
	must(t, err)
	for path, want := range map[string]error{
		"a//./file":               nil,
		"relative":                nil,
		"absolute":                nil,
		"deep/../file":            nil, // the parent of the link's target, not of the link
		"missing/file":            unix.ENOENT,
		"a/file/below":            unix.ENOTDIR,
		"loop":                    unix.ELOOP,
		"self/environ":            errProcfs,
		"root/" + dir + "/a/file": errProcfs, // it only passes through
	} {
		fd, err := openResolved(dir+"/"+path, unix.O_RDONLY)
		if !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", path, err, want)
		}
		if err != nil {
			continue
		}
		opened := os.NewFile(uintptr(fd), path)
		info, err := opened.Stat()
		opened.Close()
		if err != nil || !os.SameFile(info, file) {
			t.Errorf("%s led to another file (%v)", path, err)
		}
	}
}
