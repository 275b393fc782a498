package sable

import (
	"path"
	"strings"

	"github.com/sable/sable/internal/host/filesync"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/policy"
)

// The guest lists all that changed in a copy. This file says what callers see of that.

// flagPrivate marks a change that only the sandbox has.
const flagPrivate = "private"

// flagOf returns the flag of a change that does not reach the host by itself.
func flagOf(place policy.Place) string {
	if place.Rule == policy.Private || place.Rule == policy.GitState {
		return flagPrivate
	} else if place.Rule.Waits() {
		return review.FlagAt(place, nil)
	}
	return ""
}

// judgeCopied flags a change to a copy by its policy, and reports whether it is to be listed.
func judgeCopied(verdict filesync.Verdict, e *protocol.Entry, change *FileChange) bool {
	place := verdict.Place
	switch flag := flagOf(place); {
	case verdict.Unlisted || isBookkeeping(place):
		return false
	case e.Mode.IsDir(): // only a new repository is listed
		return flag == review.FlagGit || place.Path == ""
	case e.Change == protocol.Deleted && place.Rule == policy.GitState:
	case flag != "":
		change.Flag = flag
	}
	return true
}

// isBookkeeping is true of git's objects, logs, index and messages, which would bury the changes that matter.
func isBookkeeping(place policy.Place) bool {
	_, inner, ok := strings.Cut("/"+place.Path, "/.git/") // the host does not have a new repository
	if place.InGit() {
		inner, ok = place.InGitDir(), true
	}
	top, _, _ := strings.Cut(inner, "/")
	return ok && (place.Rule == policy.GitData || place.Rule == policy.GitIndex || top == "objects" || top == "logs" || top == "index" || strings.HasSuffix(path.Base(inner), "MSG"))
}
