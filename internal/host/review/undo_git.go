package review

import (
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/workspace/gitrepo"
	"github.com/sable/sable/internal/workspace/journal"
	"github.com/sable/sable/internal/workspace/policy"
)

var errMovedOn = errors.New("the repository has moved on since")

// repository is the restores that lie in one git directory.
type repository struct {
	goes   bool // the steps made it or moved it here, so it is taken away whole
	trails []*trail
}

// planGit keeps each repository sound: no object goes, and its refs go back together or not at all.
func (p *planner) planGit(j *judge) {
	going := map[Name]bool{}
	repositories := map[Name]*repository{}
	for _, t := range p.trails {
		r := p.restores[t]
		if r == nil {
			continue
		}
		j.place(r.Change)
		going[t.path] = r.Old.isDir() && !r.New.isDir() && r.refused == nil
		if !r.place.InGit() {
			continue
		}
		i, _ := locate(p.folders, t.path)
		dir := p.folders[i].Path(r.place.GitDir)
		if repositories[dir] == nil {
			repositories[dir] = &repository{goes: going[dir]}
		}
		if in := repositories[dir]; in.goes || !staysInGit(r) {
			in.trails = append(in.trails, t)
		} else {
			delete(p.restores, t)
		}
	}
	for _, in := range repositories {
		p.planRepository(in)
	}
}

// staysInGit reports whether r would remove an object or what keeps one reachable, or would touch a lock.
func staysInGit(r *restore) bool {
	rel := policy.Fold(r.place.InGitDir())
	if strings.HasSuffix(rel, ".lock") && r.Latest().Mode.Type() != fs.ModeDir {
		return true
	}
	if slashpath.Within(rel, "lfs") { // unlike git's own objects, these can be overwritten
		return r.Old != nil && (r.New == nil || !slashpath.Within(rel, "lfs/objects"))
	}
	return r.Old != nil && (r.place.Rule == policy.GitObject || slashpath.Within(rel, "objects") || slashpath.Within(rel, "refs/sable"))
}

func (p *planner) planRepository(in *repository) {
	var index *trail
	movedOn := false
	for _, t := range in.trails {
		switch r := p.restores[t]; {
		case r.refused == nil:
		case r.place.InGitDir() == "index":
			index = t
		case in.goes || r.place.Rule == policy.GitRef:
			movedOn = true
		}
	}
	if index != nil && !movedOn {
		p.planIndex(index)
		movedOn = in.goes && !p.destroys(index)
	}
	for _, t := range in.trails {
		r := p.restores[t]
		if r == nil {
			continue
		}
		if movedOn && r.refused == nil {
			r.refused = errMovedOn
		}
		r.InGit = !in.goes
	}
}

// planIndex looks again at an index that has changed since, as any does when the user runs `git status`.
// It stays if it stages what the original did. It goes back if it stages nothing, and HEAD goes back too.
func (p *planner) planIndex(t *trail) {
	r := p.restores[t]
	if !r.Old.isFile() || r.lost || p.unseen[t] != nil {
		return
	}
	i, _ := locate(p.folders, t.path)
	repo := gitrepo.Open(p.host.walkers[i].Root, r.place.GitDir)
	if r.source != (source{}) {
		_ = p.use(r.source, func(at dirEntry) error { // if it cannot be read, the refusal stands
			file, err := at.open()
			if err == nil && repo.StagesAs(io.NewSectionReader(file, 0, r.New.Size)) {
				delete(p.restores, t)
			}
			return errors.Join(err, file.Close())
		})
	}
	files, clean := repo.StagesNothing()
	if clean && p.restores[t] != nil && slices.ContainsFunc(p.trails, func(ref *trail) bool {
		return p.destroys(ref) && slices.ContainsFunc(files, func(rel string) bool { return p.folders[i].Path(rel) == ref.path })
	}) {
		r.refused = nil
	}
}

// missingFolders returns restores for the folders above a ref or a reflog that have gone with it. The gate keeps no record of git's folders.
func (p *planner) missingFolders(r *restore, planned map[Name]bool) (folders []*restore) {
	if !r.InGit || r.New == nil || r.refused != nil {
		return nil
	}
	i, _ := locate(p.folders, r.Path)
	like, err := p.host.walkers[i].Root.Lstat(r.place.GitDir)
	for dir := Name(path.Dir(string(r.Path))); err == nil && !planned[dir]; dir = Name(path.Dir(string(dir))) {
		if at, err := p.host.find(dir); at.info != nil || err != nil && !errors.Is(err, fs.ErrNotExist) || dir == p.folders[i].Path(r.place.GitDir) {
			break
		}
		was := &journal.Entry{Mode: like.Mode(), UID: r.Was.UID, GID: r.Was.GID}
		folders, planned[dir] = slices.Insert(folders, 0, &restore{Change: &Change{Path: dir, New: entryOf(was)}, Was: was, InGit: true}), true
	}
	return folders
}
