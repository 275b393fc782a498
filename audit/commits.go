package audit

import (
	"bytes"
	"context"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/host/auditlog/records"
	"github.com/sable/sable/internal/workspace/gitrepo"
	"github.com/sable/sable/internal/workspace/policy"
)

const (
	maxRepositories = 8
	maxCommits      = 200 // in one record
	maxReflogTime   = 5 * time.Second
)

// repositories finds the commits that a sandbox makes, in the reflog of each checkout's HEAD. That is
// read through the sandbox, so it has the commits that wait for a review too, and the code can falsify it.
type repositories struct {
	mu       sync.Mutex
	byGitDir map[string]*repository // by its path in the sandbox
	since    time.Time              // the start of the latest call
}

type repository struct {
	checkout string
	// hostLog is the host's own reflog, if the sandbox sees what the host adds to it.
	hostLog string
	// hostSize is its length at the start of the latest call.
	hostSize int64
	// known is how much of the reflog is not new. It is -1 if that is not known, and the times of the lines then tell.
	known int64
	// unlisted says that the sandbox made the repository, so no later change to it may be reported.
	unlisted bool
}

const reflog = "/logs/HEAD"

// open notes the checkouts that are mounted writable.
func (r *repositories) open(p *sable.Policy) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.byGitDir = map[string]*repository{}
	for _, m := range p.Mounts {
		if !m.Writable {
			continue
		}
		host, guest := filepath.Join(m.Host, ".git"), path.Join(m.Guest, ".git")
		info, err := os.Lstat(host)
		if err != nil {
			continue
		}
		if !info.IsDir() { // the git directory of a worktree is mounted at its host path
			guest = linkedGitDir(m.Host)
			if !slices.ContainsFunc(p.Mounts, func(m sable.Mount) bool { return slashpath.Within(guest, m.Guest) }) {
				continue
			}
			host = guest
		}
		repo := &repository{checkout: m.Guest, hostLog: host + reflog}
		repo.measure()
		repo.known = max(repo.hostSize, 0)
		if p.Review != "" {
			repo.hostLog = ""
		}
		r.byGitDir[guest] = repo
	}
}

// linkedGitDir returns what the .git file of a folder names, or "".
func linkedGitDir(checkout string) string {
	root, err := os.OpenRoot(checkout)
	if err != nil {
		return ""
	}
	defer root.Close()
	if target := gitrepo.Pointer(policy.InRoot{Root: root}.Line(".git")); target != "" {
		return gitrepo.Locate(checkout, target)
	}
	return ""
}

func (repo *repository) measure() {
	repo.hostSize = -1
	if info, err := os.Lstat(repo.hostLog); err == nil {
		repo.hostSize = info.Size()
	}
}

// beginCall takes alone to mean that no other call is running, whose commits would not have been recorded yet.
func (r *repositories) beginCall(at time.Time, alone bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !alone {
		return
	}
	r.since = at
	for _, repo := range r.byGitDir {
		repo.measure()
	}
}

// note looks among changes for those to a repository, and reports whether there are any.
func (r *repositories) note(changes []sable.FileChange) (some bool) {
	for _, change := range changes {
		checkout, inside, found := strings.Cut(change.Path+"/", "/.git/")
		if !found || change.Change == "deleted" {
			continue
		}
		some = true
		gitDir := checkout + "/.git"
		switch {
		case r.byGitDir == nil, len(r.byGitDir) >= maxRepositories:
		case inside == "" && change.Change == "created":
			r.byGitDir[gitDir] = &repository{checkout: checkout, unlisted: true}
		case !slices.ContainsFunc(slices.Collect(maps.Keys(r.byGitDir)), func(known string) bool { return slashpath.Within(known, gitDir) }):
			r.byGitDir[gitDir] = &repository{checkout: checkout, known: -1, hostSize: -1}
		}
	}
	return some
}

// fresh returns the commits that have not been recorded yet. e is an EventFiles or an EventResult.
func (r *repositories) fresh(ctx context.Context, e *sable.Event) (all []records.Commits) {
	r.mu.Lock()
	defer r.mu.Unlock()
	changed := r.note(e.Files)
	if len(r.byGitDir) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, maxReflogTime)
	defer cancel()
	for _, gitDir := range slices.Sorted(maps.Keys(r.byGitDir)) {
		repo := r.byGitDir[gitDir]
		if e.CallID != "" { // what was there before the call is not the call's
			repo.known = max(repo.known, repo.hostSize)
		}
		if !changed && (!repo.unlisted || e.Kind != sable.EventResult) {
			continue
		}
		text, err := read(ctx, e, gitDir+reflog, maxFile)
		if err != nil { // the changed refs are in the log all the same
			continue
		}
		if made := repo.take(text, r.since); len(made.Commits) > 0 {
			all = append(all, made)
		}
	}
	return all
}

// take returns the commits in the new part of a reflog.
func (repo *repository) take(text []byte, since time.Time) records.Commits {
	made, known := records.Commits{Checkout: repo.checkout}, repo.known
	repo.known = int64(len(text))
	for line := range bytes.Lines(text[min(max(known, 0), repo.known):]) {
		c, ok := gitrepo.LoggedCommit(string(line))
		switch {
		case !ok, known < 0 && c.Time < since.Unix():
		case len(made.Commits) == maxCommits:
			made.More++
		default:
			made.Commits = append(made.Commits, records.Commit{
				ID: c.ID.String(), Action: prefix(c.Action, previewBytes), Subject: prefix(c.Subject, previewBytes), Committer: prefix(c.Committer, previewBytes),
			})
		}
	}
	return made
}

// commits records those that have been made since the last. The trail is not locked while the sandbox is read.
func (t *trail) commits(ctx context.Context, e *sable.Event) {
	for _, made := range t.repositories.fresh(ctx, e) {
		_ = t.queue(entry(e, records.KindCommits, made, nil)) // it stays queued, so the next flush decides
	}
}
