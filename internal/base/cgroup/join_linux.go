package cgroup

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/cleanup"
)

// OpenTasks opens the v1 files through which a thread joins the ceiling, or else the
// code's cgroup. The caller closes them, even after an error.
func (g *Group) OpenTasks(code bool) (cgroupFDs []*os.File, err error) {
	name := "/tasks"
	if code {
		name = "/code/tasks"
	}
	for _, dir := range g.ceilings {
		cgroupFD, err := openForJoining(dir + name)
		if err != nil {
			return cgroupFDs, err
		}
		cgroupFDs = append(cgroupFDs, cgroupFD)
	}
	return cgroupFDs, nil
}

// CodeDirs lists the code's cgroup in each hierarchy.
func (g *Group) CodeDirs() (dirs []string) {
	if g.Dir != "" {
		return []string{g.Dir}
	}
	for _, dir := range g.ceilings {
		dirs = append(dirs, dir+"/code")
	}
	return dirs
}

// OpenCodeProcs opens the v2 file through which a process joins the code's cgroup.
func (g *Group) OpenCodeProcs() (*os.File, error) { return openForJoining(g.Dir + "/cgroup.procs") }

// openForJoining avoids os.OpenFile, which would add the file to the poller.
func openForJoining(path string) (*os.File, error) {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// Admit is OpenTasks for v2, where the host moves a process once it has started.
func (g *Group) Admit(pid int, code bool) error {
	dir := g.guestDir
	if code {
		dir = g.Dir
	}
	if dir == "" {
		return nil
	}
	return write(dir, "cgroup.procs", strconv.Itoa(pid))
}

// HasCode reports whether a process with this /proc/PID/cgroup is in the code's cgroup, in every hierarchy.
func (g *Group) HasCode(membership string) bool {
	want := len(g.ceilings)
	if g.Dir != "" {
		want = 1
	}
	return strings.Count(membership, "/"+cleanup.Prefix+g.request.ID+"/code\n") == want
}
