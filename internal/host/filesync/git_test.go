//go:build linux

package filesync_test

import (
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/gittest"
)

// inCopy returns a line that commits in the sandbox's copy between two calls, as a background job would.
func (p *pair) inCopy() string {
	p.sh("true") // brings the repository
	return "(cd " + p.far + "; echo code > f; git -c user.name=a -c user.email=a@b commit -qam code); "
}

func (p *pair) hostPrints(line, want string) {
	p.t.Helper()
	if got := p.host(line); got != want {
		p.t.Errorf("on the host, %s printed %q, want %q", line, got, want)
	}
}

func TestACommitArrivesThoughTheHostHasRefreshedItsIndex(t *testing.T) {
	p := openRepository(t, "f", "old\n", "g", "old\n")
	p.host(p.inCopy() + "touch -d 2020-01-01 g; git status")
	p.prints("git status -s", "")
	p.hostPrints("git log --format=%s; git status -s", "code\nfirst\n")
	p.nothingIsPending()
}

func TestACopyGoesOnFromTheHostsCommitAfterAConflict(t *testing.T) {
	p := openRepository(t, "f", "old\n", "g", "old\n")
	p.host(p.inCopy() + "echo host > g; git commit -qam host")
	if r := p.sh("true"); r.Status == sable.StatusOK && flags(r) == "" {
		t.Error("the conflict was not reported")
	}
	p.hostPrints("git log --format=%s; git status -s; git log -1 --format=%s --branches='main.*'", "host\nfirst\n M f\ncode\n")
	p.prints("git status -s; git add f", " M f\n")
	p.hostPrints("git status -s", "M  f\n")
	p.prints("git commit -qm again", "")
	p.hostPrints("git fsck --no-dangling; git log --format=%s; git status -s", "again\nhost\nfirst\n")
}

// The image's git may be too old for reftable, so the host's works in the copy.
func TestACopyOfAReftableRepositoryGoesOnAfterAConflict(t *testing.T) {
	p := open(t, "f", "old\n", "g", "old\n")
	p.path = gittest.ReftablePath(t)
	p.host("git init -qb main --ref-format=reftable; git config user.name a; git config user.email a@b; git add .; git commit -qm first")
	p.host(p.inCopy() + "echo host > g; git commit -qam host")
	p.sh("true")
	p.hostPrints("git log --format=%s; git status -s; git log -1 --format=%s --branches='main.*'", "host\nfirst\n M f\ncode\n")
	p.sh("true")
	p.host("cd " + p.far + "; git commit -qam again; git pack-refs --all")
	p.prints("true", "")
	p.hostPrints("git fsck --no-dangling; git log --format=%s; git status -s", "again\nhost\nfirst\n")
}
