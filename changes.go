package sable

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/headtail"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/host/filelist"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/guestclient"
	"github.com/sable/sable/internal/workspace/policy"
)

// maxCollected bounds the bytes of content in one result.
const maxCollected = 16 << 20

// trackedRoots are the paths whose changes are reported.
func (s *Sandbox) trackedRoots() []string {
	if s.plan.Step != nil { // its layer has all its changes
		return nil
	}
	roots := []string{protocol.Workspace}
	for _, m := range s.plan.Mounts {
		if m.Guest == protocol.Workspace && !m.Writable && !s.copied(&m) {
			roots = roots[1:]
		} else if m.Guest != protocol.Workspace && (m.Writable || s.copied(&m)) {
			roots = append(roots, m.Guest)
		}
	}
	return append(roots, s.lateRoots...)
}

// trackMore has the guest track the home folders, for Spec.TrackHome, and the image's WORKDIR. It must come before any call.
func (s *Sandbox) trackMore(ctx context.Context) error {
	var more []string
	isNew := func(dir string) bool {
		m, _ := s.mountOf(dir)
		return m == nil && s.rootOf(dir) == "" && !slices.ContainsFunc(more, func(root string) bool { return slashpath.Within(dir, root) })
	}
	if s.spec.TrackHome {
		more = append(more, protocol.Home)
		// A user of the image's may have / for a home, or a folder that is not there.
		if home := path.Join("/", string(s.account.Home)); s.spec.WritableRoot && home != "/" && isNew(home) && s.hasFolder(ctx, home) {
			more = append(more, home)
		}
	}
	if dir := s.imageWorkDir(); dir != "" && s.plan.Step == nil && isNew(dir) {
		more = append(more, dir)
	}
	for _, root := range more {
		if err := s.guest.Ask(ctx, &protocol.Request{Op: protocol.OpTrack, Path: protocol.Text(s.toGuest(root))}, nil); err != nil {
			return err
		}
	}
	s.lateRoots = more
	return nil
}

func (s *Sandbox) hasFolder(ctx context.Context, dir string) bool {
	var entry protocol.Entry
	return s.guest.Ask(ctx, &protocol.Request{Op: protocol.OpStat, Path: protocol.Text(dir)}, &entry) == nil && entry.Mode.IsDir()
}

// rootOf returns the innermost tracked path that holds file.
func (s *Sandbox) rootOf(file string) (found string) {
	for _, root := range s.trackedRoots() {
		if slashpath.Within(file, root) && len(root) > len(found) {
			found = root
		}
	}
	return found
}

// inOwnFolder reports whether a path is in one of Sable's, which the guest tracks only to poll its size.
func (s *Sandbox) inOwnFolder(file string) bool {
	return slices.ContainsFunc(s.plan.Mounts, func(m mounts.Mount) bool { return m.Own && slashpath.Within(file, m.Guest) })
}

// changes turns the guest's entries into what callers see.
func (s *Sandbox) changes(batch []protocol.Entry) []FileChange {
	var list []FileChange
	verdicts := s.copies.Judge(batch)
	for i, e := range batch {
		flag := ""
		if e.Change != protocol.Deleted && policy.IsDotGit(path.Base(string(e.Path))) {
			flag = policy.FlagGit
		}
		change := s.fileChange(s.fromGuest(string(e.Path)), &e, flag)
		if (!e.Mode.IsDir() || change.Flag != "") && !s.inOwnFolder(change.Path) && judgeCopied(verdicts[i], &e, &change) {
			list = append(list, change)
		}
	}
	return list
}

// fileChange trusts nothing in e.
func (s *Sandbox) fileChange(file string, e *protocol.Entry, flag string) FileChange {
	change := FileChange{Path: file, Change: string(protocol.Modified), Size: max(e.Size, 0), Link: string(e.Target), Flag: flag}
	if e.Change == protocol.Created || e.Change == protocol.Deleted {
		change.Change = string(e.Change)
	}
	if sum, err := hex.DecodeString(e.SHA256); err == nil && len(sum) == 32 {
		change.SHA256 = e.SHA256
	}
	if flag == "" && e.Change != protocol.Deleted && e.Mode&fs.ModeSymlink != 0 && mounts.PointsOutward(s.rootOf(file), file, change.Link) {
		change.Flag = "outward_link"
	}
	return change
}

func (s *Sandbox) recordChanges(ctx context.Context, callID string, changes []FileChange) error {
	if len(changes) == 0 {
		return nil
	}
	return s.record(ctx, &Event{Kind: EventFiles, CallID: callID, Files: changes})
}

// wanted reports whether the caller asked for a file's content.
func (c *call) wanted(change *FileChange) bool {
	if len(c.options.Collect) == 0 || change.Change == string(protocol.Deleted) || change.Link != "" {
		return false
	}
	root := c.sandbox.rootOf(change.Path)
	if dir := c.sandbox.imageWorkDir(); dir != "" && slashpath.Within(change.Path, dir) && slashpath.Within(dir, root) {
		root = dir
	}
	rel := strings.TrimPrefix(change.Path, strings.TrimSuffix(root, "/")+"/")
	return slices.ContainsFunc(c.options.Collect, func(glob string) bool { return mounts.Match(glob, change.Path, rel) })
}

// collect fetches the content of the wanted files that fit.
func (c *call) collect(ctx context.Context) {
	ctx, cancel := context.WithTimeout(WithUser(context.WithoutCancel(ctx), c.request.User), guestclient.Timeout)
	defer cancel()
	room := maxCollected
	c.files.trim()
	for i := range c.files.listed {
		change := &c.files.listed[i]
		if change.rank != filelist.Collected {
			continue
		}
		content := &headtail.Capped{Limit: room}
		err := headtail.ErrTooLarge
		if change.Size <= int64(room) {
			err = c.sandbox.download(ctx, change.Path, content)
		}
		if err != nil {
			c.files.unread = true
			c.files.uncollected = c.files.uncollected || errors.Is(err, headtail.ErrTooLarge)
			continue
		}
		change.Content = bytes.Clone(content.Bytes()) // without the buffer's spare room
		room -= len(change.Content)
	}
}
