package gitrepo

import (
	"crypto/sha1"
	"crypto/sha256"
	"slices"
	"strconv"
	"strings"
)

// Commit is what a reflog says of a commit that was made.
type Commit struct {
	ID        ID
	Action    string // as git words it, such as "commit (amend)"
	Subject   string
	Committer string
	Time      int64 // in seconds
}

// LoggedCommit reads a line of a reflog. ok is false unless it tells of a new commit, as a checkout or a reset does not.
func LoggedCommit(line string) (c Commit, ok bool) {
	_, to, event, ok := format(sha1.Size).parseLog(line)
	if !ok {
		if _, to, event, ok = format(sha256.Size).parseLog(line); !ok {
			return c, false
		}
	}
	_, event, _ = strings.Cut(event, " ")
	who, message, _ := strings.Cut(strings.TrimSuffix(event, "\n"), "\t")
	name, when, _ := strings.Cut(who, "> ")
	seconds, _, _ := strings.Cut(when, " ")
	c.ID, c.Committer = to, name+">"
	c.Time, _ = strconv.ParseInt(seconds, 10, 64) // 0 is before any call
	c.Action, c.Subject, _ = strings.Cut(message, ": ")

	// A pull's words are its command line, which may hold a token.
	command, _, _ := strings.Cut(c.Action, " ")
	_, step, _ := strings.Cut(c.Action, " (")
	switch command {
	case "commit", "cherry-pick", "revert", "am":
		return c, true
	case "merge", "pull", "rebase":
		c.Action = command
		return c, strings.HasPrefix(c.Subject, "Merge made by") || slices.Contains([]string{"pick)", "reword)", "edit)", "squash)", "fixup)", "continue)"}, step)
	}
	return c, false
}
