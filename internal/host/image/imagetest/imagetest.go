// Package imagetest builds small images, and serves them, for tests.
package imagetest

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Time is that of every entry.
var Time = time.Unix(1_700_000_000, 0)

var modeAndOwners = regexp.MustCompile(`^[0-7]{4} \d+:\d+ `)

// Tar builds an archive from entries written "folder/", "file", "file=content",
// "symlink -> target" or "hardlink => target". Each is root's and open to all,
// unless it starts with a mode and owners, as in "0640 0:42 etc/shadow".
func Tar(entries ...string) []byte {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, e := range entries {
		h, content, attributes := tar.Header{Mode: 0o644, ModTime: Time}, "", modeAndOwners.FindString(e)
		e = e[len(attributes):]
		if from, to, ok := strings.Cut(e, " -> "); ok {
			h.Typeflag, h.Name, h.Linkname = tar.TypeSymlink, from, to
		} else if from, to, ok := strings.Cut(e, " => "); ok {
			h.Typeflag, h.Name, h.Linkname = tar.TypeLink, from, to
		} else if strings.HasSuffix(e, "/") {
			h.Typeflag, h.Name, h.Mode = tar.TypeDir, e, 0o755
		} else {
			h.Name, content, _ = strings.Cut(e, "=")
			h.Size = int64(len(content))
		}
		if attributes != "" {
			must(fmt.Sscanf(attributes, "%o %d:%d", &h.Mode, &h.Uid, &h.Gid))
		}
		check(w.WriteHeader(&h))
		must(io.WriteString(w, content))
	}
	check(w.Close())
	return buf.Bytes()
}

// Shell returns a layer that has this machine's /bin/sh, with its libraries.
func Shell() []byte {
	libraries := regexp.MustCompile(`/\S+`).FindAllString(string(must(exec.Command("ldd", "/bin/sh").Output())), -1)
	return must(exec.Command("tar", append([]string{"--create", "--dereference", "/bin/sh"}, libraries...)...).Output())
}

// Image builds an image for this machine, whose environment is A=b.
func Image(layers ...[]byte) v1.Image { return ImageFor(runtime.GOARCH, layers...) }

// ImageFor is Image for any architecture.
func ImageFor(arch string, layers ...[]byte) v1.Image {
	img := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: arch, Config: v1.Config{Env: []string{"A=b"}}, RootFS: v1.RootFS{Type: "layers"},
	}))
	for _, data := range layers {
		layer := must(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }))
		img = must(mutate.AppendLayers(img, layer))
	}
	return img
}

// Save returns the images, by tag, as docker save writes them.
func Save(images map[string]v1.Image) []byte {
	tagged := map[name.Tag]v1.Image{}
	for tag, img := range images {
		tagged[must(name.NewTag(tag))] = img
	}
	var buf bytes.Buffer
	check(tarball.MultiWrite(tagged, &buf))
	return buf.Bytes()
}

// Registry is a real registry on loopback, with two doors.
type Registry struct {
	// Host is where to pull from.
	Host     string
	pushHost string
}

// NewRegistry starts a registry, and hides the user's Docker credentials from
// the test. Each request to Host goes through front, if that is not nil.
func NewRegistry(t *testing.T, front func(w http.ResponseWriter, r *http.Request, registry http.Handler)) Registry {
	for _, variable := range []string{"HOME", "DOCKER_CONFIG", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "REGISTRY_AUTH_FILE"} {
		t.Setenv(variable, filepath.Join(t.TempDir(), "none"))
	}
	serve := func(h http.Handler) string {
		server := httptest.NewServer(h)
		t.Cleanup(server.Close)
		return server.Listener.Addr().String()
	}
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	r := Registry{pushHost: serve(handler)}
	r.Host = r.pushHost
	if front != nil {
		r.Host = serve(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { front(w, req, handler) }))
	}
	return r
}

// Push stores an image or an index under tag, and returns the reference to pull.
func (r Registry) Push(tag string, img remote.Taggable) string {
	check(remote.Push(must(name.ParseReference(r.pushHost+"/"+tag)), img))
	return r.Host + "/" + tag
}

// Files lists the files and symbolic links beneath root in the notation of Tar,
// but for the empty files in /etc that every root has.
func Files(root string) []string {
	var list []string
	check(filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		rel := strings.TrimPrefix(path, root+"/")
		switch {
		case err != nil || d.IsDir():
		case d.Type() == fs.ModeSymlink:
			list = append(list, rel+" -> "+must(os.Readlink(path)))
		case must(d.Info()).Size() > 0:
			list = append(list, rel+"="+string(must(os.ReadFile(path))))
		case filepath.Dir(rel) != "etc":
			list = append(list, rel)
		}
		return err
	}))
	return list
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
