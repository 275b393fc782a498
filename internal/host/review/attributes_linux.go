package review

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	accessList = "system.posix_acl_access"
	// largestAttribute is the kernel's bound on a value, and on the list of names.
	largestAttribute = 64 << 10
)

// keepAttributes gives a new file the access list and the user attributes of the one that it is to
// replace, which was found as old at name in dir. Others are left, since they may carry privileges.
func keepAttributes(to *os.File, dir *os.Root, name string, old fs.FileInfo) error {
	if old == nil || !old.Mode().IsRegular() {
		return nil
	}
	from, err := dir.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil
	} else if err != nil {
		return err
	}
	defer from.Close()
	if now, err := from.Stat(); err != nil || !os.SameFile(old, now) { // placing it will find the conflict
		return err
	}
	size, err := unix.Flistxattr(int(from.Fd()), nil)
	if size == 0 || errors.Is(err, unix.ENOTSUP) {
		return nil
	}
	buffer := make([]byte, largestAttribute)
	if size, err = unix.Flistxattr(int(from.Fd()), buffer); err != nil {
		return fmt.Errorf("listing its attributes: %w", err)
	}
	all := strings.Split(string(buffer[:size]), "\x00")
	kept := slices.DeleteFunc(slices.Clone(all), func(attribute string) bool { return !strings.HasPrefix(attribute, "user.") })
	if slices.Contains(all, accessList) {
		kept = append(kept, accessList) // last, since it may take away the right to write the others
	}
	for _, attribute := range kept {
		if size, err = unix.Fgetxattr(int(from.Fd()), attribute, buffer); err == nil {
			err = unix.Fsetxattr(int(to.Fd()), attribute, buffer[:size], 0)
		}
		if err != nil {
			return fmt.Errorf("keeping its attribute %q: %w", attribute, err)
		}
	}
	return nil
}
