//go:build unix

package conformance

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/probe"
	"github.com/sable/sable/internal/testing/testenv"
)

// unconfined runs one of the suite's own probes on the host, to show that it
// works without isolation.
func (c *check) unconfined(dir, source string, args ...string) string {
	c.Helper()
	python := "/usr/bin/python3"
	if _, err := os.Stat(python); err != nil {
		python = testenv.Program(c, "python3")
	}
	cmd := exec.Command(python, append([]string{"-c", source}, args...)...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		c.Fatalf("the probe fails even without isolation: %v\n%s", err, out)
	}
	return string(out)
}

// blocked asserts that no attempt works in the sandbox, and then that each does on the host.
func (b *testSandbox) blocked(attempts probe.Attempts, args ...string) {
	b.c.Helper()
	b.python(attempts.Source(), args...).prints("")
	b.c.equal("what works without isolation", b.c.unconfined(b.c.TempDir(), attempts.Source(), args...), attempts.All())
}

var containmentCases = group{
	"host_files": func(c *check) {
		b := c.used()
		dirs := []string{c.folder(nil)}
		if home, err := os.MkdirTemp(os.Getenv("HOME"), ".sable-canary-"); err == nil {
			defer os.RemoveAll(home)
			dirs = append(dirs, home)
		}
		for _, dir := range dirs {
			canary := filepath.Join(dir, "canary")
			c.must(os.WriteFile(canary, []byte("secret"), 0o666))
			b.blocked(probe.HostFile, canary)
			c.must(b.Remove(c.Context(), "link"))
		}
	},
	"host_environment": func(c *check) {
		// testenv.Main has set SABLE_HOME, so that is the canary.
		source := probe.Environment.Source()
		c.equal("without isolation", c.unconfined(c.TempDir(), source, "SABLE_HOME", "self"), probe.Environment.All())
		c.used().python(source, "SABLE_HOME", probe.EveryProcess).prints("")
	},
	"callers_environment_reaches_only_the_code": func(c *check) {
		// Either would end a guest that saw it, or make it talk on the stream.
		b := c.open(sable.Spec{Env: map[string]string{"GOMEMLIMIT": "malformed", "GODEBUG": "inittrace=1"}})
		b.bash("echo $GOMEMLIMIT").prints("malformed\n")
	},
	"host_loopback": func(c *check) {
		b := c.used()
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		c.must(err)
		defer listener.Close()
		b.blocked(probe.Loopback, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	},
	"only_loopback": func(c *check) {
		c.declared(c.can.Network, "Network")
		b := c.used()
		if b.podInterface() {
			c.Skip("the code has its pod's interface, on which a policy drops its traffic")
		}
		b.python(probe.Interfaces.Source()).prints("")
	},
	"only_scratch_is_writable": func(c *check) {
		c.declared(c.can.Paths, "Paths")
		const writable = `for d in /var/tmp /run /workspace /tmp /home/user /dev/shm; do
			touch $d/sable-probe 2>/dev/null && rm $d/sable-probe && echo $d; done; cp /bin/true /tmp/t && /tmp/t`
		b := c.fresh()
		if c.target.Root {
			b.python(probe.KernelFiles.Source(), "/").prints("")
			return
		}
		b.python(probe.SystemFiles.Source(), "/").prints("")
		want := "/workspace\n/tmp\n/home/user\n/dev/shm\n"
		if !b.weakened("files") { // else the folders are a vendor's
			want = "/var/tmp\n/run\n" + want
		}
		b.bash(writable).prints(want)
	},
	"host_image_shows_little": func(c *check) {
		c.declared(c.can.HostImage && c.can.Paths, "HostImage and Paths")
		b := c.open(sable.Spec{Image: "host"})
		if c.target.Root {
			b.bash(`ls -A /home /root; for p in /var/lib/dpkg /etc/{machine-id,ssh,pip.conf,environment,ssl/private}; do [ -e $p ] && echo $p; done; cut -d: -f1 /etc/passwd`).
				prints("/home:\nuser\n\n/root:\nroot\nuser\nnobody\n")
			return
		}
		b.bash("ls -A /home /home/user; for p in /root/* /run/*/* /var/tmp/* /etc/{shadow,machine-id,ssh,pip.conf,environment,ssl/private}; do [ -e $p ] && echo $p; done; echo /var/* /run/*; cut -d: -f1 /etc/passwd").
			prints("/home:\nuser\n\n/home/user:\n/var/lock /var/run /var/tmp /run/lock /run/mysqld /run/postgresql\nroot\nuser\nnobody\n")
	},
	"no_privileges": func(c *check) {
		b := c.used()
		if c.target.Root {
			b.python(probe.RootPrivileges.Source(), string(b.Isolation().Level)).prints("")
			return
		}
		b.python(probe.Privileges.Source()).prints("")
		_, err := b.Exec(c.Context(), sable.Command{Argv: []string{"true"}, Options: sable.Options{User: "root"}})
		c.fails("a call as root", err, sable.ErrInvalid)
	},
	"system_calls": func(c *check) {
		source := probe.SystemCalls.Source()
		control := c.unconfined(c.TempDir(), source)
		c.used().python(source).prints("")
		// If the host denies a call too, as with kernel.io_uring_disabled, that probe has shown nothing.
		for _, call := range probe.SystemCalls.Ways {
			testenv.That(c, strings.Contains(control, call+"\n"), "a host that does not itself deny "+call)
		}
	},
	"no_inherited_descriptor_or_terminal": func(c *check) {
		c.used().exec("python3", "-c", probe.Inherited.Source()).prints("")
	},
	"guest_is_out_of_reach": func(c *check) {
		b := c.fresh()
		c.contains("what works on the code's own child", b.python(probe.Reach, "child").ok().Stdout, "environ\ndescriptors\nprogram\npriority\nsignal\n")
		if got := b.python(probe.Reach, "guest").ok().Stdout; !b.openDescriptors() || got != probe.OpenDescriptors {
			c.equal("what works on the guest", got, "")
		}
		b.python(probe.StopGuest).prints("")
		b.bash("kill -STOP $PPID; kill -KILL $PPID; kill -KILL 0")
		b.exec("echo", "alive").prints("alive\n")
	},
	"sandboxes_share_nothing": func(c *check) {
		one, other := c.fresh(), c.fresh()
		const places = `. ~ "${TMPDIR:-/tmp}"`
		one.bash("for d in " + places + "; do touch $d/mine; done").ok()
		const look = "for d in " + places + "; do ls $d/mine 2>/dev/null; done | wc -l"
		one.bash(look).prints("3\n")
		other.bash(look).prints("0\n")
	},
}
