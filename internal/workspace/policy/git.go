package policy

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"strings"

	"github.com/sable/sable/internal/base/slashpath"
)

// Only what is listed here reaches a git directory of the host's, and the code never makes one there.
// So nothing arrives that could make git run a program or read elsewhere, whatever a later git learns to read.

// area is the part of a tree that a path is in.
type area uint8

const (
	inProject area = iota
	inPackages
	atGitDir
	atObjects
	inLooseObjects
	inPacks
	inReftable
	atRefs
	inRefs
	inData // all of which may land
	inModules
	atWorktrees
	inGitOther
)

// InGit reports whether the path is a git directory of the host's, or lies in one.
func (place Place) InGit() bool { return place.area >= atGitDir }

// StripsTokens reports whether a Redacted file is so because of its tokens, and not only because of the paths in it.
func (place Place) StripsTokens() bool { return place.redacts(Fold(path.Base(place.Path))) }

// Policy returns the policy that judged the path.
func (place Place) Policy() *Policy { return place.policy }

func (place *Place) enterGit() {
	place.area, place.GitDir, place.Rule = atGitDir, place.Path, GitData
}

func (place *Place) hostHas(name string) bool {
	_, ok := place.policy.host.Type(Join(place.at, name))
	return ok
}

// RecordsURLs reports whether the path is a reflog or a FETCH_HEAD, in which git notes a URL as the user has typed it.
func (place Place) RecordsURLs() bool {
	if !place.InGit() {
		return false
	}
	inside := Fold(place.InGitDir())
	if other, ok := strings.CutPrefix(inside, "worktrees/"); ok {
		_, inside, _ = strings.Cut(other, "/")
	}
	return strings.HasPrefix(inside, "logs/") || inside == "fetch_head"
}

func (place *Place) hostHasCredentials() bool {
	content, err := place.policy.host.Content(place.at)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer content.Close()
	return hasCredentials(content)
}

func (place *Place) isFolderOnHost() bool {
	kind, ok := place.policy.host.Type(place.at)
	return ok && kind.IsDir()
}

// bareNames are those that matter in a git directory that is not named .git. Only for them is the host asked whether a folder is one.
var bareNames = set("head", "config", "config.lock", "config.worktree", "commondir", "gitdir", "hooks", "info", "objects", "refs", "logs", "reftable",
	"packed-refs", "shallow", "index", "fetch_head", "modules", "worktrees", "rebase-merge", "rebase-apply", "sequencer", "remotes", "branches")

// judgeRepository judges an entry that is a repository, belongs to a bare one, or would make dir into one. It reports whether it is any of those.
func (place *Place) judgeRepository(dir Place, name, folded string, kind fs.FileMode) bool {
	if isDotGit(folded) {
		place.Rule = HeldGit
		if kind.IsDir() && place.isFolderOnHost() {
			place.enterGit()
		} else if kind.IsRegular() && place.pointsOutward(dir) {
			place.Sight = Redacted // the folder has another path in the sandbox, so the code sees an absolute one
		}
		return true
	}
	if !bareNames[folded] {
		return false
	}
	// To git, a folder is a repository if it has HEAD, and either objects or a commondir.
	head, hasHead := dir.policy.host.Type(Join(dir.at, "HEAD"))
	hasHead = hasHead && !head.IsDir()
	isHead := folded == "head" && !kind.IsDir()
	hasStore := (hasHead || isHead) && (dir.hostHas("objects") || dir.hostHas("commondir"))
	switch {
	case hasHead && hasStore:
		place.area, place.GitDir = atGitDir, dir.Path
		place.judgeInGit(folded, kind)
	case isHead && (name == "HEAD" || hasStore), hasHead && (folded == "objects" || folded == "commondir"):
		place.Rule = HeldGit
	default:
		return false
	}
	return true
}

// pointsOutward reports whether a .git file in dir has a relative path that leaves the folder.
func (place *Place) pointsOutward(dir Place) bool {
	target, ok := strings.CutPrefix(place.policy.host.Line(place.at), "gitdir: ..")
	return ok && strings.HasPrefix(path.Join(dir.at, ".."+slashes(target)), "../")
}

// gitFiles are the rules for the files that are directly in a git directory.
var gitFiles = map[string]Rule{
	"head": GitRef, "packed-refs": GitRef, "shallow": GitRef, "index": GitIndex, "packed-refs.new": GitData,
	"orig_head": GitData, "fetch_head": GitData, "merge_head": GitData, "cherry_pick_head": GitData, "revert_head": GitData, "rebase_head": GitData,
	"auto_merge": GitData, "merge_autostash": GitData, "merge_mode": GitData, "merge_msg": GitData, "squash_msg": GitData, "commit_editmsg": GitData,
	"merge_rr": GitState,
}

// gitFolders are those for its folders.
var gitFolders = map[string]struct {
	area area
	rule Rule
}{
	"objects": {atObjects, GitData}, "refs": {atRefs, GitData}, "logs": {inRefs, GitData}, "lfs": {inData, GitData},
	"modules": {inModules, GitData}, "worktrees": {atWorktrees, GitData}, "hooks": {inGitOther, HeldGit},
	"reftable":     {inReftable, GitData},
	"rebase-merge": {inGitOther, GitState}, "rebase-apply": {inGitOther, GitState}, "sequencer": {inGitOther, GitState},
}

// judgeInGit judges an entry whose folder is in place.area.
func (place *Place) judgeInGit(folded string, kind fs.FileMode) {
	in, isDir := place.area, kind.IsDir()
	unlocked, isLock := strings.CutSuffix(folded, ".lock")
	place.area, place.Rule = inGitOther, Private
	switch {
	case (folded == "config" || folded == "config.worktree") && in != inRefs && in != atRefs:
		if place.redacts(folded) || place.policy.Worktree != "" { // core.worktree would name the checkout by its other path
			place.Sight = Redacted
		}
	case in == atGitDir && (strings.HasPrefix(folded, "config") || strings.Contains(folded, "credential")):
		if place.redacts(folded) {
			place.Sight = Hidden
		}
	case !isDir && !kind.IsRegular():
	case (in == atGitDir || in == atWorktrees) && strings.HasPrefix(folded, KeptWorktree):
		place.Sight = Hidden
	case in == atGitDir && folded == "reftable" && !place.isFolderOnHost():
		place.Rule = HeldGit
	case in == atGitDir && isDir:
		if folder, ok := gitFolders[folded]; ok {
			place.area, place.Rule = folder.area, folder.rule
		}
	case in == atGitDir:
		switch rule, ok := gitFiles[unlocked]; {
		case ok && isLock && rule.Lands():
			place.Rule = GitData
		case ok:
			place.Rule = rule
		case strings.HasPrefix(folded, "sharedindex."):
			place.Rule = GitIndex
		case strings.HasPrefix(folded, "bisect_"):
			place.Rule = GitState
		}
	case in == atObjects && isDir && folded == "pack":
		place.area, place.Rule = inPacks, GitData
	case in == atObjects && isDir && isHex(folded, 2):
		place.area, place.Rule = inLooseObjects, GitData
	case in == inLooseObjects && !isDir && isHex(folded, 38, 62), in == inPacks && !isDir && isPack(folded):
		place.Rule = GitObject
	case in == inReftable && !isDir && (unlocked == "tables.list" || IsTable(unlocked)):
		if place.Rule = GitObject; isLock {
			place.Rule = GitData
		} else if unlocked == "tables.list" {
			place.Rule = GitRef
		}
	case in == atRefs && folded == "replace":
	case in == atRefs && folded == "sable": // these keep the host's commits reachable. Git would pack those that are there only for a moment
		place.Sight = Hidden
	case in == atRefs || in == inRefs:
		place.area, place.Rule = inRefs, GitRef
		if isDir || isLock {
			place.Rule = GitData
		}
	case in == inData:
		place.area, place.Rule = inData, GitData
	case in == inModules && isDir && place.hostHas("HEAD"):
		place.enterGit()
	case in == inModules && isDir && place.isFolderOnHost(): // a submodule's name may have slashes
		place.area, place.Rule = inModules, GitData
	case in == inModules:
		place.Rule = HeldGit
	case in == atWorktrees && isDir && place.isOwnWorktree():
		place.enterGit()
	}
}

// isOwnWorktree reports whether the sandbox has the checkout that a folder in worktrees belongs to. Git would prune any other as abandoned.
func (place *Place) isOwnWorktree() bool {
	p := place.policy
	pointer := slashes(p.host.Line(place.at + "/gitdir"))
	if pointer == "" {
		return false
	}
	if !path.IsAbs(pointer) && !strings.Contains(pointer, ":/") {
		pointer = path.Join(slashes(string(p.Host)), place.at, pointer)
	}
	return slashpath.Within(pointer, slashes(string(cmp.Or(p.Worktree, p.Host))))
}

func isHex(name string, lengths ...int) bool {
	for _, length := range lengths {
		if len(name) == length {
			return strings.Trim(name, "0123456789abcdef") == ""
		}
	}
	return false
}

// KeptWorktree starts the name of a worktree's record that only keeps a commit of the host's reachable.
const KeptWorktree = "sable-kept-"

// IsTable reports whether a name is one that git gives to a finished reftable.
func IsTable(name string) bool {
	numbers, ok := strings.CutSuffix(name, ".ref")
	return ok && strings.HasPrefix(numbers, "0x") && strings.Trim(numbers, "0123456789abcdefx-") == ""
}

// isPack is false for the files that only speed git up, such as bitmaps, since git would believe a forged one.
func isPack(name string) bool {
	id, ok := strings.CutPrefix(name, "pack-")
	id, extension, _ := strings.Cut(id, ".")
	return ok && isHex(id, 40, 64) && (extension == "pack" || extension == "idx")
}
