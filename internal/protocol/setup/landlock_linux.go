package setup

import (
	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
)

// Landlock is the host's first frame on the process back end.
type Landlock struct {
	Version  int
	ABI      int // of Landlock
	Grants   []Grant
	Root     *Config `json:",omitempty"` // for a root folder of the sandbox's own
	Cgroup   *Cgroup `json:",omitempty"`
	UID, GID int     // if not 0, the sandbox's own, which root changes to
	// Disposable says that the machine is the sandbox's alone, and has no network.
	// The code may then have sockets and shared memory, and ABI may be 0.
	Disposable bool `json:",omitempty"`
}

// Grant allows access to a file, or to all that is beneath a folder.
type Grant struct {
	Path        protocol.Text
	Code, Guest Access // the guest has both
	Optional    bool   `json:",omitempty"` // it need not exist
	// Dev and Ino, unless zero, are what the host checked at Path.
	Dev, Ino uint64 `json:",omitempty"`
}

// Access is a set of Landlock's rights.
type Access uint64

// The kinds of access.
const (
	AccessRead   Access = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR
	AccessList   Access = unix.LANDLOCK_ACCESS_FS_READ_DIR
	AccessDevice Access = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE
	// AccessUnlisted lets plain files be made, used and removed, but only by name.
	AccessUnlisted = AccessDevice | unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_REMOVE_FILE
	AccessWrite    = AccessAll &^ (unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK)

	AccessAll     Access = unix.LANDLOCK_ACCESS_FS_TRUNCATE<<1 - 1
	AccessOfFiles        = AccessDevice | unix.LANDLOCK_ACCESS_FS_EXECUTE
)

// LandlockABI returns the kernel's version of Landlock, or 0 if it has none.
func LandlockABI() int {
	version, _, errno := unix.RawSyscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0
	}
	return int(version)
}
