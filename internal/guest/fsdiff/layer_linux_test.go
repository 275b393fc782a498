package fsdiff

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/testing/testenv"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		panic(err)
	}
}

// layered mounts an overlay on a new image, which fill is given, and follows its folder /srv/app.
func layered(t *testing.T, dir string, fill func(app string)) *Set {
	check(os.MkdirAll(dir+"/image/srv/app", 0o755), os.Mkdir(dir+"/upper", 0o755), os.Mkdir(dir+"/work", 0o755), os.Mkdir(dir+"/root", 0o755))
	fill(dir + "/image/srv/app")
	err := unix.Mount("overlay", dir+"/root", "overlay", 0, fmt.Sprintf("lowerdir=%s/image,upperdir=%[1]s/upper,workdir=%[1]s/work,userxattr,volatile", dir))
	testenv.That(t, err == nil, fmt.Sprintf("overlayfs (%v)", err))
	t.Cleanup(func() { check(unix.Unmount(dir+"/root", unix.MNT_DETACH)) })
	upper, image := must(unix.Open(dir+"/upper", openFlags, 0)), must(unix.Open(dir+"/image", openFlags, 0))
	set := must(must(Open(nil)).WithLayered(dir+"/root/srv/app", upper, image))
	set.roots[0].layer.folder = "/srv/app" // in a sandbox the overlay is the root
	return set
}

func TestTheWritableLayerTellsWhatChangedInAFolderOfTheImage(t *testing.T) {
	if !testenv.Unshared(t, 0) {
		return
	}
	random, changes := rand.New(rand.NewPCG(3, 4)), 0
	for range 60 {
		dir := t.TempDir()
		set := layered(t, dir, func(app string) {
			check(os.MkdirAll(app+"/a/a", 0o755), os.WriteFile(app+"/a/a/old", nil, 0o644))
			for range 12 {
				edit(app, random)
			}
		})
		check(os.WriteFile(dir+"/root/srv/beside", nil, 0o644))
		changes += follow(t, set, dir+"/root/srv/app", random, 10)
	}
	if changes < 200 {
		t.Errorf("only %d changes were tried", changes)
	}

	dir := t.TempDir()
	set := layered(t, dir, func(app string) {
		check(os.WriteFile(app+"/a", nil, 0o644), os.WriteFile(app+"/../beside", nil, 0o644))
	})
	before := set.Scan(nil, 1<<20)
	if len(before.roots[0].children) > 0 {
		t.Errorf("the image was walked: %+v", before.roots[0])
	}
	check(os.RemoveAll(dir + "/root/srv"))
	var got []string
	Diff(before, set.Scan(before, 1<<20), func(e protocol.Entry) { got = append(got, string(e.Change)+" "+string(e.Path[len(dir):])) })
	if fmt.Sprint(got) != "[deleted /root/srv/app/a deleted /root/srv/app]" {
		t.Errorf("with its parent removed: %q", got)
	}
}

func TestALimitedWalkSaysWhenItStopsShort(t *testing.T) {
	dir := t.TempDir()
	check(os.Mkdir(dir+"/app", 0o755), os.Symlink("app", dir+"/link"))
	set := must(must(Open(nil)).WithLimited(dir + "/link"))
	before := set.Scan(nil, 0)
	check(os.WriteFile(dir+"/app/a", nil, 0o644))
	var got []protocol.Text
	Diff(before, set.Scan(before, 0), func(e protocol.Entry) { got = append(got, e.Path) })
	if len(got) != 1 || string(got[0]) != dir+"/link/a" || before.Partial {
		t.Errorf("got %q", got)
	}
	for n := range maxImageNodes {
		check(os.Link(dir+"/app/a", fmt.Sprint(dir, "/app/", n)))
	}
	if !set.Scan(nil, 0).Partial {
		t.Error("a large folder was walked to its end")
	}
}
