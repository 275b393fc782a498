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
	"slices"
	"strings"
	"sync"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"github.com/sable/sable/internal/backend/guestbin"
	"github.com/sable/sable/internal/protocol"
)

const (
	// guestDir is where a container has the guest volume.
	guestDir = "/.sable"
	// guestLink leads to the volume's files. It is made last, so they are whole once it exists.
	guestLink    = "/v1"
	guestProgram = "/sable-guest"
)

// guestVolume holds what Sable adds to an image: the guest and the files of /etc. It is named for its
// content, and is shared by all the sandboxes that need the same.
type guestVolume struct {
	guest  []byte
	etc    map[string]string
	volume string
	path   string // of its files, on the daemon's machine
}

// findGuestVolume returns the guest volume for a user. It exists, but may be empty.
func (d *daemon) findGuestVolume(ctx context.Context, as user) (v *guestVolume, err error) {
	v = &guestVolume{etc: protocol.EtcFiles(as.uid, as.gid)}
	var sum [sha256.Size]byte
	if v.guest, sum, err = guestFor(d.arch); err != nil {
		return nil, err
	}
	v.volume = volumeName("guest", sum, v.etc)
	v.path, err = d.ensureVolume(ctx, v.volume, map[string]string{labelCache: "guest"})
	v.path += guestLink
	return v, err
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
func (d *daemon) isInstalled(v *guestVolume) bool {
	if !d.sharesFiles() {
		return false
	}
	_, err := os.Stat(v.path + guestProgram)
	return err == nil
}

// volumeName names a shared volume for all that decides its content.
func volumeName(kind string, content ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", content))
	return "sable-" + kind + "-" + hex.EncodeToString(sum[:16])
}

// installing keeps the sandboxes of one process from each uploading the guest.
var installing sync.Mutex

// install fills the guest volume, unless that is done.
func (d *daemon) install(ctx context.Context, v *guestVolume, name string, image *imageInfo) (err error) {
	installing.Lock()
	defer installing.Unlock()
	defer func() { err = errors.Join(d.failure("store the guest", err), d.remove(name)) }()
	if err := d.createHelper(ctx, name, image, map[string]string{labelSandbox: ""}, v.mount(false)); err != nil {
		return err
	}
	_, err = d.api.ContainerStatPath(ctx, name, client.ContainerStatPathOptions{Path: guestDir + guestLink + guestProgram})
	if !cerrdefs.IsNotFound(err) {
		return err
	}
	return d.extract(ctx, name, guestDir, v.entries())
}

func (v *guestVolume) mount(readOnly bool) mount.Mount {
	return mount.Mount{
		Type: mount.TypeVolume, Source: v.volume, Target: guestDir, ReadOnly: readOnly,
		VolumeOptions: &mount.VolumeOptions{NoCopy: true, Labels: map[string]string{labelCache: "guest"}},
	}
}

// entries puts the files in a folder of their own, so that two processes that
// install at once never write to a guest that the other has started.
func (v *guestVolume) entries() []tarEntry {
	dir := strings.ToLower(rand.Text())
	entries := []tarEntry{
		{Header: tar.Header{Typeflag: tar.TypeDir, Name: dir + "/", Mode: 0o755}},
		{tar.Header{Name: dir + guestProgram, Mode: 0o555}, v.guest},
	}
	for _, name := range slices.Sorted(maps.Keys(v.etc)) {
		entries = append(entries, tarEntry{tar.Header{Name: dir + "/" + name, Mode: 0o444}, []byte(v.etc[name])})
	}
	return append(entries, tarEntry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: guestLink[1:], Linkname: dir, Mode: 0o777}})
}
