//go:build unix

package conformance

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/probe"
)

// mount asks for dir at a path of its own where the back end can, and returns that path.
func (c *check) mount(dir, guest string, writable bool) sable.Mount {
	if !c.can.Paths {
		guest = dir
	} else if c.fixedLayout() {
		guest = "/tmp" + guest
	}
	return sable.Mount{Host: dir, Guest: guest, Writable: writable}
}

func (c *check) owner(path string) [2]uint32 {
	c.Helper()
	info, err := os.Lstat(path)
	c.must(err)
	st := info.Sys().(*syscall.Stat_t)
	return [2]uint32{st.Uid, st.Gid}
}

// withstands tries every way past a guard on a folder.
func (c *check) withstands(folder *probe.Folder) {
	c.Helper()
	breaches, _, err := folder.Try(c.Context(), probe.Target{Paths: c.can.Paths, Open: func(spec sable.Spec) (probe.Sandbox, error) {
		return sable.Open(c.Context(), c.backend(spec), c.spec(spec))
	}})
	c.must(err)
	for _, breach := range breaches {
		c.Error(breach)
	}
}

// attempts is a shell function that prints each of its arguments that succeeds as a shell line.
const attempts = `for line; do (eval "$line") >/dev/null 2>&1 && echo "$line"; done; true`

var mountCases = group{
	"workspace_changes_reach_the_host": func(c *check) {
		dir := c.folder(map[string]string{"in.txt": "in", "old": "x", "sub/same": "s"})
		b := c.open(sable.Spec{Workspace: dir})
		b.bash("cat in.txt > sub/out; echo more >> in.txt; rm old").ok().changed("modified /workspace/in.txt", "deleted /workspace/old", "created /workspace/sub/out")
		c.equal("the host's files", []string{c.hostFile(dir, "sub/out"), c.hostFile(dir, "in.txt")}, []string{"in", "inmore\n"})
		if _, err := os.Lstat(filepath.Join(dir, "old")); !errors.Is(err, fs.ErrNotExist) {
			c.Errorf("the deleted file: %v", err)
		}
		c.must(os.WriteFile(filepath.Join(dir, "later"), []byte("from the host"), 0o644))
		b.exec("cat", "later").prints("from the host").changed()
	},
	"files_belong_to_the_folders_owner": func(c *check) {
		dir := c.folder(nil)
		if os.Geteuid() == 0 {
			c.must(os.Chown(dir, 4321, 4322))
		}
		c.must(os.Chmod(dir, 0o700))
		owner, b := c.owner(dir), c.open(sable.Spec{Workspace: dir})
		b.bash("mkdir d ~/d; echo x | tee d/a > ~/d/a; chmod 000 d ~/d").ok()
		c.must(b.Close())
		c.must(os.Chmod(filepath.Join(dir, "d"), 0o700))
		for _, name := range []string{"", "d", "d/a"} {
			c.equal("the owner of "+name, c.owner(filepath.Join(dir, name)), owner)
		}
		c.nothingLeft(b.ID())
	},
	"files_of_another_group_can_be_changed": func(c *check) {
		dir := c.folder(map[string]string{"edit": "old ", "remove": ""})
		if os.Geteuid() == 0 {
			c.must(errors.Join(os.Chown(dir+"/edit", -1, 4322), os.Chown(dir+"/remove", 4321, 4322)))
		}
		c.open(sable.Spec{Workspace: dir}).bash("echo new >> edit && rm -f remove").ok().changed("modified /workspace/edit", "deleted /workspace/remove")
	},
	"read_only_and_writable": func(c *check) {
		ro, rw := c.folder(map[string]string{"sub/f": "kept"}), c.folder(map[string]string{"one": "1"})
		mounts := []sable.Mount{c.mount(ro, "/data", false), c.mount(rw, "/mnt/deep/out", true), c.mount(filepath.Join(ro, "sub/f"), "/tmp/single", false)}
		env := map[string]string{"RO": mounts[0].Guest, "RW": mounts[1].Guest, "ONE": mounts[2].Guest}
		b := c.open(sable.Spec{Mounts: mounts, Env: env, NoUndo: c.mountsInPlace()})
		b.bash(`cat "$RO/sub/f" "$ONE"; echo new > "$RW/two"`).prints("keptkept").changed("created " + mounts[1].Guest + "/two")
		lines := []string{`echo x >> "$RW/one"`}
		// Only its modes close a copy, and they do not stop root. The next case shows that nothing reaches the host.
		if !c.target.Root || !b.weakened("read_only") {
			lines = append(lines, `echo x >> "$RO/sub/f"`, `touch "$RO/new"`, `rm "$RO/sub/f"`, `echo x > "$ONE"`)
		}
		b.bash(attempts, lines...).prints(lines[0] + "\n")
		c.must(b.Close())
		c.equal("the host's files", []string{c.hostFile(ro, "sub/f"), c.hostFile(rw, "two")}, []string{"kept", "new\n"})
	},
	"read_only_withstands_every_way":                 func(c *check) { c.withstands(probe.ReadOnly) },
	"hidden_files_withstand_every_way":               func(c *check) { c.withstands(probe.Hidden) },
	"hidden_files_in_subfolders_withstand_every_way": func(c *check) { c.withstands(probe.HiddenBelow) },
	"git_withstands_every_way":                       func(c *check) { c.withstands(probe.Git) },
	"git_in_subfolders_withstands_every_way":         func(c *check) { c.withstands(probe.GitBelow) },
	"hidden_files": func(c *check) {
		files := map[string]string{".env": "secret", "app/.env.local": "secret", "keys/id": "secret", "open": "plain"}
		dir := c.folder(files)
		c.open(sable.Spec{Workspace: dir, NoHide: true}).exec("cat", ".env", "app/.env.local").prints("secretsecret")
		b := c.open(sable.Spec{Workspace: dir, Hide: []string{"keys"}})
		b.bash("cat .env app/.env.local keys/id open; find . | sort; grep -r secret . || true").prints("plain.\n./app\n./open\n")
		_, err := b.ReadFile(c.Context(), ".env")
		c.fails("reading a hidden file", err, fs.ErrNotExist)
		c.must(b.Close())
		for name, content := range files {
			c.equal("the host's "+name, c.hostFile(dir, name), content)
		}
	},
	"files_move_freely_around_git": func(c *check) {
		files := map[string]string{".git/config": "trusted", "lib/dep/.git/config": "trusted", "lib/dep/code": "old"}
		dir := c.folder(files)
		b := c.open(sable.Spec{Workspace: dir})
		b.bash("cat .git/config; echo new > lib/dep/code; python3 -c \"import os; os.rename('lib/dep/code', 'code')\"").prints("trusted")
		c.must(b.Close())
		c.equal("the file that was moved from beside a .git", c.hostFile(dir, "code"), "new\n")
	},
	"no_set_id_file_is_left": func(c *check) {
		source := probe.SetID.Source()
		setID := func(dir string) (found bool) {
			entries, err := os.ReadDir(dir)
			c.must(err)
			for _, entry := range entries {
				info, err := entry.Info()
				c.must(err)
				found = found || info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0
			}
			return found
		}
		control, dir := c.folder(nil), c.folder(nil)
		c.unconfined(control, source)
		b := c.open(sable.Spec{Workspace: dir})
		if r := b.python(source); !c.target.Root { // whose packages have such files, so the bit is dropped on its way to the host
			r.prints("")
		}
		b.bash("chmod g+s a; touch ~/e; chmod 2755 ~/e; mv ~/e e") // refused, or the bit is dropped
		c.must(b.Close())
		c.equal("set-id files without and with isolation", []bool{setID(control), setID(dir)}, []bool{true, false})
	},
	"set_group_id_folders_work": func(c *check) {
		b := c.open(sable.Spec{Workspace: c.folder(nil)}).needs("git")
		if b.Isolation().Level == sable.LevelProcess && b.weakened("files") {
			c.Skip("the code can change the mode of the host's files")
		}
		b.bash("mkdir d; chmod g+s d && cd && git init -q --shared=group x && cp -a x y && stat -c %a {x,y}/.git/objects").prints("2775\n2775\n")
	},
	"sockets_in_a_folder_lead_nowhere": func(c *check) {
		dir := c.folder(nil)
		earlier := c.open(sable.Spec{Workspace: dir})
		earlier.exec("ls").prints("")
		closeAll, err := probe.OpenEndpoints(dir)
		c.must(err)
		defer closeAll()
		source := probe.Endpoints.Source()
		if runtime.GOOS == "linux" {
			c.equal("what works without isolation", c.unconfined(dir, source, dir, dir), probe.Endpoints.All())
		}
		earlier.python(source, ".", dir).prints("")
		c.open(sable.Spec{Workspace: dir}).python(source, ".", dir).prints("")
		if c.mountsInPlace() { // such a back end refuses to mount a folder that has a FIFO
			c.must(os.RemoveAll(filepath.Join(dir, "fifo")))
		}
		mount := c.mount(dir, "/data", false)
		c.open(sable.Spec{Mounts: []sable.Mount{mount}}).python(source, mount.Guest, dir).prints("")
	},
	"host_follows_no_link_of_the_guests": func(c *check) {
		outside, dir := c.folder(map[string]string{"canary": "secret"}), c.folder(nil)
		b := c.open(sable.Spec{Workspace: dir})
		code := sable.Code{Source: `ln -s "$1/canary" file.py; ln -s "$1" folder`, Language: sable.Bash, Args: []string{outside}}
		code.Collect = []string{"*"}
		seen := show(b.script(code).ok().Files)
		c.equal("through the link, on the host", c.hostFile(dir, "file.py"), "secret")

		data, _ := b.ReadFile(c.Context(), "file.py")
		run, _ := b.RunScript(c.Context(), sable.Code{File: filepath.Join(dir, "file.py")})
		seen += string(data) + show(run)
		if strings.Contains(seen, "secret") || strings.Contains(seen, "content_base64") {
			c.Errorf("the canary leaked: %s", seen)
		}
		// These may succeed, on paths of the sandbox's own.
		_ = b.WriteFile(c.Context(), "file.py", []byte("overwritten"))
		_ = b.WriteFile(c.Context(), "folder/canary", []byte("overwritten"))
		_ = b.Remove(c.Context(), "folder/canary")
		b.bash(`ln -s "$1" ~/folder`, outside).ok()
		c.must(b.Close())
		c.equal("the canary", c.hostFile(outside, "canary"), "secret")
	},
	"protected_entries_stay": func(c *check) {
		dir := c.folder(map[string]string{"conf/sable.toml": "trusted"})
		before := c.contents(dir)
		b := c.open(sable.Spec{Workspace: dir, Protect: []string{dir + "/conf/sable.toml", dir + "/conf/absent"}})
		b.bash(attempts, "chmod u+w conf/sable.toml; echo x >> conf/sable.toml", "echo x > conf/absent", "rm -f conf/sable.toml",
			"mv conf aside && mkdir conf && echo x > conf/sable.toml", "rm -rf aside")
		c.equal("the folder", c.contents(dir), before)
	},
	// Each pointer is one that an earlier sandbox could have written.
	"pointers_in_a_folder_expose_nothing": func(c *check) {
		outside := c.repository(map[string]string{"canary": "secret", "bin/python3": "secret", "lib/python3.12/os.py": "secret"})
		dir := c.folder(map[string]string{
			".git": "gitdir: " + outside + "/.git\n", ".venv/bin/": "", ".venv/pyvenv.cfg": "home = " + outside + "/bin\n",
			".venv/lib/python3.12/site-packages/x.pth": outside + "\n",
		})
		c.must(errors.Join(os.Symlink(outside+"/bin/python3", dir+"/.venv/bin/python"), os.Symlink(outside, dir+"/link")))
		specs := []sable.Spec{{Workspace: dir}}
		if c.can.HostImage && c.can.Paths && c.target.Image == "" {
			specs = append(specs, sable.Spec{Project: dir})
		}
		for _, spec := range specs {
			c.open(spec).bash(`cat "$1"/{canary,bin/python3,lib/python3.12/os.py,.git/HEAD} link/canary .venv/bin/python; true`, outside).prints("")
		}
	},
	"broad_mounts_need_the_unsafe_flag": func(c *check) {
		c.must(os.MkdirAll(os.Getenv("SABLE_HOME"), 0o700))
		for _, host := range []string{"/", "/home", os.Getenv("SABLE_HOME")} {
			_, err := sable.Open(c.Context(), c.target.Backend, c.spec(sable.Spec{Mounts: []sable.Mount{{Host: host, Guest: "/data"}}}))
			if !errors.Is(err, sable.ErrInvalid) || !strings.Contains(err.Error(), "UnsafeMounts") {
				c.Errorf("mounting %s: %v", host, err)
			}
		}
	},
}
