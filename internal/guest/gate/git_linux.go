package gate

import (
	"io"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/workspace/policy"
)

const errUnlocked refusal = "only git itself may remove a branch or a tag"

const errUnmovable refusal = "the host's repository cannot be moved"

// isBare reports whether an entry of dir shows that to be a bare repository. No name says so, and a second
// gate that still knew another folder at the path would take its hooks for plain files. So it is never moved.
func isBare(e, dir *policy.Place) bool { return e.InGit() && !dir.InGit() && e.GitDir == dir.Path }

func isLock(place *policy.Place) bool { return place.InGit() && strings.HasSuffix(place.Path, ".lock") }

// isRecorded is false for git's locks and objects, which neither the journal nor a result has.
func isRecorded(place *policy.Place) bool {
	return !place.InGit() || !isLock(place) && (!strings.HasPrefix(place.InGitDir(), "objects/") || place.InGitDir() == "objects/pack")
}

// noteLock is called for an entry that the code has put at its path.
func (f *folder) noteLock(e *entry) {
	if e.source == onHost && isLock(&e.Place) {
		f.gitLocks[e.Path] = e.key
	}
}

func isChecked(rule policy.Rule) bool {
	return rule == policy.GitRef || rule == policy.GitIndex || rule == policy.GitObject
}

// admit asks the guard whether the host's repository may have a file's content at place.
func (f *folder) admit(place *policy.Place, content *entry) error {
	if !isChecked(place.Rule) {
		return nil
	}
	file, err := f.openEntry(content, false)
	if err != nil {
		return err
	}
	defer file.Close()
	return f.guard.Admit(*place, io.NewSectionReader(file, 0, content.size))
}

// admitRemoval asks whether it may lose an entry. Git locks a ref first, which `rm -r` does not.
func (f *folder) admitRemoval(e *entry) error {
	if !isChecked(e.Rule) {
		return nil
	}
	if _, locked := f.gitLocks[e.Path+".lock"]; e.Rule == policy.GitRef && !e.IsReflog() && !locked {
		return errUnlocked
	}
	return f.guard.Admit(e.Place, nil)
}

// dropGitLocks removes the locks that the code has left, which would stop the host's git. No process of the code's may be running.
func (f *folder) dropGitLocks() {
	for rel, held := range f.gitLocks {
		if st, err := f.host.stat(rel); err == nil && st.key == held {
			_ = f.host.remove(rel, false) // git's own message names one that stays
		}
	}
	clear(f.gitLocks)
}

// inObjects reports whether an entry lies in a repository's store of objects.
func (e *entry) inObjects() bool { return e.InGit() && strings.HasPrefix(e.InGitDir(), "objects/") }

// isLooseFolder reports whether an entry is one of the folders for loose objects. The host's git removes
// any that looks empty, as it does while the code's next object is a temporary file in the layer.
func (e *entry) isLooseFolder() bool {
	return e.isDir() && e.Rule == policy.GitData && e.inObjects() && len(e.InGitDir()) == len("objects/00")
}

// useLooseFolder has such a folder last until the step ends.
func (f *folder) useLooseFolder(e *entry) {
	if e.isLooseFolder() && f.isLive(e) {
		f.g.step.looseFolders[dirKey{f, e.Path}] = e.mode & 0o1777
		f.remakeLooseFolder(e.Path)
	}
}

// remakeLooseFolder reports whether the path is one that is in use.
func (f *folder) remakeLooseFolder(rel string) bool {
	mode, used := f.g.step.looseFolders[dirKey{f, rel}]
	if used {
		_ = f.host.in(rel, func(dir int, name string) error { // it is nearly always there
			if err := unix.Mkdirat(dir, name, mode); err != nil {
				return err
			}
			return f.giveToOwner(dir, name)
		})
	}
	return used
}
