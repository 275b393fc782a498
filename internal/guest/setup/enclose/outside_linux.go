package enclose

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/agent"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/enclosemsg"
)

// ErrHostRoot refuses a container that has neither a kernel nor a user namespace of its own.
var ErrHostRoot = errors.New("the container's root is the host's")

// Enter prepares the container's files, and executes the guest in a new user namespace, and in those that
// flags names. That guest has args and then the argument for Finish. Enter must be called on the main thread.
func Enter(e *enclosemsg.Enclosure, flags uintptr, args ...string) error {
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return err
	}
	if e.First == 0 && isKernelsRoot() && !agent.OnGVisor() && (!e.Kata || !onKata(string(table))) {
		return ErrHostRoot
	}
	// It is not closed by the exec, and is the only way to that mount from then on.
	runtime, err := unix.Open(enclosemsg.Runtime, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return fmt.Errorf("opening %s: %w", enclosemsg.Runtime, err)
	}
	points, _ := mountPoints(string(table))
	if err := errors.Join(adopt(e, points), withhold(e.First+enclosemsg.IDs)); err != nil {
		return fmt.Errorf("preparing the writable root: %w", err)
	}
	helper := exec.Command(os.Args[0], enclosemsg.MapIDs, strconv.Itoa(e.First))
	waiting, signal, err := os.Pipe()
	if err != nil {
		return err
	}
	defer signal.Close()
	helper.Stdin, helper.Stderr = waiting, os.Stderr
	if err := helper.Start(); err != nil {
		return err
	}
	return unshare(flags|unix.CLONE_NEWUSER, e.Owner, helper.Process.Pid, signal.Fd(), slices.Concat(os.Args[:1], args, []string{strconv.Itoa(runtime)}))
}

// MapIDs gives the parent's namespace its ids, once the parent has made it and closed the standard input.
func MapIDs(first string) error {
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		return err
	}
	for _, name := range []string{"uid_map", "gid_map"} {
		f, err := os.OpenFile(fmt.Sprintf("/proc/%d/%s", os.Getppid(), name), os.O_WRONLY, 0)
		if err == nil {
			_, err = fmt.Fprintf(f, "0 %s %d\n", first, enclosemsg.IDs)
			f.Close()
		}
		if err != nil {
			return fmt.Errorf("the container lacks %d ids from %s on: %w", enclosemsg.IDs, first, err)
		}
	}
	return nil
}

// isKernelsRoot goes by the owner of /proc, which is the kernel's root however deep the namespaces are.
func isKernelsRoot() bool {
	var st unix.Stat_t
	return unix.Stat("/proc", &st) != nil || st.Uid < protocol.Nobody
}

// onKata looks for the file system that Kata shares with its machines, or else for the unit that they boot.
func onKata(mountTable string) bool {
	commandLine, _ := os.ReadFile("/proc/cmdline")
	return strings.Contains(mountTable, " kataShared ") || strings.Contains(string(commandLine), "kata-containers")
}

func mountPoints(table string) (all, readOnly []string) {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(table) {
		if fields := strings.Fields(line); len(fields) > 5 {
			all = append(all, unescape.Replace(fields[4]))
			if strings.HasPrefix(fields[5], "ro") {
				readOnly = append(readOnly, all[len(all)-1])
			}
		}
	}
	return all, readOnly
}

// adopt gives the namespace's root what the runtime has made for the sandbox under an id that the namespace lacks.
// That is never a mount of which the host did not speak, since an operator's could be a folder of the machine's.
func adopt(e *enclosemsg.Enclosure, points []string) error {
	var root unix.Stat_t
	if err := unix.Stat("/", &root); err != nil {
		return err
	}
	made := append(protocol.Strings(e.Given), "/", enclosemsg.Runtime)
	contents := protocol.EtcFiles(protocol.UID, protocol.UID)
	for _, name := range e.Files {
		switch err := os.WriteFile("/etc/"+name, []byte(contents[name]), 0o644); {
		case err == nil:
			made = append(made, "/etc/"+name)
		case !errors.Is(err, fs.ErrPermission) && !errors.Is(err, unix.EROFS): // a runtime may keep its own, which will do
			return err
		}
	}
	for _, point := range points {
		for dir := path.Dir(point); dir != "/"; dir = path.Dir(dir) {
			var st unix.Stat_t
			if unix.Lstat(dir, &st) == nil && st.Dev == root.Dev {
				made = append(made, dir)
			}
		}
	}
	for _, name := range made {
		var st unix.Stat_t
		err := unix.Stat(name, &st)
		if id := int(st.Uid) - e.First; err == nil && (id < 0 || id >= enclosemsg.IDs) {
			err = unix.Chown(name, e.First, e.First)
		}
		// Under a daemon's own user namespace, its mount of Runtime belongs to nobody there, and anyone may write it.
		if err != nil && name != enclosemsg.Runtime {
			return &os.PathError{Op: "chown", Path: name, Err: err}
		}
	}
	return nil
}

// withhold gives what root must not change to an id that the namespace lacks, since no capability applies to its files.
func withhold(id int) error {
	err := errors.Join(
		os.Chown("/dev", id, id), os.Chmod("/dev", 0o755),
		os.Chown(enclosemsg.Closed, id, id), os.Chmod(enclosemsg.Closed, 0o700))
	if agent.OnGVisor() { // older releases let a process open any descriptor in /proc that its mode allows
		for fd := range 3 {
			_, _ = unix.Fchown(fd, id, id), unix.Fchmod(fd, 0o600) // Finish checks the outcome
		}
	}
	return err
}
