package build_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/build"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/image/buildstore"
	"github.com/sable/sable/internal/host/image/imagetest"
)

// fake is a sandbox whose command always makes the same layer.
type fake struct {
	build.Sandbox
	layer  []byte
	oneID  bool
	denial string
	runs   int
	copied bool // the image is a second stage, with a copy of the first
}

func (f *fake) OneID() bool  { return f.oneID }
func (f *fake) Close() error { return nil }

func (f *fake) Run(context.Context, build.Command, io.Writer) (string, error) {
	f.runs++
	return f.denial, nil
}

func (f *fake) WriteLayer(_ context.Context, w io.Writer) error {
	_, err := w.Write(f.layer)
	return err
}

// build makes the image "built" from a base with the user app, and one command of that user's. It returns the progress
// with the image's note, and the owners of paths.
func (f *fake) build(t *testing.T, network string, paths ...string) (progress, owners string, err error) {
	store, err := buildstore.Default{}.OpenStore(t.Context(), "", io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	var out strings.Builder
	b := &build.Builder{
		Store: store, Network: network, Disk: 1 << 20, Progress: &out,
		Start: func(context.Context, build.Root) (build.Sandbox, error) { return f, nil },
	}
	img, err := b.Build(t.Context(), func(ctx context.Context, b *build.Builder) (*build.Stage, error) {
		base, err := b.Archive(ctx, bytes.NewReader(imagetest.Tar("etc/", "etc/passwd=app:x:7:8::/:\n", "0755 3:4 srv/", "0644 5:6 srv/old")))
		if err != nil {
			return nil, err
		}
		stage, err := build.Steps(build.Scratch,
			build.Step{Copy: &build.Copy{Sources: []build.Source{{From: base, Path: "/"}}, Dest: "/"}},
			build.Step{Run: &build.Run{Line: "work", User: "app"}})(ctx, b)
		if err != nil {
			return nil, err
		}
		files, err := stage.Files(ctx)
		for _, path := range paths {
			if e, _ := files.Stat(path); e != nil {
				owners += fmt.Sprintf("%d:%d ", e.Uid, e.Gid)
			}
		}
		if f.copied {
			return build.Steps(build.Scratch, build.Step{Copy: &build.Copy{Sources: []build.Source{{From: files, Path: "/"}}, Dest: "/"}})(ctx, b)
		}
		return stage, err
	}, []string{"built"})
	return out.String() + img.Note, owners, err
}

func TestABuildWithOneID(t *testing.T) {
	t.Setenv("SABLE_HOME", t.TempDir())
	images, _ := image.Default()
	one := &fake{oneID: true, layer: imagetest.Tar("srv/", "srv/old=changed", "srv/new")}
	for _, one.copied = range []bool{false, true} {
		progress, owners, err := one.build(t, "", "/srv", "/srv/old", "/srv/new")
		if err != nil || owners != "3:4 5:6 7:8 " || one.runs != 1 || !strings.Contains(progress, "one user id") {
			t.Errorf("got the owners %q after %d runs, %v and %q", owners, one.runs, err, progress)
		}
	}
	if err := images.Export(t.Context(), "built", io.Discard); !errors.Is(err, errdefs.ErrInvalid) || !strings.Contains(err.Error(), "subordinate ids") {
		t.Errorf("exporting it gave %v", err)
	}

	many := &fake{layer: imagetest.Tar("0644 9:9 chowned")}
	_, owners, err := many.build(t, "", "/chowned")
	if err = errors.Join(err, images.Export(t.Context(), "built", io.Discard)); err != nil || owners != "9:9 " {
		t.Errorf("a build with all ids gave the owners %q and %v", owners, err)
	}
}

func TestAStepThatWasDeniedAHostIsCachedOnlyUnderTheSameRules(t *testing.T) {
	t.Setenv("SABLE_HOME", t.TempDir())
	f := &fake{layer: imagetest.Tar("file")}
	for i, c := range []struct {
		network, denial string
		runs            int
	}{{"", "denied", 1}, {"", "denied", 1}, {"a host", "", 2}, {"more hosts", "", 2}} {
		f.denial = c.denial
		progress, _, err := f.build(t, c.network)
		if err != nil || f.runs != c.runs || strings.Contains(progress, "denied") != (c.denial != "") {
			t.Errorf("build %d made %d runs in all, with %v and %q", i, f.runs, err, progress)
		}
	}
}

func TestALayerThatCannotBeStackedIsNeverCached(t *testing.T) {
	t.Setenv("SABLE_HOME", t.TempDir())
	for _, layer := range [][]byte{imagetest.Tar("link => missing"), imagetest.Tar("../above"), imagetest.Tar("etc/passwd/beneath"), imagetest.Tar("cut=short")[:514]} {
		f := &fake{layer: layer}
		if _, _, err := f.build(t, ""); !errors.Is(err, errdefs.ErrInvalid) || f.runs != 1 {
			t.Errorf("got %v after %d runs", err, f.runs)
		}
	}
}
