package substitute

import (
	"strings"

	"github.com/sable/sable/internal/workspace/gitrepo"
)

// A checkout has two paths in the sandbox. When its git directory lies outside it, these make git work from both.

// absolutePointer rewrites the .git file of the checkout at a host path.
func absolutePointer(checkout string, text []byte) []byte {
	line, _, _ := strings.Cut(string(text), "\n")
	return []byte("gitdir: " + gitrepo.Locate(checkout, gitrepo.Pointer(line)) + "\n")
}

// withoutCheckout drops core.worktree from a config. Git then takes the folder in which it found the .git file.
func withoutCheckout(config []byte) []byte {
	out, done := make([]byte, 0, len(config)), 0
	for item := range gitrepo.ParseConfig(config) {
		if item.Name() == "core.worktree" {
			out, done = append(out, config[done:item.Start]...), item.End
		}
	}
	return append(out, config[done:]...)
}
