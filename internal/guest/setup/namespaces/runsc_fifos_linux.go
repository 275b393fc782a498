package namespaces

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

// gVisor keeps the FIFOs that the code makes in its own memory. So when a step of a
// build ends, the guest lists them, and runsc's supervisor makes them in the writable layer.
// The search is slow, so it is made only if gVisor's trace has shown a call that can make one.

// fifoList is where the list is, from protocol.Runtime.
const fifoList = setup.GuestDirName + "/fifos"

type fifo struct {
	Path           protocol.Text
	Mode, UID, GID uint32
	Time           unix.Timespec
}

// askForFIFOs leaves an empty list for the guest to fill.
func askForFIFOs() error {
	dir, err := openInRoot(path.Dir(setup.GuestRuntime+"/"+fifoList), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return writeNew(dir, path.Base(fifoList), "")
}

// ListFIFOs runs on gVisor's kernel, once all the code has ended. runtime is what EnterGVisor returned.
func ListFIFOs(runtime *os.Root) error {
	if _, err := runtime.Lstat(fifoList); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var root unix.Stat_t
	if err := unix.Stat("/", &root); err != nil {
		return err
	}
	found, err := findFIFOs("/", root.Dev, nil)
	if err != nil {
		return step("looking for FIFOs", err)
	}
	list, _ := json.Marshal(found) // its types cannot fail
	return runtime.WriteFile(fifoList, list, 0o600)
}

// findFIFOs adds those beneath dir, unless that is on another device.
func findFIFOs(dir string, device uint64, found []fifo) ([]fifo, error) {
	var st unix.Stat_t
	if unix.Lstat(dir, &st) != nil || st.Dev != device {
		return found, nil //nolint:nilerr // packing reports a path that is too long
	}
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		switch at := path.Join(dir, e.Name()); {
		case err != nil:
		case e.IsDir():
			found, err = findFIFOs(at, device, found)
		case e.Type() == fs.ModeNamedPipe:
			err = unix.Lstat(at, &st)
			found = append(found, fifo{protocol.Text(at), st.Mode & 0o7777, st.Uid, st.Gid, st.Mtim})
		}
	}
	return found, err
}

// makeFIFOs makes those on the list that the root lacks. The list is as hostile as the code.
func makeFIFOs() error {
	list, err := openInRoot(setup.GuestRuntime+"/"+fifoList, unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return err
	}
	f := os.NewFile(uintptr(list), fifoList)
	defer f.Close()
	var all []fifo
	if err := json.NewDecoder(f).Decode(&all); err != nil { // its file system bounds it
		return step("reading the list of FIFOs", err)
	}
	for _, each := range all {
		if err := each.make(); err != nil {
			return step("keeping a FIFO", err)
		}
	}
	return nil
}

func (f *fifo) make() error {
	dir, err := openInRoot(path.Dir(string(f.Path)), unix.O_PATH|unix.O_DIRECTORY, unix.RESOLVE_NO_XDEV)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	name := path.Base(string(f.Path))
	if err := unix.Mknodat(dir, name, unix.S_IFIFO, 0); errors.Is(err, unix.EEXIST) { // it is the image's
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(unix.Fchownat(dir, name, int(f.UID), int(f.GID), unix.AT_SYMLINK_NOFOLLOW), unix.Fchmodat(dir, name, f.Mode, 0),
		unix.UtimesNanoAt(dir, name, []unix.Timespec{f.Time, f.Time}, unix.AT_SYMLINK_NOFOLLOW))
}

// openInRoot opens a path of the sandbox's from outside, through no link.
func openInRoot(at string, flags, resolve uint64) (int, error) {
	root, err := find(unix.AT_FDCWD, setup.RunscRoot)
	if err != nil {
		return 0, err
	}
	defer unix.Close(root)
	return unix.Openat2(root, at, &unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: resolve | unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS})
}
