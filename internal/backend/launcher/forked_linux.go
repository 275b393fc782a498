package launcher

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
)

// baseline is the zygote's state once it has done its imports. CheckFork compares each fork with it.
type baseline struct {
	files   []string // what the zygote's descriptors lead to
	filters int
}

// examineZygote records a zygote's baseline. It fails if the imports have left an open file or shared memory, which all
// forks would share.
func examineZygote(pid int) (b baseline, err error) {
	dir := "/proc/" + strconv.Itoa(pid)
	if b.filters, err = strconv.Atoi(fields(dir + "/status")["Seccomp_filters"]); err != nil {
		return b, errdefs.Unsupportedf("this kernel does not count a process's seccomp filters")
	}
	if b.files, err = descriptors(dir); err != nil {
		return b, errdefs.Unsupportedf("a preloaded module keeps a file open: %w", err)
	}
	mappings, err := os.ReadFile(dir + "/smaps")
	for line := range strings.Lines(string(mappings)) {
		if strings.HasPrefix(line, "VmFlags:") && slices.Contains(strings.Fields(line), "sh") {
			return b, errdefs.Unsupportedf("a preloaded module has made shared memory")
		}
	}
	return b, err
}

// descriptors returns what 0 to 3 lead to, and fails if there are others.
func descriptors(dir string) (files []string, err error) {
	entries, err := os.ReadDir(dir + "/fd")
	for _, entry := range entries {
		target, err := os.Readlink(dir + "/fd/" + entry.Name())
		if err != nil {
			return nil, err
		}
		if number, _ := strconv.Atoi(entry.Name()); number > 3 {
			return nil, fmt.Errorf("it has %q open", target)
		}
		files = append(files, target)
	}
	return files, err
}

// fields reads a file of "name: value" lines, with single spaces in each value.
func fields(file string) map[string]string {
	text, _ := os.ReadFile(file)
	all := map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, ":")
		all[name] = strings.Join(strings.Fields(value), " ")
	}
	return all
}

// forked is a sandbox whose Python is a fork of a zygote.
type forked struct {
	*Instance
	baseline baseline
}

// CheckFork reads the sandbox's own procfs, which no code has been able to touch
// yet. The kernel answers there in terms of the reader's ids and cgroups.
func (f forked) CheckFork(pid int) error {
	guest := "/proc/" + strconv.Itoa(f.child.pid)
	if err := f.check(guest, guest+"/root/proc/"+strconv.Itoa(pid)); err != nil {
		return errdefs.Unavailablef("the forked Python is not confined as it must be, so the sandbox is not used: %w; set fork: false", err)
	}
	return nil
}

func (f forked) check(guest, fork string) error {
	for _, name := range []string{"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"} {
		theirs, err := os.Readlink(fork + "/ns/" + name)
		if err != nil {
			return err
		}
		// Each command has a cgroup namespace of its own.
		if ours, err := os.Readlink(guest + "/ns/" + name); err != nil || (ours == theirs) == (name == "cgroup") {
			return fmt.Errorf("it is in the wrong %s namespace", name)
		}
	}
	const none = "0000000000000000"
	four := func(id int) string { return strings.TrimSpace(strings.Repeat(strconv.Itoa(id)+" ", 4)) }
	want := map[string]string{
		"Uid": four(f.User.UID), "Gid": four(f.User.GID), "PPid": "1", "NoNewPrivs": "1", "Seccomp_filters": strconv.Itoa(f.baseline.filters + 1),
		"CapInh": none, "CapPrm": none, "CapEff": none, "CapBnd": none, "CapAmb": none,
	}
	if f.User.Own {
		want["Groups"] = ""
	}
	status := fields(fork + "/status")
	for name, value := range want {
		if got, ok := status[name]; !ok || got != value {
			return fmt.Errorf("its %s is %q, not %q", name, got, value)
		}
	}
	if membership, err := os.ReadFile(fork + "/cgroup"); err != nil || !f.Group.HasCode(string(membership)) {
		return errors.New("it is not in the code's cgroup")
	}
	files, err := descriptors(fork)
	for _, file := range files {
		if slices.Contains(f.baseline.files, file) {
			return fmt.Errorf("it has the zygote's %s", file)
		}
	}
	return err
}
