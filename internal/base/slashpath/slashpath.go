// Package slashpath compares paths as a sandbox spells them, whatever the host's system.
package slashpath

import "strings"

// Within reports whether the clean slash-separated path p is dir or beneath it.
func Within(p, dir string) bool {
	rest, ok := strings.CutPrefix(p, dir)
	return ok && (rest == "" || rest[0] == '/' || strings.HasSuffix(dir, "/"))
}
