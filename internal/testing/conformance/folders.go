//go:build unix

package conformance

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/sable/sable"
)

// plainFolder uses the working directory as programs do that break on unusual file systems. Its argument says whether it has sockets.
const plainFolder = `import fcntl, mmap, os, shutil, socket, sqlite3, subprocess, sys
def child(source): return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True).stdout.strip()

with open("mapped", "r+b") as f, mmap.mmap(f.fileno(), 0) as m:
    m[:3] = b"new"
    print("mmap", child("f = open('mapped', 'r+'); print(f.read(3)); f.seek(4); f.write('too'); f.close()"), m[:].decode())
    m.flush()

for kind in "flock", "lockf":
    attempt = f"import fcntl; f = open('lock', 'w'); fcntl.{kind}(f, fcntl.LOCK_EX | fcntl.LOCK_NB); print('free')"
    with open("lock", "w") as f:
        getattr(fcntl, kind)(f, fcntl.LOCK_EX)
        print(kind, child(attempt) or "taken", end=" ")
    print(child(attempt))

db = sqlite3.connect("d.db", isolation_level=None)
print(db.execute("pragma journal_mode=wal").fetchone()[0], end=" ")
db.executescript("create table t(a); insert into t values (1)")
child("import sqlite3; sqlite3.connect('d.db').executescript('insert into t values (2)')")
print(db.execute("select sum(a) from t").fetchone()[0])
db.close()

os.link("one", "two")
with open("two", "a") as f: f.write("+")
print("link", open("one").read(), os.path.samefile("one", "two"), os.stat("one").st_nlink)

shutil.copy("/bin/bash", "program")
print(subprocess.check_output(["./program", "-c", "rm program; printf ran"], text=True))

for name in "deleted", "temporary":
    with open(name, "a+") as f:
        os.remove(name)
        f.write("+"); f.seek(0)
        print(name, f.read(), os.path.exists(name))
with open("replaced") as f:
    with open("next", "w") as new: new.write("new")
    os.replace("next", "replaced")
    print(f.read(), open("replaced").read())

if sys.argv[1] == "true":
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket"); server.listen()
        assert child("import socket; s = socket.socket(socket.AF_UNIX); s.connect('socket'); s.send(b'hi'); print('sent')") == "sent"
        print(server.accept()[0].recv(2).decode())
    os.remove("socket")
`

// inotifyWatch prints each of inotify's events in the folder src, until its stdin ends.
const inotifyWatch = `import ctypes, os, select, struct
libc, kinds = ctypes.CDLL(None), {0x100: "created", 0x2: "modified", 0x200: "deleted"}
fd = libc.inotify_init()
assert libc.inotify_add_watch(fd, b"src", sum(kinds)) >= 0
print("ready", os.listdir("src"), flush=True)
while fd in select.select([0, fd], [], [], 200)[0]:
    data = os.read(fd, 65536)
    while data:
        _, mask, _, size = struct.unpack("iIII", data[:16])
        print(kinds.get(mask), data[16:16 + size].rstrip(b"\0").decode(), flush=True)
        data = data[16 + size:]`

// gates lists those that this process has started.
func gates() []string {
	return slices.DeleteFunc(descendants(strconv.Itoa(os.Getpid())), func(pid string) bool {
		line, _ := os.ReadFile("/proc/" + pid + "/cmdline") // it may have ended
		return !strings.HasSuffix(string(line), "\x00gate\x00")
	})
}

var folderCases = group{
	"work_as_a_plain_folder_does": func(c *check) {
		files := map[string]string{"mapped": "old old", "one": "1", "deleted": "old", "replaced": "old"}
		control, dir, sockets := c.folder(files), c.folder(files), strconv.FormatBool(c.can.Network)
		want := c.unconfined(control, plainFolder, sockets)
		c.contains("without isolation", want, "mmap new new too\nflock taken free\nlockf taken free\nwal 3\nlink 1+ True 2\nran\n")
		c.open(sable.Spec{Workspace: dir}).python(plainFolder, sockets).prints(want)
		const look = `ls; cat mapped one two replaced; python3 -c "import sqlite3; print(*sqlite3.connect('d.db').execute('select * from t'))"`
		c.equal("what the host has", c.onHost(dir, look), c.onHost(control, look))
	},
	"the_hosts_writes_are_neither_listed_nor_charged": func(c *check) {
		dir := c.folder(map[string]string{"edited": "old", "gone": ""})
		b := c.open(sable.Spec{Workspace: dir, Limits: sable.Limits{Disk: 4 << 20}})
		p := b.background("echo ready; cat; echo own > own")
		c.onHost(dir, "head -c 12000000 /dev/urandom > large; echo new > edited; rm gone")
		c.must(p.CloseInput())
		c.equal("limits_hit", b.outcome(p.Wait(c.Context())).ok().changed("created /workspace/own").LimitsHit, []sable.Limit{})
		b.bash("cat edited; ls; wc -c < large; echo more >> own").prints("new\nedited\nlarge\nown\n12000000\n").changed("modified /workspace/own")
	},
	"a_watcher_sees_the_hosts_edits": func(c *check) {
		c.declared(c.can.Gate, "Gate")
		dir := c.folder(map[string]string{"src/old.py": "old"})
		b := c.open(sable.Spec{Workspace: dir})
		p, err := b.Start(c.Context(), sable.Command{Argv: []string{"python3", "-c", inotifyWatch}})
		c.must(err)
		b.await(p, "ready")
		for _, edit := range [][2]string{{"echo 1 > src/new.py", "created new.py"}, {"echo 2 >> src/old.py", "modified old.py"}, {"rm src/new.py", "deleted new.py"}} {
			c.onHost(dir, edit[0])
			b.await(p, edit[1])
		}
		c.must(p.CloseInput())
		b.outcome(p.Wait(c.Context())).ok().changed()
		c.equal("the folder", c.onHost(dir, "ls src; cat src/*"), "old.py\nold2\n")
	},
	"the_workspace_is_also_at_its_host_path": func(c *check) {
		c.declared(c.can.Paths, "Paths")
		dir := c.folder(map[string]string{"in": "seen ", ".env": "SECRET"})
		c.open(sable.Spec{Workspace: dir}).bash(`cat "$1/in" "$1/.env"; echo x > "$1/out"; echo x > "$1/.envrc"; cat /workspace/out`, dir).
			prints("seen x\n").changed("created /workspace/.envrc held", "created /workspace/out")
		c.equal("the host's file", c.hostFile(dir, "out"), "x\n")
		c.absent(dir, ".envrc")
	},
	"the_projects_venv_works_unchanged": func(c *check) {
		c.declared(c.can.HostImage && c.can.Paths && c.target.Image == "", "HostImage and Paths")
		dir := c.folder(map[string]string{"src/mine.py": "print('editable')"})
		c.onHost(dir, `/usr/bin/python3 -m venv --without-pip .venv; echo "$PWD/src" > "$(echo .venv/lib/*/site-packages)/mine.pth"`)
		c.open(sable.Spec{Workspace: dir}).bash(`source .venv/bin/activate; python -Bc "import mine, sys; print(sys.prefix)"`).prints("editable\n" + dir + "/.venv\n")
	},
	"a_dead_gate_fails_the_call": func(c *check) {
		c.declared(c.can.Gate, "Gate")
		dir, others := c.folder(map[string]string{".env": "SECRET", "file": "kept"}), gates()
		before := c.contents(dir)
		sandbox, err := sable.Open(c.Context(), c.target.Backend, c.spec(sable.Spec{Workspace: dir}))
		c.must(err)
		defer sandbox.Close()
		own := slices.DeleteFunc(gates(), func(pid string) bool { return slices.Contains(others, pid) })
		if len(own) != 1 {
			c.Fatalf("the sandbox has the gates %q", own)
		}
		p := (&testSandbox{sandbox, c}).background(`echo ready; cat; cat .env "$SABLE_WORKSPACE/.env"; rm file; touch new; true`)
		pid, _ := strconv.Atoi(own[0])
		c.must(syscall.Kill(pid, syscall.SIGKILL))
		c.eventually("the gate ends", func() bool { return !running(own[0]) })
		_ = p.CloseInput() // the sandbox may be gone already
		r, err := p.Wait(c.Context())
		if !errors.Is(err, sable.ErrLost) && (r == nil || r.Status == sable.StatusOK || !r.SandboxLost) || strings.Contains(show(r), "SECRET") {
			c.Errorf("the call gave %s and %v", show(r), err)
		}
		_, err = sandbox.Exec(c.Context(), sable.Command{Argv: []string{"touch", "later"}})
		c.fails("the next call", err, sable.ErrLost)
		c.contains("its error", fmt.Sprint(err), "gate")
		c.equal("the folder", c.contents(dir), before)
	},
}
