package docker

import (
	"archive/tar"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"github.com/sable/sable/internal/backend/guestbin"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/limitview"
)

const (
	// guestDir is where a container has the guest volume.
	guestDir = "/.sable"
	// guestLink leads to the volume's files. It is made last, so they are whole once it exists.
	guestLink    = "/v1"
	guestProgram = "/sable-guest"
)

// sharedVolume holds files that Sable adds to an image. It is named for its content, and is shared by all the sandboxes that need the same.
type sharedVolume struct {
	kind   string
	guest  []byte            // or nil
	files  map[string]string // by where a container has them
	volume string
	path   string // of its files, on the daemon's machine
}

// findGuestVolume returns the volume with the guest and a user's files of /etc. It exists, but may be empty.
func (d *daemon) findGuestVolume(ctx context.Context, as user) (v *sharedVolume, err error) {
	v = &sharedVolume{kind: "guest", files: map[string]string{}}
	for name, content := range protocol.EtcFiles(as.uid, as.gid) {
		v.files["/etc/"+name] = content
	}
	var sum [sha256.Size]byte
	if v.guest, sum, err = guestFor(d.arch); err != nil {
		return nil, err
	}
	return v, d.findVolume(ctx, v, sum)
}

// findSizeVolume returns the volume with the files that show a sandbox its limits. No container mounts the whole of it.
func (d *daemon) findSizeVolume(ctx context.Context, size limitview.Size) (*sharedVolume, error) {
	size.Memory = size.Memory >> 20 << 20 // so that there are only so many
	v := &sharedVolume{kind: "size", files: map[string]string{limitview.Meminfo: size.Meminfo(limitview.Use{})}}
	if size.Cores() < d.info.NCPU {
		v.files[limitview.Online] = size.Online()
	}
	return v, d.findVolume(ctx, v, [sha256.Size]byte{})
}

func (d *daemon) findVolume(ctx context.Context, v *sharedVolume, guestSum [sha256.Size]byte) (err error) {
	v.volume = volumeName(v.kind, guestSum, v.files)
	v.path, err = d.ensureVolume(ctx, v.volume, map[string]string{labelCache: v.kind})
	v.path += guestLink
	return err
}

var guestSums sync.Map // of architecture to a function that hashes its guest, once

func guestFor(arch string) (content []byte, sum [sha256.Size]byte, err error) {
	if content, err = guestbin.Content(arch); err != nil {
		return nil, sum, err
	}
	hash, _ := guestSums.LoadOrStore(arch, sync.OnceValue(func() [sha256.Size]byte { return sha256.Sum256(content) }))
	return content, hash.(func() [sha256.Size]byte)(), nil
}

// isInstalled reports whether this process can see for itself that the volume is filled.
func (d *daemon) isInstalled(v *sharedVolume) bool {
	if !d.sharesFiles() {
		return false
	}
	_, err := os.Stat(v.path)
	return err == nil
}

// volumeName names a shared volume for all that decides its content.
func volumeName(kind string, content ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", content))
	return "sable-" + kind + "-" + hex.EncodeToString(sum[:16])
}

// installing keeps the sandboxes of one process from each uploading the guest.
var installing sync.Mutex

// install fills a shared volume, unless that is done.
func (d *daemon) install(ctx context.Context, v *sharedVolume, name string, image *imageInfo) (err error) {
	installing.Lock()
	defer installing.Unlock()
	defer func() { err = errors.Join(d.failure("store the guest", err), d.remove(name)) }()
	if err := d.createHelper(ctx, name, image, map[string]string{labelSandbox: ""}, v.mount(false)); err != nil {
		return err
	}
	_, err = d.api.ContainerStatPath(ctx, name, client.ContainerStatPathOptions{Path: guestDir + guestLink})
	if !cerrdefs.IsNotFound(err) {
		return err
	}
	return d.extract(ctx, name, guestDir, v.entries())
}

func (v *sharedVolume) mount(readOnly bool) mount.Mount {
	return mount.Mount{
		Type: mount.TypeVolume, Source: v.volume, Target: guestDir, ReadOnly: readOnly,
		VolumeOptions: &mount.VolumeOptions{NoCopy: true, Labels: map[string]string{labelCache: v.kind}},
	}
}

// entries puts the files in a folder of their own, so that two processes that
// install at once never write to a guest that the other has started.
func (v *sharedVolume) entries() []tarEntry {
	dir := strings.ToLower(rand.Text())
	entries := []tarEntry{{Header: tar.Header{Typeflag: tar.TypeDir, Name: dir + "/", Mode: 0o755}}}
	if v.guest != nil {
		entries = append(entries, tarEntry{tar.Header{Name: dir + guestProgram, Mode: 0o555}, v.guest})
	}
	for _, at := range slices.Sorted(maps.Keys(v.files)) {
		entries = append(entries, tarEntry{tar.Header{Name: dir + "/" + path.Base(at), Mode: 0o444}, []byte(v.files[at])})
	}
	return append(entries, tarEntry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: guestLink[1:], Linkname: dir, Mode: 0o777}})
}
