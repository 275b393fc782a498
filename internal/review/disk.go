package review

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"runtime"
	"syscall"

	"github.com/sable/sable/internal/storefile"
)

// save replaces a file of a set's in one step, and returns when that is on the disk.
func save(dir *os.Root, name string, value any) error {
	file, err := dir.OpenFile(name+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := cmp.Or(json.NewEncoder(file).Encode(value), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := dir.Rename(name+".new", name); err != nil {
		return err
	}
	return syncFolder(dir)
}

func load(dir *os.Root, name string, value any) error {
	data, err := dir.ReadFile(name)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, value)
}

func syncFolder(dir *os.Root) error {
	if runtime.GOOS == "windows" { // it cannot be asked
		return nil
	}
	return withFolder(dir, (*os.File).Sync)
}

// flusher gets files onto the disk: a few one by one, and many all at once.
type flusher struct{ files int }

const fewFiles = 200

// due counts a file, and reports whether it is to be synced on its own.
func (f *flusher) due() bool {
	f.files++
	return f.files <= fewFiles || !storefile.CanSyncAll
}

// finish syncs those that were not. dir is on their file system.
func (f *flusher) finish(dir *os.Root) error {
	if f.files > fewFiles && storefile.CanSyncAll {
		return withFolder(dir, storefile.SyncAll)
	}
	return nil
}

// remove removes a tree that code has made, however deep or closed, with few descriptors.
func remove(dir *os.Root, name string) error {
	const deepest = 32
	queue := []string{name}
	var walk func(in *os.Root, name, rel string, depth int) error
	walk = func(in *os.Root, name, rel string, depth int) error {
		failed := in.Remove(name)
		if failed == nil || errors.Is(failed, fs.ErrNotExist) {
			return nil
		}
		if info, err := in.Lstat(name); err != nil || !info.IsDir() {
			return failed
		}
		_ = in.Chmod(name, 0o700) // if it matters, what follows fails
		if depth == deepest {
			queue = append(queue, trashPrefix+rand.Text())
			return dir.Rename(rel, queue[len(queue)-1])
		}
		sub, err := in.OpenRoot(name)
		if err != nil {
			return err
		}
		defer sub.Close()
		names, err := namesIn(sub)
		for _, child := range names {
			err = cmp.Or(err, walk(sub, child, rel+"/"+child, depth+1))
		}
		sub.Close()
		return cmp.Or(err, in.Remove(name))
	}
	for ; len(queue) > 0; queue = queue[1:] {
		if err := walk(dir, queue[0], queue[0], 0); err != nil {
			return err
		}
	}
	return nil
}

// errUnmapped is what chown says to the root of a user namespace that lacks the id.
var errUnmapped = syscall.EINVAL

// giveTo makes what root has just created an owner's. Anyone else's files are their own.
func giveTo(dir *os.Root, name string, uid, gid int) error {
	if os.Geteuid() != 0 {
		if os.Geteuid() > 0 && gid != os.Getegid() {
			_ = dir.Lchown(name, -1, gid) // only a member may keep the group
		}
		return nil
	}
	if err := dir.Lchown(name, uid, gid); !errors.Is(err, errUnmapped) {
		return err
	}
	return nil
}

func withFolder(dir *os.Root, use func(*os.File) error) error {
	f, err := dir.Open(".")
	if err != nil {
		return err
	}
	defer f.Close()
	return use(f)
}

func namesIn(dir *os.Root) (names []string, err error) {
	err = withFolder(dir, func(f *os.File) (err error) {
		names, err = f.Readdirnames(-1)
		return err
	})
	return names, err
}
