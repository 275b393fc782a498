//go:build unix

package conformance

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/build"
	"github.com/sable/sable/internal/host/image"
)

// everyKindOfChange is a build whose second step writes down what it sees of the first.
var everyKindOfChange = []build.Step{
	{Run: &build.Run{Line: `set -e; mkdir /t; cd /t; mkdir -m 1777 sticky; install -d -o 5 -g 6 -m 2775 shared; echo a > shared/a
		echo b > b; chown 7:8 b; ln b same; echo c >> same; chmod 6755 b; ln -s b link; chown -h 9:9 link; mkfifo -m 640 fifo; chown 3:4 fifo
		echo d > /tmp/kept; echo e >> /etc/shells; chmod 600 /etc/issue; rm /etc/debian_version; rm -r /etc/skel; mkdir /etc/skel; touch /etc/skel/new`}},
	{Run: &build.Run{User: "7:8", Line: `exec > /t/sticky/seen; stat -c '%n %a %u:%g %F' /t/* /etc/issue; cat /t/b /tmp/kept
		[ /t/b -ef /t/same ] && ! [ -e /etc/debian_version ] && ! [ -r /etc/issue ] && ls -A /etc/skel`}},
}

// BuildsAs checks that the target's builds leave the same files, owners and modes as those of reference, which must have users.
// The target's image must be Debian's.
func BuildsAs(t *testing.T, target Target, reference sable.Backend) {
	got, want := builtBy(t, target.Backend, target.Image), builtBy(t, reference, target.Image)
	if got != want {
		t.Errorf("the build changed\n%s\nand should have changed\n%s", got, want)
	}
	for _, line := range []string{"/t/fifo 10640 3:4", "/t/same 106755 7:8", "/etc/debian_version 20000", "/t/sticky/seen 100644 7:8"} {
		if !strings.Contains(got, line) {
			t.Errorf("%q is not in\n%s", line, got)
		}
	}
}

// builtBy describes all that everyKindOfChange has changed in base, but for the times.
func builtBy(t *testing.T, backend sable.Backend, base string) string {
	c, name := &check{T: t}, "sable-test-built"
	_, err := sable.Build(t.Context(), backend, sable.Spec{}, build.Steps(base, everyKindOfChange...), sable.BuildOptions{Tags: []string{name}, NoCache: true})
	c.must(err)
	store, err := image.Default()
	c.must(err)
	layersOf := func(name string) []string {
		held, err := store.Acquire(name)
		c.must(err)
		defer held.Release()
		layers, err := held.Layers()
		c.must(err)
		return layers
	}
	defer func() { c.must(store.Remove(t.Context(), name)) }()
	entries, err := store.Changes(t.Context(), layersOf(name), len(layersOf(base)))
	c.must(err)
	var lines []string
	for _, e := range entries {
		content := []byte(e.Target)
		if e.Mode&syscall.S_IFMT == syscall.S_IFREG && e.Target != "" {
			content, err = os.ReadFile(e.Target)
			c.must(err)
		}
		lines = append(lines, fmt.Sprintf("%s %o %d:%d %q %q %q", e.Path, e.Mode, e.UID, e.GID, e.Same, e.Xattrs, content))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}
