package vm

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/jailer"
	"github.com/sable/sable/internal/vm/kernel"
	"github.com/sable/sable/internal/wall"
)

// survey finds the kernel, and names all that is missing at once.
func survey(plan *wall.Plan, monitor *Monitor, programErr error) (string, error) {
	path, err := kernel.Find(monitor.Kernel)
	problems := []error{programErr, err}
	if err == nil {
		for _, part := range append(kernel.ModuleFolders(path), path) {
			if _, err := os.Stat(part); err == nil {
				problems = append(problems, jailer.CheckOutOfReach(part, plan))
			}
		}
	}
	if !monitor.Emulated {
		problems = append(problems, checkKVM("/dev/kvm"))
	}
	var missing []string
	for _, problem := range problems {
		if errors.Is(problem, fault.ErrInvalid) {
			return "", problem
		} else if problem != nil {
			missing = append(missing, problem.Error())
		}
	}
	if len(missing) > 0 {
		return "", fault.Unavailablef("%s", strings.Join(missing, ". Also, "))
	}
	return path, nil
}

// Program returns the real path of one on PATH. remedy says how to get it.
func Program(name, remedy string, plan *wall.Plan) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fault.Unavailablef("%s is not on PATH; %s", name, remedy)
	}
	if err := jailer.CheckOutOfReach(path, plan); err != nil {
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
		return fault.Unavailablef("this user may not open %s; join its group with `sudo usermod -aG kvm $USER`, and log in again", device)
	}
	return fault.Unavailablef("this machine offers no KVM (%s: %v); turn on virtualisation in the firmware or, in a cloud, use a metal machine or one with nested virtualisation", device, err)
}
