package scratch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/statedir"
)

// Disk returns a detached mount of a new ext4 file system of about the given
// size. It needs root. Its sparse image has no name, so it goes with the mount.
func Disk(ctx context.Context, size, inodes int64, uid, gid int) (int, error) {
	dir, err := statedir.Dir("scratch")
	if err != nil {
		return 0, err
	}
	image, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return 0, err
	}
	defer image.Close()
	if err := Format(ctx, image, "scratch", size, inodes, uid, gid); err != nil {
		return 0, err
	}
	loop, err := attachLoop(image)
	if err != nil {
		return 0, fmt.Errorf("no loop device can be had: %w", err)
	}
	defer loop.Close()
	fs, err := unix.Fsopen("ext4", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return 0, fmt.Errorf("ext4 cannot be mounted: %w", err)
	}
	defer unix.Close(fs)
	if err := errors.Join(unix.FsconfigSetString(fs, "source", loop.Name()), unix.FsconfigSetFlag(fs, "noinit_itable"),
		unix.FsconfigSetFlag(fs, "nobarrier"), unix.FsconfigCreate(fs)); err != nil {
		return 0, fmt.Errorf("ext4 cannot be mounted: %w", err)
	}
	return unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV)
}

// Format makes the empty file image a sparse ext4 file system with about the given room, whose root belongs to uid.
func Format(ctx context.Context, image *os.File, label string, size, inodes int64, uid, gid int) error {
	const inodeSize, overhead = 256, 2 << 20
	// ext4 holds back a fiftieth of its blocks, up to 16 MiB.
	if err := image.Truncate(size + inodes*inodeSize + min(size/50, 16<<20) + overhead); err != nil {
		return err
	}
	mkfs := exec.CommandContext(ctx, "/sbin/mkfs.ext4", "-q", "-F", "-L", label, "-m", "0", "-b", "4096", "-I", strconv.Itoa(inodeSize),
		"-N", strconv.FormatInt(min(inodes, 1<<31), 10), "-O", "^has_journal,^resize_inode",
		"-E", fmt.Sprintf("lazy_itable_init=1,nodiscard,root_owner=%d:%d", uid, gid), "/proc/self/fd/3")
	mkfs.Env, mkfs.ExtraFiles = []string{}, []*os.File{image}
	if out, err := mkfs.CombinedOutput(); err != nil {
		err = fmt.Errorf("mkfs.ext4 failed: %w %s", err, strings.Join(strings.Fields(string(out)), " "))
		if statedir.IsFull() { // its exit status does not tell
			return statedir.Full(err)
		}
		return err
	}
	return nil
}

// attachLoop returns a loop device that lets go of the image with its last user.
func attachLoop(image *os.File) (*os.File, error) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer control.Close()
	for tries := 0; ; tries++ {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		loop, err := os.OpenFile("/dev/loop"+strconv.Itoa(number), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		config := &unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
		if err = unix.IoctlLoopConfigure(int(loop.Fd()), config); err == nil {
			return loop, nil
		}
		loop.Close()
		if !errors.Is(err, unix.EBUSY) || tries == 100 { // another process took it first
			return nil, err
		}
	}
}
