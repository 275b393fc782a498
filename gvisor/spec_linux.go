package gvisor

import (
	"encoding/json"
	"path"
	"slices"
	"unicode/utf8"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/limitview"
	"github.com/sable/sable/internal/protocol/setup"
)

// rootCapabilities are setup.RootGuestCapabilities, and the one for mounts, which the guest gives up before any code runs.
var rootCapabilities = []string{
	"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_SETGID", "CAP_SETUID", "CAP_SETPCAP", "CAP_NET_BIND_SERVICE",
	"CAP_SYS_CHROOT", "CAP_AUDIT_WRITE", "CAP_SETFCAP", "CAP_SYS_PTRACE", "CAP_SYS_RESOURCE", "CAP_SYS_ADMIN",
}

// runtimeSpec returns the config.json with which runsc starts the guest.
func runtimeSpec(plan *backend.Plan, copies []mounts.Mount) ([]byte, error) {
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return nil, err
	}
	// The root already holds every mount. Those that can change are named again,
	// so that gVisor does not cache them.
	bind := func(path string, writable bool) specs.Mount {
		m := specs.Mount{Type: "bind", Source: setup.RunscRoot + path, Destination: path, Options: []string{"rbind", "nosuid", "nodev", "ro"}}
		if writable {
			m.Options[3] = "rw"
		}
		return m
	}
	all := []specs.Mount{bind(protocol.Runtime, false), bind(setup.GuestRuntime, true)}
	// The one id that runsc's namespace has is 0, and gVisor gives new files its
	// caller's. So the guest is root there, and shows the code that id as protocol.UID.
	args, scratch := []string{setup.GuestProgram, "gvisor"}, plan.ScratchDirs()
	capabilities := []string{"CAP_CHOWN", "CAP_DAC_READ_SEARCH", "CAP_SETFCAP"}
	if plan.WritableRoot {
		args, capabilities = append(args, setup.GVisorRoot), rootCapabilities
		scratch = slices.DeleteFunc(scratch, func(dir string) bool { return dir != protocol.SharedMemory })
		dev := bind("/dev", false)
		dev.Destination = setup.GuestDev
		all = append(all, dev)
	}
	for _, path := range scratch {
		all = append(all, bind(path, true))
	}
	all = append(all, specs.Mount{Type: "proc", Source: "proc", Destination: setup.GuestProc})
	shown := []string{limitview.Meminfo, path.Dir(limitview.Cgroup)} // older releases have no folder to mount on beneath /sys/fs
	if plan.Size().HidesCores() {
		shown = append(shown, limitview.Online, limitview.CPUInfo, limitview.Stat)
	}
	for _, at := range shown {
		m := bind(protocol.Runtime+"/"+limitview.Folder+at, false)
		m.Destination = at
		all = append(all, m)
	}
	for _, m := range plan.Mounts {
		if !utf8.ValidString(m.Guest) {
			return nil, errdefs.Unsupportedf("gVisor cannot mount at %q, which is not UTF-8; choose another guest path", m.Guest)
		}
		for _, guest := range plan.Places(m.Guest) {
			if utf8.ValidString(guest) {
				all = append(all, bind(guest, m.Writable || slices.ContainsFunc(copies, func(c mounts.Mount) bool { return c.Guest == m.Guest })))
			}
		}
	}
	return json.Marshal(&specs.Spec{
		Version: "1.0.2", Hostname: protocol.Hostname, Root: &specs.Root{Path: setup.RunscRoot, Readonly: !plan.WritableRoot}, Mounts: all,
		Process: &specs.Process{
			Args: args, Env: []string{"GOMAXPROCS=2", "HOME=/"}, Cwd: "/", NoNewPrivileges: true,
			Capabilities: &specs.LinuxCapabilities{Bounding: capabilities, Effective: capabilities, Permitted: capabilities},
			Rlimits: []specs.POSIXRlimit{
				{Type: "RLIMIT_NOFILE", Soft: files.Max, Hard: files.Max},
				{Type: "RLIMIT_RSS", Soft: unix.RLIM_INFINITY, Hard: unix.RLIM_INFINITY},
			},
		},
		Linux: &specs.Linux{},
	})
}
