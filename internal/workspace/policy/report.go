package policy

import (
	"io/fs"
	"path"
	"strings"
	"time"
)

// The flags of a change that has not reached the host.
const (
	FlagHeld    = "held"
	FlagGit     = "git"
	FlagPrivate = "private"
)

// Report says whether a result lists a change, and with which flag. Of git's own files it lists only what a person would look for.
func (p *Policy) Report(rel string, kind fs.FileMode) (flag string, listed bool) {
	dir := p.Judge(path.Dir(rel), fs.ModeDir)
	place := dir.Child(path.Base(rel), kind)
	switch {
	case place.Rule == HeldGit:
		return FlagGit, dir.Rule != HeldGit || dir.InGit() && path.Base(dir.Path) == "hooks"
	case place.Rule == Held:
		return FlagHeld, !kind.IsDir()
	case !place.InGit():
		return "", !kind.IsDir()
	case place.Rule == GitRef:
		return "", !place.IsReflog()
	}
	inside := place.InGitDir()
	return FlagPrivate, inside == "config" || strings.HasPrefix(inside, "info/") && inside != "info/refs"
}

// IsReflog reports whether the path is one of git's logs, to which git appends in place.
func (place Place) IsReflog() bool {
	return place.InGit() && strings.HasPrefix(place.InGitDir(), "logs/")
}

// LongestSettling is the most that Settling returns.
const LongestSettling = 500 * time.Millisecond

// Settling is how long a file that the host has just made is kept from the code. Editors and `sed -i` write a
// secret under a temporary name before they rename it, and only time tells such a file from any other.
func Settling(name string, besideHidden bool) time.Duration {
	name = fold(name)
	stem, extension, _ := strings.Cut(name, ".")
	temporary := stem == "" || extension == "" || strings.Contains(name, "tmp") || strings.Contains(name, "temp") ||
		strings.HasSuffix(name, ".new") || strings.HasSuffix(name, ".part")
	switch {
	case temporary && besideHidden:
		return LongestSettling
	case temporary || besideHidden:
		return LongestSettling / 5
	}
	return 0
}
