package jail

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/seccomp"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// The places of the gvisor back end.
const (
	// Bundle, in runsc's mount namespace, holds config.json and runsc's state.
	Bundle = "/tmp"
	// RunscRoot is the sandbox's file system in that namespace.
	RunscRoot = Bundle + "/root"

	// guestDir, in the sandbox, is closed to whoever lacks CAP_DAC_READ_SEARCH.
	guestDir = wall.Runtime + "/.guest"
	// GuestProgram is a copy of this program.
	GuestProgram = guestDir + "/sable-guest"
	// GuestRuntime is the writable view of wall.Runtime.
	GuestRuntime = guestDir + "/runtime"
	// GuestCPU is a view of Runsc.CPUCounter.
	GuestCPU = guestDir + "/cpu"
)

// Runsc is the host's first frame on the gvisor back end.
//
// runsc starts as the root of a user namespace that has only the sandbox's id,
// and serves a tree that is laid out as native's is. So masks, read-only mounts
// and the cap on scratch space hold even against gVisor's own processes.
type Runsc struct {
	Config
	Program int // a descriptor of runsc
	Args    []string
	Spec    json.RawMessage // the OCI runtime's config.json
	// CPUCounter, if not empty, is the cgroup file that counts all of gVisor's time.
	CPUCounter string
	Cores      *unix.CPUSet `json:",omitempty"`
}

// Stage lays out Bundle. The rest of the host stays in runsc's sight, since it
// may need libraries and helpers; it confines its own processes.
func (r *Runsc) Stage() error {
	if err := begin(&r.Config, 0); err != nil {
		return err
	}
	t := &tree{detached: map[*Source]int{}}
	root, err := t.hold(&r.Config)
	if err != nil {
		return err
	}
	for _, m := range [][2]string{{"proc", "/proc"}, {"tmpfs", Bundle}} {
		if err := unix.Mount(m[0], m[1], m[0], unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
			return fault.Unavailablef("cannot mount a new %s: %w", m[0], err)
		}
	}
	views := map[string]int{}
	if r.CPUCounter != "" {
		if views[GuestCPU], err = (&Source{Path: wire.Text(r.CPUCounter)}).open(readOnly); err != nil {
			return err
		}
	}
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	if err := errors.Join(os.WriteFile(Bundle+"/config.json", r.Spec, 0o644), t.attach(root, RunscRoot)); err != nil {
		return err
	}
	return within(RunscRoot, func() error {
		if err := t.layCovers("/proc"); err != nil {
			return err
		}
		if err := t.lay(append(append(r.Image, Entry{Path: "/sys/.keep"}), drivers()...)); err != nil {
			return err
		}
		if views[GuestRuntime], err = t.finish(&r.Config); err != nil {
			return err
		}
		return step("adding the guest to the sandbox", t.layGuest(self, views))
	})
}

// within runs build with dir as the root, so that no link can lead out of it.
func within(dir string, build func() error) error {
	outside, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(outside)
	if err := errors.Join(unix.Chroot(dir), unix.Chdir("/")); err != nil {
		return fault.Unavailablef("cannot change the root: %w", err)
	}
	if err := build(); err != nil {
		return err
	}
	return errors.Join(unix.Fchdir(outside), unix.Chroot("."))
}

// layGuest fills guestDir, on a file system that the writable view does not lead to.
func (t *tree) layGuest(program io.Reader, views map[string]int) error {
	dir, err := newFS("tmpfs", writable, "mode", "0")
	if err == nil {
		err = unix.Mkdirat(views[GuestRuntime], guestDir[len(wall.Runtime)+1:], 0)
	}
	if err == nil {
		err = t.attach(dir, guestDir)
	}
	if err != nil {
		return err
	}
	copied, err := os.OpenFile(GuestProgram, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o555)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, program)
	for at, view := range views {
		err = errors.Join(err, t.attach(view, at))
	}
	if err := errors.Join(err, copied.Close()); err != nil {
		return err
	}
	return unix.MountSetattr(unix.AT_FDCWD, guestDir, 0, &unix.MountAttr{Attr_set: readOnly})
}

// Run hands the stream to runsc, and returns when that ends or the host hangs
// up. This process is PID 1, so all of gVisor ends with it, whatever the guest does.
func (r *Runsc) Run(stream *os.File) error {
	if r.Cores != nil {
		if err := unix.SchedSetaffinity(0, r.Cores); err != nil {
			return fmt.Errorf("pinning gVisor to its cores: %w", err)
		}
	}
	cmd := &exec.Cmd{
		Path: "/proc/1/fd/" + strconv.Itoa(r.Program), // this process's, since the child closes its own
		Args: r.Args, Env: []string{}, Stdin: stream, Stdout: stream, Stderr: os.Stderr,
	}
	if err := spareGracePeriods(cmd); err != nil {
		return fmt.Errorf("starting runsc: %w", err)
	}
	watched := []unix.PollFd{{Fd: int32(stream.Fd()), Events: unix.POLLRDHUP}}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting runsc: %w", err)
	}
	ended := make(chan error, 2)
	go func() { ended <- step("runsc", cmd.Wait()) }()
	go func() {
		for {
			if _, err := unix.Poll(watched, -1); !errors.Is(err, unix.EINTR) {
				ended <- err
				return
			}
		}
	}()
	return <-ended
}

// RunscWarning is in the line that older releases log because of spareGracePeriods.
const RunscWarning = "MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED"

// spareGracePeriods keeps runsc's processes from waiting for the kernel's RCU,
// which costs a fifth of a cold run. Releases from August 2026 see to that themselves.
func spareGracePeriods(runsc *exec.Cmd) error {
	// A table of descriptors waits each time that it doubles, if threads share it.
	// A child's is born large enough for the highest descriptor that it inherits.
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	runsc.ExtraFiles = append(make([]*os.File, 256), null) // for a table of 512
	// Each process waits to register for a barrier that only the KVM platform uses, and that has another.
	const registerPrivateExpedited = 1 << 4
	return seccomp.Install(seccomp.DenyWhen([]seccomp.Cond{seccomp.Is(0, registerPrivateExpedited)}, unix.SYS_MEMBARRIER))
}

// EnterGVisor is the guest's first step on gVisor's kernel. It returns the
// writable view of wall.Runtime, and gives up the right to find it again.
func EnterGVisor() (*os.Root, error) {
	runtime, err := os.OpenRoot(GuestRuntime)
	if err != nil {
		return nil, err
	}
	if err := closeDev("/dev"); err != nil {
		return nil, step("making /dev read-only", err)
	}
	// Mapping root's id into a user namespace takes this one.
	const setfcap = 1 << unix.CAP_SETFCAP
	return runtime, keepCapabilities(unix.CapUserData{Effective: setfcap, Permitted: setfcap})
}

// closeDev gives gVisor's folders of devices to another user, since the code has
// their owner's id. On a read-only mount, older releases would not write to a device.
func closeDev(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if e.IsDir() && e.Name() != "shm" && e.Name() != "pts" {
			err = errors.Join(err, closeDev(dir+"/"+e.Name()))
		}
	}
	return errors.Join(err, os.Chmod(dir, 0o755), os.Chown(dir, 1, 1))
}
