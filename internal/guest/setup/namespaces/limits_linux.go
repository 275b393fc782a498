package namespaces

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/limitview"
	"github.com/sable/sable/internal/protocol/setup"
)

// viewDir holds the files of package limitview, where the guest can keep them up to date.
const viewDir = protocol.Runtime + "/" + limitview.Folder

// showLimits mounts those files over the kernel's. /proc must be in place.
func (t *tree) showLimits(size *limitview.Size) error {
	if size == nil {
		return nil
	}
	files := singleFiles(size, limitview.BootTime())
	if err := writeView(size, files); err != nil {
		return err
	}
	err := t.show(limitview.Cgroup, true)
	for at := range files {
		err = errors.Join(err, t.show(at, false))
	}
	return step("showing the sandbox's limits", err)
}

func (t *tree) show(at string, dir bool) error {
	target, err := t.point(at, dir)
	if err != nil {
		return err
	}
	defer unix.Close(target)
	source, err := find(unix.AT_FDCWD, viewDir+at)
	if err != nil {
		return err
	}
	defer unix.Close(source)
	return cover(source, target)
}

// offerLimits writes the files, and makes the mount points that runsc wants for them.
func (t *tree) offerLimits(size *limitview.Size, files map[string]string) error {
	for _, at := range append(slices.Collect(maps.Keys(files)), limitview.Cgroup) {
		point, err := t.point(at, at == limitview.Cgroup)
		if err != nil {
			return err
		}
		unix.Close(point)
	}
	return writeView(size, files)
}

// singleFiles returns those that are each mounted by themselves, by where.
func singleFiles(size *limitview.Size, boot int64) map[string]string {
	files := map[string]string{limitview.Meminfo: size.Meminfo(limitview.Use{})}
	if size.HidesCores() {
		files[limitview.Online], files[limitview.CPUInfo] = size.Online(), size.CPUInfo(firstProcessor())
		files[limitview.Stat] = size.Stat(limitview.Use{}, boot)
	}
	return files
}

// firstProcessor reads no more of /proc/cpuinfo than it must, since the kernel takes its time over each processor.
func firstProcessor() string {
	fd, err := unix.Open(limitview.CPUInfo, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "processor\t: 0"
	}
	defer unix.Close(fd)
	var text string
	for buf := make([]byte, 1<<10); !strings.Contains(text, "\n\n"); {
		n, _ := unix.Read(fd, buf)
		if n <= 0 {
			break
		}
		text += string(buf[:n])
	}
	first, _, _ := strings.Cut(text, "\n\n")
	return first
}

// writeView fills viewDir with the given files and those of the cgroup.
func writeView(size *limitview.Size, files map[string]string) error {
	all, cgroup := maps.Clone(files), size.CgroupLimits()
	maps.Copy(cgroup, limitview.Use{}.CgroupUse())
	for name, content := range cgroup {
		all[limitview.Cgroup+"/"+name] = content
	}
	for at, content := range all {
		err := writeNew(unix.AT_FDCWD, viewDir+at, content)
		if errors.Is(err, unix.ENOENT) {
			err = errors.Join(os.MkdirAll(viewDir+at[:strings.LastIndexByte(at, '/')], 0o755), writeNew(unix.AT_FDCWD, viewDir+at, content))
		}
		if err != nil {
			return step("writing the sandbox's limits", err)
		}
	}
	return nil
}

// showMemoryToRunsc has runsc take the limit for the machine's memory, which gVisor then gives to sysinfo.
func showMemoryToRunsc(size *limitview.Size) error {
	const file, whole = setup.Bundle + "/meminfo", setup.Bundle + "/proc"
	return step("showing runsc the limit on memory", errors.Join(
		// The kernel lets runsc mount a procfs only while one with nothing covered is in sight.
		os.Mkdir(whole, 0o700), unix.Mount("proc", whole, "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""),
		writeNew(unix.AT_FDCWD, file, size.Meminfo(limitview.Use{})), unix.Mount(file, limitview.Meminfo, "", unix.MS_BIND, "")))
}
