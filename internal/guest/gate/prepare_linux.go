package gate

import (
	"crypto/rand"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/workspace/policy"
)

const errInPlace refusal = "git's objects, refs and index can only be replaced whole, as git itself does"

// prepareChange is called before an entry's metadata or content changes. It returns the entry to change, which may be a private copy.
func (f *folder) prepareChange(n *node, e entry, size int64) (entry, error) {
	if e.Rule == policy.ReadOnly {
		return e, unix.EROFS
	}
	if err := f.touch(&e, f.isLive(&e)); err != nil || f.isLive(&e) || e.source == inLayer {
		return e, err
	}
	copied, err := f.copyUp(&e, size)
	if err != nil {
		return e, err
	}
	f.repoint(n, &copied, n.links[0])
	return copied, nil
}

// prepareWrite is prepareChange for a change to the content from an offset on.
func (f *folder) prepareWrite(n *node, e entry, from int64) (entry, error) {
	live := f.isLive(&e)
	if live && e.Rule != policy.Plain && e.Rule != policy.GitData && (!e.IsReflog() || from < e.size) {
		return e, errInPlace
	}
	if e.Rule != policy.ReadOnly {
		if err := f.touch(&e, live); err != nil {
			return e, err
		}
	}
	if from < e.size {
		f.hashOriginal(&e)
	}
	if !live {
		return f.prepareChange(n, e, e.size)
	}
	if err := f.claimDatabase(&e); err != nil {
		return e, err
	}
	if err := f.keep(&e, from); err != nil || e.nlink == 1 || n.writable || f.mayWriteThrough(n, &e) {
		return e, err
	}
	return f.part(n, e)
}

// part replaces a file that is linked from elsewhere with a copy, as when an editor saves it. A write does not say
// which name it came by, so all the plain names that the kernel knows move to the copy, and stay links to one another.
func (f *folder) part(n *node, e entry) (entry, error) {
	if err := f.g.charge(e.stored); err != nil {
		return e, err
	}
	others := slices.DeleteFunc(f.knownNames(n, &e), func(other entry) bool {
		return other.Path == e.Path || e.Rule != policy.Plain || other.Rule != policy.Plain || !f.isLive(&other)
	})
	for _, name := range append(others, e) {
		if err := f.touch(&name, true); err != nil {
			return e, err
		}
		if err := f.keep(&name, 0); err != nil {
			return e, err
		}
	}
	st, err := f.copyTo(&e, f.host, e.Path, e.size, 0)
	if err != nil {
		return e, err
	}
	f.g.grown += st.stored
	for i := 0; i < len(others) && err == nil; i++ {
		if err = f.relink(e.Path, others[i].Path); err == nil {
			if now, statErr := f.host.stat(e.Path); statErr == nil && now.key == st.key {
				st = now
			}
			f.left(&others[i], &st)
		}
	}
	e.stat = st
	kept := slices.DeleteFunc(slices.Clone(n.links), func(l link) bool {
		dir, err := f.dirOf(l.dir)
		if err != nil {
			return true
		}
		now, err := f.child(dir, l.name)
		return err != nil || now.key != st.key
	})
	f.repoint(n, &e, kept...)
	f.left(&e, &st)
	return e, err
}

// relink makes the host's file at rel another name of the one at source.
func (f *folder) relink(source, rel string) error {
	return f.host.in(source, func(sourceDir int, sourceName string) error {
		return f.host.in(rel, func(dir int, name string) error {
			temp := ".sable-" + rand.Text()
			f.g.watcher.expect(f, policy.Join(path.Dir(rel), temp))
			err := unix.Linkat(sourceDir, sourceName, dir, temp, 0)
			if err == nil {
				if err = tree(dir).rename(temp, tree(dir), name, 0); err != nil {
					_ = unix.Unlinkat(dir, temp, 0) // the first error is the one to report
				}
			}
			return err
		})
	})
}

// mayWriteThrough reports whether all the names of a file are plain ones in this folder, and notes the change to each.
// Package managers link their files to a cache that the host's other projects use.
func (f *folder) mayWriteThrough(n *node, e *entry) bool {
	names := f.knownNames(n, e)
	if len(names) < int(e.nlink) {
		names = f.namesOf(e)
	}
	return len(names) == int(e.nlink) && !slices.ContainsFunc(names, func(other entry) bool {
		return other.Rule != policy.Plain || !f.isLive(&other) || f.touch(&other, true) != nil
	})
}

// knownNames returns a file's entry under each name that the kernel knows.
func (f *folder) knownNames(n *node, e *entry) (names []entry) {
	for _, l := range n.links {
		if dir, err := f.dirOf(l.dir); err == nil {
			if other, err := f.child(dir, l.name); err == nil && other.key == e.key {
				names = append(names, other)
			}
		}
	}
	return names
}

// namesOf searches the folder for a file's names.
func (f *folder) namesOf(e *entry) (names []entry) {
	_ = f.host.walk(".", func(rel string, ino uint64, mode uint32) (bool, error) { // what cannot be read has no name that counts
		if ino == e.ino && mode == unix.S_IFREG {
			if other, err := f.at(rel); err == nil && other.key == e.key {
				names = append(names, other)
			}
		}
		return len(names) < int(e.nlink) && !policy.IsDotGit(path.Base(rel)), nil
	})
	return names
}

// walk visits all that is beneath a folder, each folder before its entries, which visit may pass over.
func (t tree) walk(dir string, visit func(rel string, ino uint64, mode uint32) (enter bool, err error)) error {
	entries, err := t.list(dir)
	if isAbsent(err) {
		return nil
	}
	for i := 0; err == nil && i < len(entries); i++ {
		e, enter := &entries[i], false
		rel := policy.Join(dir, e.Name)
		if enter, err = visit(rel, e.Ino, e.Mode); enter && err == nil && e.Mode == unix.S_IFDIR {
			err = t.walk(rel, visit)
		}
	}
	return err
}
