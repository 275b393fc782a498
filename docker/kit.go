package docker

import (
	"archive/tar"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/sable/sable/internal/engine"
	"github.com/sable/sable/internal/wall"
)

const (
	// kitDir is where a container has the kit's volume.
	kitDir = "/.sable"
	// kitLink leads to the kit's files. It is made last, so they are whole once it exists.
	kitLink  = "/v1"
	kitGuest = "/sable-guest"
)

// kit is what Sable adds to an image: the guest, the files of /etc, and an
// empty file and folder to hide things with. Its volume is named for its
// content, and is shared by all the sandboxes that need the same.
type kit struct {
	guest  *program
	etc    map[string]string
	volume string
	path   string // of its files, on the daemon's machine
}

// findKit returns the kit for a user. Its volume exists, but may be empty.
func (d *daemon) findKit(ctx context.Context, as user) (k *kit, err error) {
	k = &kit{etc: wall.EtcFiles(as.uid, as.gid)}
	if k.guest, err = guestFor(d.arch); err != nil {
		return nil, err
	}
	k.volume = volumeName("guest", k.guest.sum, k.etc)
	k.path, err = d.Volume(ctx, k.volume, map[string]string{labelCache: "guest"})
	k.path += kitLink
	return k, d.failure("make a volume", err)
}

// showsWhole reports whether this process can see for itself that the kit is installed.
func (d *daemon) showsWhole(k *kit) bool {
	if !d.sharesFiles() {
		return false
	}
	_, err := os.Stat(k.path + kitGuest)
	return err == nil
}

// volumeName names a shared volume for all that decides its content.
func volumeName(kind string, content ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", content))
	return "sable-" + kind + "-" + hex.EncodeToString(sum[:16])
}

// installing keeps the sandboxes of one process from each uploading the kit.
var installing sync.Mutex

// install fills the kit's volume unless it is whole. The API reaches a volume
// only through a container, so it makes one that never runs.
func (d *daemon) install(ctx context.Context, k *kit, name, image string) (err error) {
	installing.Lock()
	defer installing.Unlock()
	carrier := &engine.Container{Image: image, Entrypoint: []string{kitDir}, Labels: map[string]string{labelSandbox: ""}}
	carrier.HostConfig = engine.HostConfig{NetworkMode: "none", Mounts: []engine.Mount{k.mount(false)}}
	defer func() { err = errors.Join(d.failure("store the guest", err), d.remove(name)) }()
	if err := d.create(ctx, name, carrier); err != nil {
		return err
	}
	if whole, err := d.HasFile(ctx, name, kitDir+kitLink+kitGuest); whole || err != nil {
		return err
	}
	return d.Extract(ctx, name, kitDir, k.archive())
}

func (k *kit) mount(readOnly bool) engine.Mount {
	return engine.Mount{
		Type: "volume", Source: k.volume, Target: kitDir, ReadOnly: readOnly,
		VolumeOptions: &engine.VolumeOptions{NoCopy: true, Labels: map[string]string{labelCache: "guest"}},
	}
}

// archive puts the files in a folder of their own, so that two processes that
// install at once never write to a guest that the other has started.
func (k *kit) archive() io.Reader {
	dir := strings.ToLower(rand.Text())
	entries := []archived{
		{Header: tar.Header{Typeflag: tar.TypeDir, Name: dir + "/", Mode: 0o755}},
		{Header: tar.Header{Typeflag: tar.TypeDir, Name: dir + "/" + emptyDir + "/", Mode: 0o555}},
		{Header: tar.Header{Name: dir + "/" + emptyFile, Mode: 0o444}},
		{tar.Header{Name: dir + kitGuest, Mode: 0o555}, k.guest.content},
	}
	for _, name := range slices.Sorted(maps.Keys(k.etc)) {
		entries = append(entries, archived{tar.Header{Name: dir + "/" + name, Mode: 0o444}, []byte(k.etc[name])})
	}
	return archive(append(entries, archived{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: kitLink[1:], Linkname: dir, Mode: 0o777}}))
}

// The kit's covers for what is hidden.
const emptyFile, emptyDir = "empty", "empty.d"
