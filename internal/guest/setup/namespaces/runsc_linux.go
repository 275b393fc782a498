package namespaces

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/guest/overlay"
	"github.com/sable/sable/internal/guest/seccomp"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

// Runsc stages runsc's bundle and runs it.
type Runsc struct {
	setup.Runsc

	listing *exec.Cmd      // `runsc flags`, which Stage starts and Run waits for
	listed  bytes.Buffer   // its output
	upper   *overlay.Upper // nil unless the root is writable
}

// Stage lays out Bundle. The rest of the host stays in runsc's sight, since it
// may need libraries and helpers; it confines its own processes.
func (r *Runsc) Stage() error {
	if err := begin(&r.Config, 0); err != nil {
		return err
	}
	if r.Layer != 0 {
		unix.CloseOnExec(r.Layer)
	}
	t := &tree{detached: map[*setup.Source]int{}}
	root, err := t.hold(&r.Config)
	if err != nil {
		return err
	}
	for _, m := range [][2]string{{"proc", "/proc"}, {"tmpfs", setup.Bundle}} {
		if err := unix.Mount(m[0], m[1], m[0], unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
			return errdefs.Unavailablef("cannot mount a new %s: %w", m[0], err)
		}
	}
	if err := r.offerTrace(); err != nil {
		return step("listening for gVisor's trace", err)
	}
	// Its /proc and /sys are gVisor's own, so runsc mounts the files that show the limits.
	size, files := r.Size, singleFiles(r.Size, time.Now().Unix())
	r.Size = nil
	if err := showMemoryToRunsc(size); err != nil {
		return err
	}
	if err := r.askForFlags(); err != nil {
		return err
	}
	views := map[string]int{}
	if r.CPUCounter != "" {
		if views[setup.GuestCPU], err = openSource(&setup.Source{Path: protocol.Text(r.CPUCounter)}, setup.MountReadOnly); err != nil {
			return err
		}
	}
	if t.upper != nil && t.upper.Scratch != 0 {
		views[setup.GuestLayers] = t.upper.Scratch
		if err := setup.Restrict(t.upper.Scratch, setup.MountReadOnly); err != nil {
			return step("showing the guest its scratch space", err)
		}
	}
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	if err := errors.Join(os.WriteFile(setup.Bundle+"/config.json", r.Spec, 0o644), t.attach(root, setup.RunscRoot)); err != nil {
		return err
	}
	return within(setup.RunscRoot, func() error {
		if err := t.makeMaskSources("/proc"); err != nil {
			return err
		}
		if r.upper = t.upper; r.upper != nil {
			if err := t.layBeneathGVisor(); err != nil {
				return step("preparing the writable root", err)
			}
		}
		if err := t.lay(append(append(r.Image, setup.Entry{Path: "/sys/.keep"}), drivers()...)); err != nil {
			return err
		}
		if err := t.offerLimits(size, files); err != nil {
			return err
		}
		if views[setup.GuestRuntime], err = t.finish(&r.Config); err != nil {
			return err
		}
		if err := t.layGuest(self, views); err != nil {
			return step("adding the guest to the sandbox", err)
		}
		return step("adding the canary to the sandbox", t.layCanary())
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
		return errdefs.Unavailablef("cannot change the root: %w", err)
	}
	if err := build(); err != nil {
		return err
	}
	return errors.Join(unix.Fchdir(outside), unix.Chroot("."))
}

// layGuest fills guestDir, on a file system that the writable view does not lead to.
func (t *tree) layGuest(program io.Reader, views map[string]int) error {
	dir, err := NewFS("tmpfs", setup.MountWritable, "mode", "0")
	if err == nil {
		err = unix.Mkdirat(views[setup.GuestRuntime], setup.GuestDirName, 0o700)
	}
	if err == nil {
		err = t.attach(dir, setup.GuestDir)
	}
	if err != nil {
		return err
	}
	copied, err := os.OpenFile(setup.GuestProgram, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o555)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, program)
	err = errors.Join(err, os.Mkdir(setup.GuestProc, 0o555), os.Mkdir(setup.GuestDev, 0o555))
	for at, view := range views {
		err = errors.Join(err, t.attach(view, at))
	}
	if err := errors.Join(err, copied.Close()); err != nil {
		return err
	}
	return unix.MountSetattr(unix.AT_FDCWD, setup.GuestDir, 0, &unix.MountAttr{Attr_set: setup.MountReadOnly})
}

// Run hands the stream to runsc, and returns when that ends or the host hangs
// up. This process is PID 1, so all of gVisor ends with it, whatever the guest does.
func (r *Runsc) Run(stream *os.File) error {
	if r.Cores != nil {
		if err := unix.SchedSetaffinity(0, r.Cores); err != nil {
			return fmt.Errorf("pinning gVisor to its cores: %w", err)
		}
	}
	args, err := r.withoutDirectFS()
	if err != nil {
		return err
	}
	cmd := r.command(args)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stream, stream, os.Stderr
	if err := avoidRCUWaits(cmd); err != nil {
		return fmt.Errorf("starting runsc: %w", err)
	}
	if !r.hasDirectFS() {
		makeLinksForGofer()
	}
	if r.upper != nil {
		go r.serveLayer()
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

func (r *Runsc) command(args []string) *exec.Cmd {
	// The descriptor is this process's, since the child closes its own.
	return &exec.Cmd{Path: "/proc/1/fd/" + strconv.Itoa(r.Program), Args: args, Env: []string{}}
}

// avoidRCUWaits keeps runsc's processes from waiting for the kernel's RCU,
// which costs a fifth of a cold run. Releases from August 2026 see to that themselves.
func avoidRCUWaits(runsc *exec.Cmd) error {
	// When threads share a table of descriptors, the kernel waits for RCU each time that it doubles. A child's table starts
	// large enough for the highest descriptor that it inherits.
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
// writable view of protocol.Runtime, and gives up the right to find it again.
func EnterGVisor(writableRoot bool) (*os.Root, error) {
	if err := checkMountPointsStay(); err != nil {
		return nil, err
	}
	runtime, err := os.OpenRoot(setup.GuestRuntime)
	if err != nil {
		return nil, err
	}
	if writableRoot {
		return runtime, closeToRoot()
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
