//go:build unix

package conformance

import (
	"crypto/rand"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/review"
)

// undo does what `sable changes undo` does, and returns the id that undoes it in turn.
func (c *check) undo(id string, refused ...string) string {
	c.Helper()
	steps, err := review.FindSteps(id)
	c.must(err)
	own := review.Keeping{Calls: []string{strings.ToLower(rand.Text())}}
	report, err := review.Undo(own.Context(c.Context()), steps, nil, unaudited)
	c.must(err)
	c.equal("what the undo refused", refusedBy(&report.Report), refused)
	return report.ID
}

var undoCases = group{
	"a_whole_sandbox_and_the_undo_itself": func(c *check) {
		dir, other := c.repository(map[string]string{"src/code": "code", ".gitignore": "build", "run": "#!/bin/sh"}), c.folder(map[string]string{"data": "old"})
		c.onHost(dir, "mkdir build empty; echo ignored > build/out; echo untracked > notes; echo SECRET > src/.env; ln -s src link; chmod 750 run")
		state := func() []string { return []string{c.checkout(dir), c.contents(other)} }
		before, spec := state(), sable.Spec{Workspace: dir}
		if !c.mountsInPlace() {
			spec.Mounts = []sable.Mount{c.mount(other, "/data", true)}
		}
		b := c.open(spec)
		for _, mount := range spec.Mounts {
			b.bash(`echo new > "$1/data"`, mount.Guest).ok().changed("modified " + mount.Guest + "/data")
		}
		b.bash("echo more >> notes; mv src lib; chmod 600 run").ok()
		b.bash("rm -rf *; ls; echo made > made").prints("")
		c.must(b.Close())
		c.absent(dir, "notes", "build", "run", "src/code", "lib/code")
		after := state()
		again := c.undo(b.ID())
		c.equal("after the undo", state(), before)
		c.undo(again)
		c.equal("after undoing that", state(), after)
	},
	"an_edit": func(c *check) {
		dir := c.folder(map[string]string{"plain": "old ", "linked": "old "})
		c.onHost(dir, "ln linked twin; chmod 750 plain")
		b := c.open(sable.Spec{Workspace: dir})
		for _, name := range []string{"plain", "linked"} {
			c.must(b.Edit(c.Context(), name, func(old []byte) ([]byte, error) { return append(old, "new "...), nil }))
		}
		c.equal("the host's files", c.onHost(dir, "cat plain linked; test -x plain && printf x"), "old new old new x")
		c.must(b.Close())
		c.undo(b.ID())
		c.equal("after the undo", c.onHost(dir, "cat plain linked twin; printf ."), "old old old .")
	},
	"one_call_but_not_what_the_user_changed_since": func(c *check) {
		dir := c.folder(map[string]string{"first": "old ", "second": "old ", "shared": "old "})
		b := c.open(sable.Spec{Workspace: dir})
		b.bash("printf 'new ' > first").ok()
		call := b.bash("printf 'new ' | tee second shared made").ok()
		c.onHost(dir, "printf mine > shared")
		c.undo(call.ID, "shared")
		c.equal("the host's files", c.onHost(dir, "cat *"), "new old mine")
		b.bash("cat *").prints("new old mine").changed()
	},
	"a_commit": func(c *check) {
		dir := c.repository(map[string]string{"code": ""})
		call := c.inRepository(dir).bash(commit + "commit a").ok()
		c.undo(call.ID)
		c.history(dir, "first")
	},
	"after_the_owner_dies": func(c *check) {
		const folder = "SABLE_TEST_FOLDER"
		if c.playsOwner(func() *testSandbox {
			b := c.open(sable.Spec{Workspace: os.Getenv(folder)})
			b.bash("rm gone; echo new > edited").ok()
			b.background("rm -r late; echo more >> edited; echo ready; sleep 900")
			return b
		}) {
			return
		}
		dir := c.folder(map[string]string{"gone": "1", "edited": "2", "late/file": "3"})
		before := c.contents(dir)
		victim := c.startOwner(folder + "=" + dir)
		c.absent(dir, "gone")
		pid := strconv.Itoa(victim.cmd.Process.Pid)
		processes := append(descendants(pid), pid)
		c.must(victim.cmd.Process.Kill())
		c.eventually("the sandbox's processes end", func() bool { return !slices.ContainsFunc(processes, running) })
		c.undo(victim.sandboxID)
		c.equal("after the undo", c.contents(dir), before)
	},
	"destroying_more_than_is_kept_fails": func(c *check) {
		large := strings.Repeat("x", 3<<20)
		dir := c.folder(map[string]string{"deleted": large, "overwritten": large})
		r := c.open(sable.Spec{Workspace: dir, UndoSize: 1 << 20}).bash("rm deleted; echo x > overwritten")
		c.equal("the status", r.Status, sable.StatusError)
		c.contains("the hint", r.Hint, "undo")
		c.equal("both files are whole", c.hostFile(dir, "deleted") == large && c.hostFile(dir, "overwritten") == large, true)
		b := c.open(sable.Spec{Workspace: dir, NoUndo: true})
		b.bash("rm deleted").ok()
		_, err := review.FindSteps(b.ID())
		c.fails("looking for originals with NoUndo", err, review.ErrNothingKept)
	},
}
