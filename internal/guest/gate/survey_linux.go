package gate

import (
	"io/fs"
	"syscall"

	"github.com/sable/sable/internal/workspace/discover"
	"github.com/sable/sable/internal/workspace/policy"
)

// Some paths are hidden or held because of another entry: a link, a hard link or git's config. Nothing at the path itself says so.

// survey looks for those, once, before the first file is read or changed. A sandbox that does neither never pays for it.
func (f *folder) survey() {
	if f.surveyed {
		return
	}
	f.surveyed = true
	for _, info := range discover.Walk(f.root, f.policy) {
		f.hiddenInodes[info.Sys().(*syscall.Stat_t).Ino] = true
	}
	for n, rel := range f.early {
		if f.hiddenInodes[n.stat.ino] || f.policy.Judge(rel, 0).Sight != policy.Shown { // a descriptor would outlast the name
			f.g.files.close(n)
		}
	}
	f.early = nil
	f.recheckAll()
}

// surveyRepository reads git's config again before a step's first change, since the host may have installed hooks.
func (f *folder) surveyRepository() {
	if f.Rules.Plain || f.g.step.surveyed[f] {
		return
	}
	f.g.step.surveyed[f] = true
	if kind, _ := f.host.Type(".git"); kind == fs.ModeDir && discover.Repository(f.root, f.policy, ".git") {
		f.epoch++
	}
}

// discover takes in an entry of the host's that the gate has come across.
func (f *folder) discover(e *entry) {
	switch {
	case e.isLink() && (e.Sight != policy.Shown || e.Rule.Waits()):
		if discover.Link(f.root, f.policy, e.Path) {
			f.epoch++
			f.g.watcher.recheckSoon(f)
		}
	case e.isFile() && e.nlink > 1 && e.Sight != policy.Shown && !e.InGit() && !f.hiddenInodes[e.ino]:
		f.hiddenInodes[e.ino] = true
		f.g.watcher.recheckSoon(f)
	}
}
