package review

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"

	"github.com/sable/sable/internal/base/lockfile"
)

// bootID changes when the machine restarts. Where the system has none, each process counts as a restart.
var bootID = sync.OnceValue(func() string {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return rand.Text()
	}
	return strings.TrimSpace(string(id))
})

// restarted reports whether what the set's owner left unsynced may have been lost.
func (h *header) restarted() bool { return h.Boot != "" && h.Boot != bootID() }

// save replaces a file of a set's in one step, and returns when that is on the disk.
func save(dir *os.Root, name string, value any) error { return write(dir, name, value, true) }

// write is save, but waits for the disk only if synced is true.
func write(dir *os.Root, name string, value any, synced bool) error {
	if err := beforeWrite(true); err != nil {
		return err
	}
	file, err := dir.OpenFile(name+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err = json.NewEncoder(file).Encode(value); err == nil && synced {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		_ = dir.Remove(name + ".new") // on a full disk its room is needed
		return err
	}
	if err := dir.Rename(name+".new", name); err != nil || !synced {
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
	return f.files <= fewFiles || !lockfile.CanSyncAll
}

// sync gets a file that has been written and closed onto the disk, now or at finish.
func (f *flusher) sync(dir *os.Root, name string) error {
	if !f.due() {
		return nil
	}
	return syncFile(dir, name)
}

// finish syncs those that were not. dir is on their file system.
func (f *flusher) finish(dir *os.Root) error {
	if f.files > fewFiles && lockfile.CanSyncAll {
		return withFolder(dir, lockfile.SyncAll)
	}
	return nil
}

// errUnmapped is what chown says to the root of a user namespace that lacks the id.
var errUnmapped = syscall.EINVAL

// giveTo sets the owner of an entry that was just created. Without root, it can only try to set the group.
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
