//go:build unix

package conformance

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/testenv"
)

// RootGuards are the subjects that root could fare differently in, for Target.Only.
var RootGuards = []string{"root", "sudo", "containment", "limits", "mounts", "hidden", "held", "lifecycle", "files", "pause", "commands"}

// RootCore is the least that shows a writable root to work and to be closed, for a target whose sandboxes are dear.
var RootCore = []string{"root", "sudo/commands", "sudo/is_part_of_its_call", "sudo/terminal", "containment"}

var importImage = sync.OnceValues(func() ([]byte, error) {
	return exec.Command(testenv.CLI(), "image", "import", os.Getenv("SABLE_TEST_ROOT"), "sable-test").CombinedOutput()
})

// StoredImage imports the root tarball that SABLE_TEST_ROOT names, once, and returns the image's name.
func StoredImage(t *testing.T) string {
	t.Helper()
	testenv.That(t, os.Getenv("SABLE_TEST_ROOT") != "", "SABLE_TEST_ROOT, as rigs/image prints it")
	if os.Getenv(ownerRole) != "" { // it uses its parent's store
		return "sable-test"
	}
	if out, err := importImage(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return "sable-test"
}

// as runs a shell line as a user.
func (b *testSandbox) as(user, line string) outcome {
	b.c.Helper()
	return b.script(sable.Code{Source: line, Language: sable.Bash, Options: sable.Options{User: user}})
}

// withUsers leaves the case out where root stands in for every user.
func (b *testSandbox) withUsers() *testSandbox {
	b.c.Helper()
	if b.weakened("users") {
		b.c.Skip("the sandbox has only one user id")
	}
	return b
}

// forksAsOthers starts up to 200 sleepers, each under a user id of its own, and prints how many it got.
const forksAsOthers = `
import os, time
n = 0
try:
    while n < 200:
        time.sleep(0.01 * (n > 8))
        if os.fork() == 0:
            os.setuid(2000 + n)
            time.sleep(900)
            os._exit(0)
        n += 1
except OSError:
    pass
print(n)
time.sleep(0.2)
`

// rootCases run only for a Target with Root.
var rootCases = group{
	"writes_are_private": func(c *check) {
		b := c.fresh()
		b.bash(`mkdir -p /opt/app /var/lib/app /app && echo 1 > /app/a && echo 2 > /root/b && echo "::2 added" >> /etc/hosts && rm /etc/nsswitch.conf`).ok()
		b.bash("id -u; echo $HOME $USER; cat /app/a /root/b; getent hosts added | wc -l").prints("0\n/root root\n1\n2\n1\n")
		c.used().bash("ls -d /opt/app /app /root/b /etc/nsswitch.conf 2>/dev/null; grep -c added /etc/hosts; true").prints("/etc/nsswitch.conf\n0\n")
	},
	"the_default_user_is_not_root": func(c *check) {
		b := c.open(sable.Spec{WritableRoot: true}).withUsers()
		b.bash("id -un; pwd; touch a ~/b /tmp/c; touch /etc/d 2>/dev/null || echo refused").prints("user\n/workspace\nrefused\n")
		b.as("root", "touch /etc/d; stat -c %U a").prints("user\n")
	},
	"a_call_names_its_user": func(c *check) {
		b := c.fresh().withUsers()
		b.bash(`echo app:x:1234:1235::/srv/app:/bin/sh >> /etc/passwd; echo extra:x:1236:app >> /etc/group
			install -d -o 1234 -m 700 /srv/app; umask 077; echo secret > /srv/closed`).ok()
		b.as("app", "id -u; id -G; echo $HOME $USER > ~/own; cat ~/own; echo again > /dev/stdout").prints("1234\n1235 1236\n/srv/app app\nagain\n")
		b.as("4000:4001", "id -u; id -G; grep CapEff /proc/self/status").prints("4000\n4001\nCapEff:\t0000000000000000\n")
		b.as("user", "cat /srv/closed /srv/app/own 2>&1 | grep -c denied").prints("2\n")

		asUser := sable.WithUser(c.Context(), "user")
		_, err := b.ReadFile(asUser, "/srv/closed")
		c.fails("reading root's file as user", err, fs.ErrPermission)
		c.fails("writing in root's folder as user", b.WriteFile(asUser, "/srv/new", nil), fs.ErrPermission)
		c.must(errors.Join(b.WriteFile(asUser, "/tmp/d/users", nil), b.WriteFile(c.Context(), "/srv/roots", nil)))
		b.bash("stat -c %u:%g /tmp/d /tmp/d/users /srv/roots").prints("1000:1000\n1000:1000\n0:0\n")

		cell := func(user, source string) outcome {
			return b.outcome(b.RunCell(c.Context(), sable.Code{Source: source, Options: sable.Options{User: user}}))
		}
		cell("", "import os; x = os.getuid()").ok()
		cell("user", "import os; os.getuid(), 'x' in dir()").gives("(1000, False)")
		cell("root", "x").gives("0")
		_, err = b.Exec(c.Context(), sable.Command{Argv: []string{"true"}, Options: sable.Options{User: "absent"}})
		c.fails("a call as a user that the sandbox lacks", err, sable.ErrInvalid)
	},
	"a_set_id_file_gives_nothing": func(c *check) {
		b := c.fresh().withUsers()
		b.bash("install -m 6755 /usr/bin/id /id; stat -c %a /id").prints("6755\n")
		b.as("user", "/id -u; /id -g").prints("1000\n1000\n")
	},
	"a_replaced_workspace_is_followed": func(c *check) {
		b := c.open(sable.Spec{})
		b.bash("echo a > a").ok()
		b.bash("cd /; rm -r /workspace; mkdir /workspace; echo b > /workspace/b").ok().changed("deleted /workspace/a", "created /workspace/b")
		b.bash("cd /; rm -r /workspace; ln -s /etc /workspace").ok().changed("deleted /workspace/b")
		b.bash("cd /; rm /workspace; mkdir /new; echo c > /new/c; mv /new /workspace").ok().changed("created /workspace/c")
	},
	"the_layer_is_bounded": func(c *check) {
		b := c.limited(sable.Limits{Disk: 8 << 20})
		const write = "head -c 3000000 /dev/urandom > "
		c.equal("limits_hit", b.bash(write+"/a && "+write+"/etc/b").ok().LimitsHit, []sable.Limit{})
		b.bash(write + "/root/c && " + write + "/d && sleep 120").hit(sable.LimitDisk)
		c.limited(sable.Limits{Disk: 1 << 20}).python("import time\nfor i in range(5000): open(f'/etc/{i}', 'w').close()\ntime.sleep(120)").hit(sable.LimitDisk)
	},
	"the_process_limit_covers_all_users": func(c *check) {
		r := c.limited(sable.Limits{Pids: 16}).withUsers().python(forksAsOthers).hit(sable.LimitPids)
		if n, _ := strconv.Atoi(strings.TrimSpace(r.Stdout)); r.Status == sable.StatusOK && n == 200 {
			c.Errorf("%d forks under a limit of 16", n)
		}
	},
	"a_timeout_ends_all_users": func(c *check) {
		b := c.fresh().withUsers()
		const leaves = "import os, time\nif os.fork() == 0:\n    os.setsid(); os.setuid(2000); open('/tmp/left', 'w').close()\ntime.sleep(900)"
		for limit := time.Second; b.bash("test -e /tmp/left").ExitCode != 0; limit *= 2 { // until the process has got that far
			b.script(sable.Code{Source: leaves, Options: sable.Options{Timeout: limit}}).ended(sable.StatusTimeout, 124)
		}
		b.bash(`grep -ls '^Uid:.2000' /proc/[0-9]*/status | xargs -r grep -L '^State:.Z'; true`).prints("")
	},
	"host_folders_keep_their_owner": func(c *check) {
		dir := c.folder(nil)
		b := c.open(sable.Spec{Workspace: dir})
		b.bash("mkdir /src; echo x > /src/a; chown -R 77:78 /src; cp -a /src copied && tar -C / -c src | tar -x && touch b && chown 0:0 b").ok()
		if !b.weakened("users") {
			b.as("user", "touch by-user").ok()
		}
		c.must(b.Close())
		for _, name := range []string{"", "copied", "copied/a", "src/a", "b"} {
			c.equal("the owner of "+name, c.owner(filepath.Join(dir, name)), c.owner(dir))
		}
	},
	"reads_no_more_of_the_host": func(c *check) {
		dir := c.folder(map[string]string{"open": "", "others": "", "roots": "", "closed/inner": ""})
		if os.Geteuid() == 0 {
			c.must(errors.Join(os.Chown(dir, 4321, 4321), os.Chown(dir+"/others", 4322, 4322)))
		}
		c.must(errors.Join(os.Chmod(dir+"/others", 0o600), os.Chmod(dir+"/roots", 0o600), os.Chmod(dir+"/closed", 0o700)))
		spec := c.spec(sable.Spec{Mounts: []sable.Mount{{Host: dir, Guest: "/data"}}})
		const reads = "for f in /data/{open,others,roots,closed/inner}; do cat $f 2>/dev/null && echo $f; done; true"
		asRoot := c.open(spec).bash(reads).ok().Stdout
		spec.WritableRoot, spec.User = false, ""
		plain, err := sable.Run(c.Context(), c.target.Backend, spec, sable.Code{Source: reads, Language: sable.Bash})
		c.must(err)
		c.contains("what the usual user reads", plain.Stdout, "/data/open\n")
		c.equal("what root reads", asRoot, plain.Stdout)
	},
}
