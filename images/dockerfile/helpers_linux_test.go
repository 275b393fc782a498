package dockerfile_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sable/sable"
	"github.com/sable/sable/images/dockerfile"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/image/imagetest"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func store(t testing.TB) *image.Store {
	s, err := image.Default()
	must(t, err)
	return s
}

func same(t testing.TB, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// newHome gives a test a store of its own.
func newHome(t *testing.T) {
	testenv.That(t, os.Geteuid() == 0, "root, so that a build has all its users")
	t.Setenv("SABLE_HOME", t.TempDir())
}

const (
	built       = "built" // the usual tag
	shellLayers = 3
)

// withShell is newHome, with the image sh. That has a shell, ln, rm, and the user app.
func withShell(t *testing.T) {
	newHome(t)
	programs, err := exec.Command("tar", "--create", "--dereference", "--directory=/usr", "bin/ln", "bin/rm").Output()
	must(t, err)
	accounts := imagetest.Tar("etc/passwd=root:x:0:0::/root:/bin/sh\napp:x:7:8::/home/app:/bin/sh\n", "1777 0:0 tmp/")
	saved := imagetest.Save(map[string]v1.Image{"sh": imagetest.Image(imagetest.Shell(), programs, accounts)})
	_, err = store(t).Import(t.Context(), bytes.NewReader(saved), "sh")
	must(t, err)
}

// folder makes one from entries as imagetest.Tar takes them.
func folder(t testing.TB, entries ...string) string {
	t.Helper()
	dir := t.TempDir()
	unpack := exec.Command("tar", "--extract", "--preserve-permissions", "--no-same-owner", "--directory", dir)
	unpack.Stdin = bytes.NewReader(imagetest.Tar(entries...))
	if out, err := unpack.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return dir
}

// job is one build. Its zero fields are filled in.
type job struct {
	text, dir, tag string
	spec           sable.Spec
	options        dockerfile.Options
	noCache        bool
	ctx            context.Context
	watch          func(progress string) // told of each write
}

type watched struct {
	strings.Builder
	watch func(string)
}

func (w *watched) Write(p []byte) (int, error) {
	if w.watch != nil {
		w.watch(string(p))
	}
	return w.Builder.Write(p)
}

// try returns the build's progress.
func (j job) try(t testing.TB) (progress string, img sable.BuiltImage, err error) {
	if j.dir == "" {
		j.dir = t.TempDir()
	}
	if j.text != "" {
		j.options.Source = strings.NewReader(j.text)
	}
	if j.tag == "" {
		j.tag = built
	}
	if j.spec.Tenant != "" {
		j.tag = sable.TenantImage(j.spec.Tenant, j.tag)
	}
	if j.ctx == nil {
		j.ctx = t.Context()
	}
	out := &watched{watch: j.watch}
	j.spec.Progress = out
	j.spec.Limits.Memory, j.spec.Limits.Disk = 512<<20, 64<<20
	recipe, err := dockerfile.Read(j.dir, j.options)
	if err == nil {
		img, err = sable.Build(j.ctx, native.New(), j.spec, recipe, sable.BuildOptions{Tags: []string{j.tag}, NoCache: j.noCache})
	}
	return out.String(), img, err
}

func (j job) run(t testing.TB) (progress string) {
	t.Helper()
	progress, _, err := j.try(t)
	if err != nil {
		t.Fatalf("%v\n%s", err, progress)
	}
	return progress
}

func (j job) fails(t testing.TB, wants ...string) (progress string) {
	t.Helper()
	progress, _, err := j.try(t)
	if !errors.Is(err, sable.ErrInvalid) {
		t.Fatalf("%q gave %v, want an ErrInvalid\n%s", j.text, err, progress)
	}
	has(t, err.Error(), wants...)
	return progress
}

func has(t testing.TB, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q lacks %q", text, want)
		}
	}
}

// listing has each path's mode, owners, and content or target. It shares no code with the store.
type listing map[string]string

func (l listing) apply(t testing.TB, layer io.Reader, withContent bool) {
	t.Helper()
	hide := func(prefix string) {
		maps.DeleteFunc(l, func(name, _ string) bool { return strings.HasPrefix(name+"/", prefix) })
	}
	added := listing{}
	for archive := tar.NewReader(layer); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		name := path.Join("/", h.Name)
		if h.Typeflag == tar.TypeSymlink {
			h.Mode = 0o777 // whatever an archive says
		}
		what := fmt.Sprintf("%o %d:%d %c %s", h.Mode&0o7777, h.Uid, h.Gid, h.Typeflag, h.Linkname)
		switch dir, base := path.Split(name); {
		case name == "/":
		case base == ".wh..wh..opq":
			hide(dir)
		case strings.HasPrefix(base, ".wh."):
			hide(dir + base[4:] + "/")
		case h.Typeflag == tar.TypeLink:
			added[name] = added[path.Join("/", h.Linkname)]
		case withContent:
			content, err := io.ReadAll(archive)
			must(t, err)
			what += string(content)
			fallthrough
		default:
			added[name] = what
		}
	}
	maps.Copy(l, added)
}

// stored returns an image's configuration, and its files from the layer first on.
func stored(t testing.TB, ref string, files listing, first int) (config []byte) {
	t.Helper()
	n, err := image.ParseName(ref)
	must(t, err)
	must(t, store(t).Read(t.Context(), n, func(p image.Parts) error {
		for _, layer := range p.Layers[first:] {
			var archive bytes.Buffer
			must(t, layer.WriteTar(t.Context(), &archive))
			files.apply(t, &archive, true)
		}
		config = p.Config
		return nil
	}))
	return config
}

// added returns what the image built has on top of sh.
func added(t testing.TB) listing {
	files := listing{}
	stored(t, built, files, shellLayers)
	return files
}

func write(t testing.TB, dir, name, content string) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
}
