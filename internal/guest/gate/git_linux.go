package gate

import (
	"io"

	"github.com/sable/sable/internal/workspace/policy"
)

const errUnlocked refusal = "only git itself may remove a branch or a tag"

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
