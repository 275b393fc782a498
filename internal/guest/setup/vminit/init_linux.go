package vminit

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
	"github.com/sable/sable/internal/protocol/setup/vmmsg"
)

const cgroups = "/sys/fs/cgroup"

// Init serves the host over the given transport, and then ends the VM. It returns only if this process is not a VM's init.
func Init(transport string) error {
	// Anywhere else, what follows would rearrange the caller's own machine.
	if os.Getpid() != 1 || os.Args[0] != "/init" || unix.Access("/proc/self", unix.F_OK) == nil {
		return errors.New("the guest was not started as a VM's init")
	}
	if err := serve(transport); err != nil {
		fmt.Fprintln(os.Stderr, "sable-guest:", err)
	}
	_ = unix.IoctlSetInt(2, unix.TCSBRK, 1) // waits until the console has it all
	return unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}

func serve(transport string) error {
	if err := mountSystem(); err != nil {
		return err
	}
	if err := loadModules(); err != nil {
		return err
	}
	stream, err := connect(transport)
	if err != nil {
		return err
	}
	// A serial port drops what the host sends before it is open, so the guest speaks first.
	conn := protocol.NewConn(stream, protocol.MaxHostFrame)
	var config vmmsg.Config
	if err := conn.Answer(protocol.Hello{Version: protocol.Version}, nil); err != nil {
		return err
	}
	if err := conn.Expect(protocol.KindRequest, &config); err != nil {
		return err
	}
	code, err := prepare(&config)
	if err != nil {
		_ = conn.Answer(nil, errdefs.Unavailablef("%w", err)) // it goes to the console too
		return err
	}
	if err := conn.Answer(code, nil); err != nil {
		return err
	}
	return runGuest(stream, config.WritableRoot)
}

// mountSystem also mounts the initial RAM disk over itself, since no pivot_root can leave it.
func mountSystem() error {
	for _, do := range []func() error{
		func() error { return unix.Mount("/", "/proc", "", unix.MS_BIND, "") },
		func() error { return unix.Chdir("/proc") },
		func() error { return unix.Mount(".", "/", "", unix.MS_MOVE, "") },
		func() error { return unix.Chroot(".") },
	} {
		if err := do(); err != nil {
			return fmt.Errorf("leaving the initial root: %w", err)
		}
	}
	for _, m := range [][2]string{{"proc", "/proc"}, {"sysfs", "/sys"}, {"devtmpfs", "/dev"}, {"cgroup2", cgroups}} {
		if err := unix.Mount(m[0], m[1], m[0], unix.MS_NOSUID|unix.MS_NOEXEC, ""); err != nil {
			return fmt.Errorf("cannot mount %s: %w; use a kernel that has it", m[0], err)
		}
	}
	return nil
}

func prepare(config *vmmsg.Config) (*setup.Cgroup, error) {
	now := unix.NsecToTimeval(config.Now.UnixNano())
	if err := unix.Settimeofday(&now); err != nil {
		return nil, fmt.Errorf("setting the clock: %w", err)
	}
	if err := seed(config.Seed); err != nil {
		return nil, fmt.Errorf("seeding the random numbers: %w", err)
	}
	if err := tune(config); err != nil {
		return nil, err
	}
	if known, _ := os.ReadFile("/proc/filesystems"); config.WritableRoot && !strings.Contains(string(known), "\toverlay\n") {
		return nil, errors.New("the VM's kernel cannot mount a writable root; for CONFIG_OVERLAY_FS, " + driverRemedy)
	}
	if err := mountDisks(config); err != nil {
		return nil, err
	}
	return limit(config)
}

// seed keeps a VM's random numbers from resting on the processor's generator alone, which it may lack.
func seed(random [32]byte) error {
	fd, err := unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	pool := struct {
		bits, size int32
		data       [32]byte
	}{8 * 32, 32, random}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&pool))); errno != 0 {
		return errno
	}
	return unix.IoctlSetInt(fd, unix.RNDRESEEDCRNG, 0)
}

// tune leaves the limits to the cgroup and the guest. The kernel's defaults follow the
// size of the VM, and would refuse what a larger machine allows.
func tune(config *vmmsg.Config) error {
	files := uint64(max(config.OpenFiles, 1<<20))
	for _, s := range [][2]string{
		{"vm/overcommit_memory", "1"}, {"vm/oom_dump_tasks", "0"}, {"kernel/dmesg_restrict", "1"}, {"kernel/kptr_restrict", "2"},
		{"kernel/modules_disabled", "1"}, {"kernel/pid_max", "4194304"}, {"kernel/threads-max", "4194304"},
		{"fs/nr_open", strconv.FormatUint(files, 10)}, {"fs/file-max", "1073741824"},
	} {
		if err := os.WriteFile("/proc/sys/"+s[0], []byte(s[1]), 0); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return errors.Join(
		syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 4096, Max: files}),
		unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}),
	)
}

// limit makes the code's cgroup. The guest needs no ceiling but the VM.
func limit(config *vmmsg.Config) (*setup.Cgroup, error) {
	const code, period = cgroups + "/code", 100_000
	if err := errors.Join(os.Mkdir(code, 0o755), os.Mkdir(cgroups+"/guest", 0o755)); err != nil {
		return nil, err
	}
	for _, s := range [][2]string{
		{cgroups + "/cgroup.subtree_control", "+memory +pids +cpu"},
		{code + "/memory.max", strconv.FormatInt(config.Memory, 10)},
		{code + "/pids.max", strconv.Itoa(config.Pids)},
		{code + "/cpu.max", fmt.Sprint(int(config.CPUs*period), period)},
	} {
		if err := os.WriteFile(s[0], []byte(s[1]), 0); err != nil {
			return nil, fmt.Errorf("%w; use a kernel with CONFIG_MEMCG, CONFIG_CGROUP_PIDS and CONFIG_CFS_BANDWIDTH", err)
		}
	}
	counters := protocol.Counters{OOM: code + "/memory.events", Pids: code + "/pids.events", CPU: code + "/cpu.stat", Peak: code + "/memory.peak"}
	counters.Memory = code + "/memory.stat"
	guest, _ := config.IDs()
	// Starting a process in a cgroup takes write access there and where the two branches meet.
	return &setup.Cgroup{Dir: code, Counters: counters}, errors.Join(os.Chown(cgroups+"/cgroup.procs", guest, -1), os.Chown(code+"/cgroup.procs", guest, -1))
}

func runGuest(stream *os.File, writableRoot bool) error {
	dir, err := unix.Open(cgroups+"/guest", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	guest := &exec.Cmd{
		Path: "/init", Args: []string{"sable-guest", "native", "0"}, Env: []string{"GOMAXPROCS=2"},
		Stdin: stream, Stdout: stream, Stderr: os.Stderr, SysProcAttr: setup.Attributes(protocol.UID, protocol.UID, protocol.UID, true, setup.Capabilities),
	}
	if writableRoot {
		guest.SysProcAttr = setup.RootAttributes(vmmsg.RootID, vmmsg.RootID, protocol.RootIDs, true)
	}
	guest.SysProcAttr.UseCgroupFD, guest.SysProcAttr.CgroupFD = true, dir
	if err := guest.Start(); err != nil {
		return fmt.Errorf("%w; use a kernel with user, pid, network, ipc and uts namespaces", err)
	}
	err = guest.Wait()
	if events, _ := os.ReadFile(cgroups + "/guest/memory.events"); len(events) > 0 && !strings.Contains(string(events), "oom_kill 0\n") {
		return errors.New(vmmsg.OutOfMemory)
	}
	return err
}
