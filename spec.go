package sable

import (
	"cmp"
	"io"
	"maps"
	"math"
	"time"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/errdefs"
)

// Spec describes a sandbox. The zero value has the default limits, an empty
// workspace and no network. [Open] and [NewPool] keep a copy, so the caller may
// change its lists and Env afterwards.
type Spec struct {
	// Isolation is the weakest level that will do. It defaults to the level of
	// the back end, and with [Auto] to LevelContainer.
	Isolation Level
	// Image is "host" for the system's /usr, or an OCI image. It defaults to
	// "host" where the back end can, and else to python:3.12-slim. On a hosted
	// back end it names one of the account's templates or snapshots.
	Image string
	// Build, in place of Image, is a Dockerfile. Setup holds shell commands that change the image, as root, after
	// Packages.Apt. The first [Open] that wants such an image builds it, as [Build] does, and it is cached until its base or
	// a file that it copies changes. The commands may reach what the code may, and Packages.AllowHosts. They get no Env or secret.
	Build BuildSource
	Setup []string
	// Python is an interpreter of the host's (a venv, conda, uv or pyenv),
	// exposed read-only. It needs the host image.
	Python string
	// WritableRoot makes the whole root a private copy-on-write layer, within Limits.Disk. The code
	// may then use sudo, a call may name its user, and the image's USER is the default.
	// So is its WORKDIR, unless there is a Workspace or a Project.
	WritableRoot bool
	// User runs the calls that name nobody. It is USER[:GROUP], by name or number. Any but "user" needs WritableRoot.
	User string

	Limits Limits
	// Env is added to the code's environment. Nothing is inherited from the host.
	Env     map[string]string
	Network Network

	// Packages are installed on their first use, and cached.
	Packages Packages

	// Workspace is a host folder to mount read-write at /workspace. Without
	// one, /workspace is scratch space, which starts with what the image has there.
	Workspace string
	// Project is a Workspace for a coding agent. Its host path is the working directory, this user's
	// toolchains are on PATH, read-only, caches last, and the limits default to [Limits.ForProject].
	Project string
	// NoToolchains shows nothing of this user's: no toolchain from outside the system's folders, no interpreter
	// that the workspace's venv is based on, no setting of a package index, and no git identity. A Tenant implies it.
	NoToolchains bool
	Mounts       []Mount
	// Review leaves Workspace untouched and gives the code a private view of it.
	// What the code changes waits in SABLE_HOME for `sable changes`, under the
	// sandbox's ID. It does not cover Mounts.
	Review bool
	// NoUndo keeps no originals of what the code changes in host folders. Otherwise `sable changes undo`
	// has them for a week, in up to UndoSize bytes of SABLE_HOME, which defaults to 10 GiB.
	NoUndo   bool
	UndoSize int64
	// Hide holds globs for entries of mounted folders that do not exist for the code. They add to the usual
	// credential files, such as .env, unless NoHide lifts those. A glob that starts with ! shows what it matches.
	Hide   []string
	NoHide bool
	// Protect holds host paths that stay read-only inside a writable mount, as
	// .git, the Python environment and Sable's own programs always do.
	Protect []string
	// UnsafeMounts allows mounting /, a whole home folder or SABLE_HOME.
	UnsafeMounts bool
	// TrackHome has results and the Recorder report changes in /home/user and the default user's home folder too.
	TrackHome bool

	// Strict refuses a sandbox in which nothing beyond the code's reach bounds
	// a resource, unless AcceptWeakened names that guard.
	Strict         bool
	AcceptWeakened []string

	// Progress, if not nil, gets lines about slow work at the start, such as pulling an image.
	Progress io.Writer
	// Recorder, if not nil, is told of all that happens.
	Recorder Recorder
	// Tenant labels the sandbox's events. Where Sable makes the cgroups, busy
	// tenants get equal shares of the processors, however many sandboxes each has.
	// Any but "" and "local" is someone other than this user, and so has NoToolchains.
	Tenant string
}

// clone returns a spec that no later change of the caller's can reach. Its empty
// lists are nil, so that specs which mean the same are equal.
func (spec Spec) clone() Spec {
	n, p := &spec.Network, &spec.Packages
	for _, list := range []*[]string{
		&n.AllowHosts, &n.MaxHosts, &n.AddHosts, &n.Secrets, &p.Pip, &p.Constraints, &p.NPM, &p.Apt, &p.AllowHosts,
		&spec.Setup, &spec.Hide, &spec.Protect, &spec.AcceptWeakened,
	} {
		*list = append([]string(nil), *list...)
	}
	if n.Secrets == nil {
		n.LookupSecret = nil
	}
	spec.Mounts, spec.Env = append([]Mount(nil), spec.Mounts...), maps.Clone(spec.Env)
	return spec
}

// Mount shows a host file or folder in the sandbox.
type Mount struct {
	Host     string `json:"host"`
	Guest    string `json:"guest"`
	Writable bool   `json:"writable"`
}

// Limits bind the code. A zero field takes its default.
type Limits struct {
	Memory    int64         `json:"memory_bytes"` // 512 MiB, with no swap
	CPUs      float64       `json:"cpus"`         // 1
	Pids      int           `json:"pids"`         // 512 processes and threads
	OpenFiles int           `json:"open_files"`   // 1024 for each process
	Timeout   time.Duration `json:"timeout_ns"`   // 30 s of wall time for each call; may be Unlimited
	CPUTime   time.Duration `json:"cpu_time_ns"`  // for each call; no cap
	Disk      int64         `json:"disk_bytes"`   // half of Memory, for all scratch space together
	Output    int64         `json:"output_bytes"` // 1 MiB of each stream is kept in a result
	// MaxTimeout is the longest Timeout that a model's tool call, or a server's caller, may ask for.
	// It is 10 minutes unless set, never less than Timeout, and may be Unlimited.
	MaxTimeout time.Duration `json:"max_timeout_ns"`
}

// Unlimited is a timeout that never comes.
const Unlimited time.Duration = math.MaxInt64

// The ranges in which a sandbox can start and its result can be held.
const (
	minMemory    = 16 << 20
	minDisk      = 64 << 10
	maxBytes     = 1 << 50
	minCPUs      = 0.01
	maxCPUs      = 4096
	maxPids      = 1 << 21
	minOpenFiles = 16
	maxOutput    = 1 << 30
	longestTime  = 365 * 24 * time.Hour
)

// Resolve returns the limits that [Open] would enforce: it fills in the defaults and checks the ranges.
func (l Limits) Resolve() (Limits, error) {
	l.Memory = cmp.Or(l.Memory, 512<<20)
	l.CPUs = cmp.Or(l.CPUs, 1)
	l.Pids = cmp.Or(l.Pids, 512)
	l.OpenFiles = cmp.Or(l.OpenFiles, 1024)
	if err := checkTimes(l.Timeout, l.MaxTimeout, l.CPUTime); err != nil {
		return l, err
	}
	l.Timeout = l.timeoutOr(30 * time.Second)
	l.MaxTimeout = max(cmp.Or(l.MaxTimeout, 10*time.Minute), l.Timeout)
	l.Disk = cmp.Or(l.Disk, l.Memory/2)
	l.Output = cmp.Or(l.Output, 1<<20)
	switch {
	case l.Memory < minMemory:
		return l, errdefs.Invalidf("a memory limit of %s is too small to start anything; give {Limits.Memory} 16m or more", bytesize.Format(l.Memory))
	case l.Disk < minDisk:
		return l, errdefs.Invalidf("a disk limit of %s is too small to start anything; give {Limits.Disk} 64k or more", bytesize.Format(l.Disk))
	case max(l.Memory, l.Disk) > maxBytes:
		return l, errdefs.Invalidf("a limit of %s is more than any machine has; give a smaller {Limits.Memory} or {Limits.Disk}", bytesize.Format(max(l.Memory, l.Disk)))
	case math.IsNaN(l.CPUs) || l.CPUs < minCPUs || l.CPUs > maxCPUs:
		return l, errdefs.Invalidf("a limit of %g CPUs is out of range; give {Limits.CPUs} from %g to %d", l.CPUs, minCPUs, maxCPUs)
	case l.Pids < 1 || l.Pids > maxPids:
		return l, errdefs.Invalidf("a limit of %d processes is out of range; give {Limits.Pids} from 1 to %d", l.Pids, maxPids)
	case l.OpenFiles < minOpenFiles:
		return l, errdefs.Invalidf("a limit of %d open files is too small to start anything; give {Limits.OpenFiles}=%d or more", l.OpenFiles, minOpenFiles)
	case l.Output < 0 || l.Output > maxOutput:
		return l, errdefs.Invalidf("an output limit of %s is out of range; give {Limits.Output} up to 1g, or stream the output", bytesize.Format(l.Output))
	}
	return l, nil
}

// timeoutOr returns Timeout, or else as much of usual as MaxTimeout allows.
func (l Limits) timeoutOr(usual time.Duration) time.Duration {
	return cmp.Or(l.Timeout, min(usual, cmp.Or(l.MaxTimeout, usual)))
}

func checkTimes(times ...time.Duration) error {
	for _, t := range times {
		if t < 0 || t > longestTime && t != Unlimited {
			return errdefs.Invalidf("a time limit of %s is out of range; give a positive time of at most a year, or unlimited", t)
		}
	}
	return nil
}
