package agent

import (
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/guest/fsdiff"
	"github.com/sable/sable/internal/protocol"
)

// How many bytes one scan may hash: the first scan, the one before a call, and the one after it. Files that were there
// before the first call are hashed only so that rewriting one with the same content is no change.
const (
	firstBudget = 2 << 20
	driftBudget = 64 << 20
	callBudget  = 1 << 30
)

// tracker reports changes to the workspace and the writable mounts.
type tracker struct {
	set    *fsdiff.Set
	procs  *procs
	budget int64
	shared bool // the host may change the folders too

	mu    sync.Mutex
	last  *fsdiff.Tree
	quiet bool // nothing in the sandbox can have changed last
}

func newTracker(config *protocol.Config, procs *procs) (*tracker, error) {
	set, err := fsdiff.Open(protocol.Strings(config.Tracked), config.Unwalked()...)
	// The host changes a copy only by a push, which touches the tracker.
	shared := slices.ContainsFunc(config.PolledMounts, func(path protocol.Text) bool { return !slices.Contains(config.Copied, path) })
	return &tracker{set: set, procs: procs, budget: max(callBudget, config.Disk), shared: shared, quiet: true}, err
}

// startTracker allows for a workspace that is a writable root's own. The code can replace that, and an image's may be a link.
func (g *guest) startTracker() (err error) {
	config := g.config
	inRoot := slices.Contains(config.Tracked, protocol.Workspace) && g.isInRoot(protocol.Workspace)
	isLink := inRoot && !isRealFolder(protocol.Workspace)
	if isLink {
		config.Tracked = slices.DeleteFunc(slices.Clone(config.Tracked), func(path protocol.Text) bool { return path == protocol.Workspace })
	}
	switch g.tracker, err = newTracker(&config, g.procs); {
	case err != nil:
	case isLink:
		err = g.track(protocol.Workspace)
	case inRoot:
		g.tracker.set.FollowName(protocol.Workspace)
	}
	return err
}

// track adds a folder to those whose changes are reported.
func (g *guest) track(path string) error {
	inRoot := g.isInRoot(path)
	return g.tracker.add(path, func(set *fsdiff.Set) (more *fsdiff.Set, err error) {
		switch upper := g.options.Upper; {
		case !inRoot || slices.Contains(g.config.Tracked, protocol.Text(path)) && isRealFolder(path):
			return set.With(path)
		case upper != nil && upper.Image != 0:
			return set.WithLayered(path, upper.Dir, upper.Image)
		case path != protocol.Home || path == string(g.config.Root.Dir) || !isRealFolder(path): // the image may have much there
			more, err = set.WithLimited(path)
		default:
			more, err = set.With(path)
		}
		if err == nil {
			more.FollowName(path)
		}
		return more, err
	})
}

// isInRoot reports whether a folder is one of a writable root's own, and no mount.
func (g *guest) isInRoot(path string) bool {
	var root, folder unix.Stat_t
	return g.account != nil && !slices.Contains(g.config.PolledMounts, protocol.Text(path)) &&
		unix.Stat("/", &root) == nil && unix.Stat(path, &folder) == nil && root.Dev == folder.Dev
}

func (t *tracker) add(path string, with func(*fsdiff.Set) (*fsdiff.Set, error)) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.last != nil {
		return errdefs.Invalidf("cannot begin to track %s after a call; ask before the first", path)
	}
	set, err := with(t.set)
	if err == nil {
		t.set = set
	}
	return err
}

// touch notes a change made by a file call.
func (t *tracker) touch() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.quiet = false
}

// begin returns the state before a call, and sends what changed since the last.
func (t *tracker) begin(conn *protocol.Conn) *fsdiff.Tree {
	t.mu.Lock()
	prev := t.last
	if prev == nil {
		t.last = t.set.Scan(nil, firstBudget)
	} else if !t.quiet || t.shared {
		t.last = t.set.Scan(prev, driftBudget)
	}
	now := t.last
	t.quiet = false
	t.mu.Unlock()
	if prev != nil && prev != now {
		sendDiff(conn, prev, now)
	}
	return now
}

// end sends what changed since before.
func (t *tracker) end(conn *protocol.Conn, before *fsdiff.Tree) (*fsdiff.Tree, protocol.Listed) {
	t.mu.Lock()
	t.quiet = t.procs.none()
	t.last = t.set.Scan(t.last, t.budget)
	after, quiet := t.last, t.quiet
	t.mu.Unlock()
	listed := sendDiff(conn, before, after)
	listed.Quiet = quiet
	return after, listed
}

// finish sends what changed since the last call. All the code has ended.
func (t *tracker) finish(conn *protocol.Conn) protocol.Listed {
	t.mu.Lock()
	last, quiet := t.last, t.quiet
	t.mu.Unlock()
	if last == nil || quiet {
		return protocol.Listed{}
	}
	_, listed := t.end(conn, last)
	return listed
}

func sendDiff(conn *protocol.Conn, before, after *fsdiff.Tree) protocol.Listed {
	out := protocol.NewBatcher(conn)
	fsdiff.Diff(before, after, out.Add)
	listed := out.Close()
	listed.Truncated = listed.Truncated || before.Partial || after.Partial
	return listed
}
