package sable

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/sable/sable/internal/capture"
	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

const (
	maxFiles     = 1000     // changes in one result
	maxPath      = 8 << 10  // bytes of a path or a link's target in one
	maxCollected = 16 << 20 // bytes of content in one
)

// trackedRoots are the paths whose changes are reported.
func (s *Sandbox) trackedRoots() []string {
	roots := []string{wall.Workspace}
	for _, m := range s.plan.Mounts {
		if m.Guest == wall.Workspace && !m.Writable && !s.copied(&m) {
			roots = roots[1:]
		} else if m.Guest != wall.Workspace && (m.Writable || s.copied(&m)) {
			roots = append(roots, m.Guest)
		}
	}
	if s.homeTracked.Load() {
		roots = append(roots, wall.Home)
	}
	return roots
}

// rootOf returns the innermost tracked path that holds file.
func (s *Sandbox) rootOf(file string) (found string) {
	for _, root := range s.trackedRoots() {
		if mounts.Within(file, root) && len(root) > len(found) {
			found = root
		}
	}
	return found
}

// changes turns the guest's entries into what callers see.
func (s *Sandbox) changes(batch []wire.Entry) []FileChange {
	var list []FileChange
	for _, e := range batch {
		change := FileChange{Path: s.fromGuest(string(e.Path)), Change: string(wire.Modified), Size: max(e.Size, 0), Link: string(e.Target)}
		if e.Change == wire.Created || e.Change == wire.Deleted {
			change.Change = string(e.Change)
		}
		if sum, err := hex.DecodeString(e.SHA256); err == nil && len(sum) == 32 {
			change.SHA256 = e.SHA256
		}
		switch {
		case e.Change == wire.Deleted:
		case strings.EqualFold(path.Base(change.Path), ".git"):
			change.Flag = "git"
		case e.Mode&fs.ModeSymlink != 0 && mounts.PointsOutward(s.rootOf(change.Path), change.Path, change.Link):
			change.Flag = "outward_link"
		}
		if !e.Mode.IsDir() || change.Flag != "" {
			list = append(list, change)
		}
	}
	return list
}

func (s *Sandbox) recordChanges(ctx context.Context, callID string, changes []FileChange) error {
	if len(changes) == 0 {
		return nil
	}
	return s.record(ctx, &Event{Kind: EventFiles, CallID: callID, Files: changes})
}

// fileList keeps the changes for a result. When there are too many, those that
// are flagged come first, and then those to collect.
type fileList struct {
	ranks       [3][]FileChange
	cut         bool
	uncollected bool
}

func (l *fileList) add(changes []FileChange, wanted func(*FileChange) bool) {
	for _, change := range changes {
		rank := 2
		if wanted(&change) && change.Flag != "git" {
			rank = 1
		} else if change.Flag != "" {
			rank = 0
		}
		if len(l.ranks[rank]) == maxFiles || len(change.Path) > maxPath || len(change.Link) > maxPath {
			l.cut = true
			continue
		}
		l.ranks[rank] = append(l.ranks[rank], change)
	}
}

func (l *fileList) sorted() []FileChange {
	all := append([]FileChange{}, slices.Concat(l.ranks[:]...)...)
	if len(all) > maxFiles {
		all, l.cut = all[:maxFiles], true
	}
	slices.SortFunc(all, func(a, b FileChange) int { return cmp.Compare(a.Path, b.Path) })
	return all
}

// wanted reports whether the caller asked for a file's content.
func (c *call) wanted(change *FileChange) bool {
	if len(c.options.Collect) == 0 || change.Change == string(wire.Deleted) || change.Link != "" {
		return false
	}
	rel := strings.TrimPrefix(change.Path, c.box.rootOf(change.Path)+"/")
	return slices.ContainsFunc(c.options.Collect, func(glob string) bool { return mounts.Match(glob, change.Path, rel) })
}

// collect fetches the content of the wanted files that fit.
func (c *call) collect(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	room := maxCollected
	for i := range c.files.ranks[1] {
		change := &c.files.ranks[1][i]
		content := &capture.Capped{Limit: room}
		err := capture.ErrTooLarge
		if change.Size <= int64(room) {
			err = c.box.download(ctx, change.Path, content)
		}
		if err != nil {
			c.files.cut, c.files.uncollected = true, c.files.uncollected || errors.Is(err, capture.ErrTooLarge)
			continue
		}
		change.Content = bytes.Clone(content.Bytes()) // without the buffer's spare room
		room -= len(change.Content)
	}
}
