// Package review keeps what code does to host folders away from them until a person
// applies it: all of it under review, and otherwise what the policy holds.
//
// A Draft has a private view: the gate's layers, or a copy. When it ends, or is found
// after a crash, the view is compared with what the host had there, and sealed into a Set of changes.
// All that is in a view or a Set is hostile.
// Where a back end copies folders, an Intake takes the place of the Draft, and
// what each call changed is applied at once, by the same code.
//
// docs/internals/formats.md describes the stored format.
//
// # Applying
//
// Each path is judged again when it is applied, by the rules of the sandbox and the folder as it is then. On Linux a
// replaced file keeps its access list and user. attributes. When root applies, a replaced file keeps its owner and a
// new one gets its folder's.
//
//   - A file was moved or copied to a place that is refused, unchanged or with at least half of its lines: keeps the
//     original too, and neither deletes nor replaces it. Name it alone to apply that anyway.
//   - The host ignores case, and has the name in another spelling: refuses it, unless the code renamed that very entry.
//   - The host already has the code's version (same): counts it as applied.
//   - A deleted folder holds something of the host's, such as a hidden file: leaves the folder.
//   - A link has taken the place of a folder on the way: refuses; it follows no link, even within the workspace.
//
// A file that the host only touches after the sandbox has ended, or changes and changes back, is no conflict. While a
// sandbox under review runs, any write to it is.
//
// Each entry is made under a temporary name and renamed, and its content is checked against the SHA-256 that was
// listed. An apply that is interrupted or killed can be run again. That, or discard, also removes its temporary files.
//
// All new content is written, and synced, before anything is replaced or deleted. So a moved file is on the host at
// every step, and the folder needs room for both versions of what is replaced. If an apply is killed while files swap
// places, one may be under its temporary name: the next apply finishes that, and discard keeps it as
// NAME.sable-conflict-XXXXXX and says so.
//
// Git's objects arrive first. Naming any of git's own files applies them all, since they fit only together.
//
//   - Your index was only refreshed, as by git status: replaces it.
//   - You have staged something else, and the checked-out commit is to move: moves neither. Unstage it, and apply
//     again.
//   - The code only staged files, and you have staged or committed: keeps your index.
//   - Both sides added to a reflog: keeps the lines of both.
//   - An object is damaged or refused: leaves all refs and the index pending.
//   - Your git holds a lock for more than two seconds: leaves that change pending.
package review

import (
	cryptorand "crypto/rand"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/cleanup"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/statedir"
)

// version is that of the stored format. Version 1 was for a review, and 2 for a copy-back.
const version = 3

// What the folder of a set holds.
const (
	headerFile     = "set.json"      // a header; without it the folder is only left over
	baselineFile   = "baseline.json" // a node
	changesFile    = "changes.json"  // a manifest; with it the set is sealed
	tempChmodsFile = "loans.json"    // the tempChmods of an apply that is running
	runningLock    = "running"       // held by the Draft
	commandLock    = "lock"          // held by an Intake, and by whoever else seals, applies or discards
	viewDir        = "view"          // the copies
	filesDir       = "view/files"    // that of the workspace
	layersDir      = "layers"        // the gate's
	blobsDir       = "blobs"         // N.old and N.new
)

// settledDir, beside the sets, has an empty file for each recent sandbox that
// has nothing left to apply. That is how a repeated apply is told from a mistyped id.
const (
	settledDir = "settled"
	settledFor = 7 * 24 * time.Hour
)

// The kinds of view.
const (
	Gate    = "gate"
	Copy    = "copy"
	overlay = "overlay" // only in version 1
	// CopyBack stands for no view: the set is an Intake's.
	CopyBack = "copy-back"
)

type header struct {
	Version   int       `json:"version"`
	Sandboxes []string  `json:"sandboxes"` // the first names the set
	Tenant    string    `json:"tenant,omitzero"`
	Workspace Name      `json:"workspace"`
	Created   time.Time `json:"created"`
	View      string    `json:"view"`
	Hide      []Name    `json:"hide,omitzero"`    // before version 3, whose Folders have rules
	Covered   []Name    `json:"covered,omitzero"` // where other mounts lie over the view
	Disk      int64     `json:"disk"`
	Temp      string    `json:"temp"`             // starts the names under which apply makes entries; the code never learns it
	Folders   []Folder  `json:"folders,omitzero"` // all but in version 1
	Boot      string    `json:"boot,omitzero"`    // the bootID of the set's owner
}

func newHeader(sandbox, tenant string) header {
	return header{Version: version, Sandboxes: []string{sandbox}, Tenant: tenant, Temp: ".sable-" + strings.ToLower(cryptorand.Text()), Boot: bootID()}
}

type manifest struct {
	Changes []*Change `json:"changes"` // a folder before what it holds
	// Made holds the folders that an apply has set out to make.
	Made []Name `json:"made,omitzero"`
	// Applying says that an apply has begun and not ended.
	Applying bool `json:"applying,omitzero"`
	// Unseen numbers the last copy-back that could not list all that the code had written.
	Unseen int `json:"unseen,omitzero"`
	// Unsynced says that the machine stopped before the changes were synced, so any of them may be the power cut's work.
	Unsynced bool `json:"unsynced,omitzero"`
}

func (m *manifest) made() map[Name]bool {
	made := make(map[Name]bool, len(m.Made))
	for _, p := range m.Made {
		made[p] = true
	}
	return made
}

// copyBackSuffix ends the id of the copy-back of a sandbox whose own id names its Draft.
const copyBackSuffix = "-copy"

// ErrSettled means that a sandbox changed nothing, or that all was applied.
var ErrSettled = errors.New("no changes are pending")

// ErrNoSet matches the failure to find a set by an id that is not known to have had one.
var ErrNoSet = errors.New("no sandbox")

func storeDir() (string, error) {
	home, err := statedir.Home()
	return filepath.Join(home, "changes"), err
}

// IDs lists the sets, and clears away what a crash left of others.
func IDs() (ids []string, err error) {
	store, err := storeDir()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(store)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, errdefs.Unavailablef("cannot list pending changes: %w; check SABLE_HOME and its permissions", err)
	}
	for _, e := range entries {
		if !e.IsDir() || e.Name() == settledDir {
			continue
		}
		if dir := filepath.Join(store, e.Name()); hasHeader(dir) {
			ids = append(ids, e.Name())
		} else {
			sweep(dir)
		}
	}
	return ids, nil
}

func hasHeader(dir string) bool {
	info, err := os.Lstat(filepath.Join(dir, headerFile))
	if err == nil {
		return info.Size() > 0 // a power cut may leave an empty one, which nothing that was synced depends on
	}
	return !errors.Is(err, fs.ErrNotExist)
}

// sweep removes a set that has no header and no owner. What stays waits for the next listing.
func sweep(path string) {
	dir, err := os.OpenRoot(path)
	if err != nil {
		return
	}
	s := &Set{dir: dir}
	defer s.Close()
	if s.command, err = s.tryLock(commandLock); err == nil {
		s.running, err = s.tryLock(runningLock)
	}
	if err == nil && !hasHeader(path) { // an owner may have come and gone meanwhile
		_ = s.erase()
	}
}

// shortestID keeps a path such as "db" from passing for an id, whose changes discard would drop.
const shortestID = 4

// Resolve returns the id of the set of the sandbox whose id starts with prefix.
func Resolve(prefix string) (string, error) {
	if len(prefix) < shortestID {
		return "", errdefs.Invalidf("%q is too short for a sandbox's id; give at least %d characters of one that `sable changes ls` lists", prefix, shortestID)
	}
	ids, err := IDs()
	if err != nil {
		return "", err
	}
	matches := func(id string) bool { return strings.HasPrefix(id, prefix) }
	found := slices.DeleteFunc(ids, func(id string) bool {
		if matches(id) {
			return false
		}
		s, err := open(id)
		if err != nil {
			return true
		}
		s.Close()
		return !slices.ContainsFunc(s.Sandboxes, matches)
	})
	switch {
	case len(found) == 0:
	case len(found) == 1:
		return found[0], nil
	case len(found) == 2 && found[1] == found[0]+copyBackSuffix:
		if s, err := Open(found[0]); errors.Is(err, ErrSettled) {
			return found[1], nil
		} else if err == nil {
			s.Close()
		}
		return found[0], nil
	default:
		return "", errdefs.Invalidf("more than one id starts with %q; give more of it", prefix)
	}
	store, _ := storeDir()
	settled, _ := os.ReadDir(filepath.Join(store, settledDir))
	if slices.ContainsFunc(settled, func(e fs.DirEntry) bool { return matches(e.Name()) }) {
		return "", ErrSettled
	}
	return "", errdefs.Invalidf("%w %q has pending changes; `sable changes ls` lists those that have", ErrNoSet, prefix)
}

// settle removes a set that has nothing left to apply.
func (s *Set) settle() error {
	s.markSettled()
	return s.erase()
}

func (s *Set) markSettled() {
	dir := filepath.Join(filepath.Dir(s.dir.Name()), settledDir)
	// The marks only improve a message.
	_ = os.Mkdir(dir, 0o700)
	marks, _ := os.ReadDir(dir)
	for range min(len(marks), 16) { // a sample keeps up, at one new mark a time
		mark := marks[rand.IntN(len(marks))]
		if info, err := mark.Info(); err == nil && time.Since(info.ModTime()) > settledFor {
			_ = os.Remove(filepath.Join(dir, mark.Name()))
		}
	}
	for _, id := range append([]string{s.id}, s.Sandboxes...) {
		_ = os.WriteFile(filepath.Join(dir, id), nil, 0o600)
	}
}

// erase removes a set. The header goes first, since half a view would read as deletions.
func (s *Set) erase() error {
	if err := errors.Join(cleanup.RemoveTree(s.dir, headerFile), syncFolder(s.dir)); err != nil {
		return err
	}
	return s.eraseUnsynced()
}

// eraseUnsynced is erase for a set that does no harm if a power cut brings some of it back.
func (s *Set) eraseUnsynced() error {
	if err := cleanup.RemoveTree(s.dir, headerFile); err != nil {
		return err
	}
	// Only a lock's holder may remove it. One that another process holds stays for a later listing.
	if s.command == nil {
		s.command, _ = s.tryLock(commandLock)
	}
	if s.running == nil {
		s.running, _ = s.tryLock(runningLock)
	}
	s.erased = true
	names, err := namesIn(s.dir)
	for _, name := range names {
		if name != commandLock && name != runningLock {
			err = errors.Join(err, cleanup.RemoveTree(s.dir, name))
		}
	}
	return err
}
