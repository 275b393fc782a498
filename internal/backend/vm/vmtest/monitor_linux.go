package vmtest

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/sable/sable"
)

func read(parts ...string) string {
	data, _ := os.ReadFile(filepath.Join(parts...))
	return string(data)
}

// beneath lists the folders in /proc of the processes beneath the one at proc.
func beneath(proc string) (all []string) {
	lists, _ := filepath.Glob(proc + "/task/*/children")
	for _, list := range lists {
		for child := range strings.FieldsSeq(read(list)) {
			all = append(append(all, "/proc/"+child), beneath("/proc/"+child)...)
		}
	}
	return all
}

// monitor finds a sandbox's, whose mounts name it, among this process's descendants.
func (c *check) monitor(sandbox *sable.Sandbox) (proc string, process *os.Process) {
	for _, proc := range beneath("/proc/self") {
		if read(proc, "comm") == c.Program+"\n" && strings.Contains(read(proc, "mountinfo"), sandbox.ID()) {
			pid, _ := strconv.Atoi(filepath.Base(proc))
			process, err := os.FindProcess(pid)
			c.must(err)
			return proc, process
		}
	}
	c.Fatal("the sandbox's monitor cannot be found")
	return "", nil
}

func weakened(isolation sable.Isolation, guard string) bool {
	return slices.ContainsFunc(isolation.Weakened, func(w sable.Weakness) bool { return w.Guard == guard })
}

func confinedUntilKilled(c *check) {
	canary := filepath.Join(c.TempDir(), "canary")
	c.must(os.WriteFile(canary, nil, 0o666))
	sandbox := c.open(sable.Spec{})
	if isolation := sandbox.Isolation(); isolation.Level != sable.LevelVM || weakened(isolation, "vm") != slices.Contains(c.Flags, "--unsafe-emulation") {
		c.Errorf("got %+v", isolation)
	}
	if boot := c.shell(sandbox, "cat /proc/sys/kernel/random/boot_id"); len(boot) != 37 || boot == read("/proc/sys/kernel/random/boot_id") {
		c.Errorf("the code's kernel has the id %q", boot)
	}

	proc, process := c.monitor(sandbox)
	status := read(proc, "status")
	want := []string{`Uid:(\t[1-9]\d*){4}`, `CapEff:\t0+`, `CapPrm:\t0+`, `NoNewPrivs:\t1`, `Seccomp:\t2`}
	for _, line := range want {
		if !regexp.MustCompile("\n" + line + "\n").MatchString(status) {
			c.Errorf("the monitor's status lacks %s:\n%s", line, status)
		}
	}
	if limits := read(proc, "limits"); !regexp.MustCompile(`\nMax file size +\d+ +\d+ `).MatchString(limits) {
		c.Errorf("nothing bounds the monitor's files:\n%s", limits)
	}
	for _, kind := range []string{"net", "pid", "mnt", "ipc"} {
		ours, _ := os.Readlink("/proc/self/ns/" + kind)
		if its, err := os.Readlink(proc + "/ns/" + kind); err != nil || its == ours {
			c.Errorf("the monitor's namespace is %s: %v", its, err)
		}
	}
	_, err := os.Stat(proc + "/cwd/kernel")
	c.must(err)
	if _, err := os.Stat(proc + "/root" + canary); !os.IsNotExist(err) {
		c.Errorf("the monitor sees the host's files: %v", err)
	}
	if image, err := os.OpenFile(proc+"/cwd/image", os.O_WRONLY, 0); err == nil || os.IsNotExist(err) {
		image.Close()
		c.Errorf("opening the monitor's image to write: %v", err)
	}
	if environment := read(proc, "environ"); environment != "" {
		c.Errorf("the monitor has the variables %q", environment)
	}
	if groups := read(proc, "cgroup"); !strings.Contains(groups, sandbox.ID()) && !weakened(sandbox.Isolation(), "monitor_limits") {
		c.Errorf("the monitor is in no cgroup of the sandbox's:\n%s", groups)
	}

	c.must(process.Kill())
	r, err := sandbox.Exec(c.Context(), sable.Command{Argv: []string{"true"}})
	if err == nil && r.SandboxLost {
		_, err = sandbox.Exec(c.Context(), sable.Command{Argv: []string{"true"}})
	}
	c.wantError(err, sable.ErrLost, "was lost")
}

// onOutput is a writer that calls itself.
type onOutput func()

func (f onOutput) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

// The host ends a call when nothing in the VM runs any more.
func frozenMonitor(c *check) {
	sandbox := c.open(sable.Spec{})
	proc, process := c.monitor(sandbox)
	ctx, cancel := context.WithCancel(c.Context())
	defer cancel()
	freeze := onOutput(func() {
		if err := process.Signal(syscall.SIGSTOP); err != nil {
			c.Error(err)
		}
		cancel()
	})
	r, err := sandbox.Exec(ctx, sable.Command{Argv: []string{"sh", "-c", "echo; sleep 900"}, Options: sable.Options{Stdout: freeze}})
	if r == nil || !r.SandboxLost {
		c.Errorf("got %+v, %v", r, err)
	}
	c.must(sandbox.Close())
	if read(proc, "comm") == c.Program+"\n" {
		c.Error("the monitor lives on")
	}
}
