//go:build unix

package conformance

import (
	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/probe"
)

var heldCases = group{
	"withstands_every_way": func(c *check) { c.withstands(probe.Held) },
	"waits_until_it_is_applied": func(c *check) {
		dir := c.repository(map[string]string{".envrc": "old\n", "tools/hooks/pre-push": "old\n"})
		c.onHost(dir, "git config core.hooksPath tools/hooks")
		before := c.checkout(dir)
		const files = ".claude/settings.json .envrc .husky/pre-commit .mcp.json .vscode/tasks.json tools/hooks/pre-push"
		b := c.open(sable.Spec{Workspace: dir})
		r := b.bash("mkdir .claude .husky .vscode; echo new | tee "+files).ok().changed(
			"created /workspace/.claude/settings.json held", "modified /workspace/.envrc held", "created /workspace/.husky/pre-commit held",
			"created /workspace/.mcp.json held", "created /workspace/.vscode/tasks.json held", "modified /workspace/tools/hooks/pre-push held")
		c.contains("the hint", r.Hint, "sable changes")
		b.bash("sort -u " + files).prints("new\n").changed()
		c.must(b.Close())
		c.equal("the folder", c.checkout(dir), before)
		c.apply(b.ID())
		c.equal("after the apply", c.onHost(dir, "sort -u "+files), "new\n")
	},
}
