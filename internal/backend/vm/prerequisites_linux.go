package vm

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/launcher"
	"github.com/sable/sable/internal/backend/vm/kernel"
	"github.com/sable/sable/internal/base/errdefs"
)

// checkPrerequisites finds the kernel, and names all that is missing at once.
func checkPrerequisites(plan *backend.Plan, monitor *Monitor, programErr error) (string, error) {
	path, err := kernel.Find(monitor.Kernel)
	problems := []error{programErr, err}
	if err == nil {
		for _, part := range append(kernel.ModuleFolders(path), path) {
			if _, err := os.Stat(part); err == nil {
				problems = append(problems, launcher.CheckOutOfReach(part, plan))
			}
		}
	}
	if !monitor.Emulated {
		problems = append(problems, checkKVM("/dev/kvm"))
	}
	var missing error
	for _, problem := range problems {
		switch {
		case errors.Is(problem, errdefs.ErrInvalid):
			return "", problem
		case problem != nil && missing == nil:
			missing = errdefs.Unavailablef("%v", problem)
		case problem != nil:
			missing = errdefs.Unavailablef("%v. Also, %v", missing, problem)
		}
	}
	return path, missing
}

// Program returns the real path of one on PATH. remedy says how to get it.
func Program(name, remedy string, plan *backend.Plan) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", errdefs.Unavailablef("%s is not on PATH; %s", name, remedy)
	}
	if err := launcher.CheckOutOfReach(path, plan); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func checkKVM(device string) error {
	const getAPIVersion, stableVersion = 0xAE00, 12
	fd, err := unix.Open(device, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		var version int
		if version, err = unix.IoctlRetInt(fd, getAPIVersion); err == nil && version != stableVersion {
			err = errors.New("it is of an unknown version")
		}
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrPermission):
		return errdefs.Unavailablef("this user may not open %s; join its group with `sudo usermod -aG kvm $USER`, and log in again", device)
	}
	return errdefs.Unavailablef("this machine offers no KVM (%s: %v); turn on virtualisation in the firmware or, in a cloud, use a metal machine or one with nested virtualisation", device, err)
}
