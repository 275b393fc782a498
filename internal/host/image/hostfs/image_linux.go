package hostfs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/base/version"
	"github.com/sable/sable/internal/protocol"
)

// cacheFolder changes with the rule, and with what is kept in it or how. It has the copies of /etc, each named
// for its content. Beside each is a file that its users lock, and an index says which copy is the current one.
const (
	cacheFolder = "etc-1"
	heldPrefix  = "held-"
)

// Cache is where the copy of /etc is kept between runs.
type Cache struct {
	Dir string
	// InPlace is for a sandbox that reads the host's own files. It has every one of them checked, and fills Image.Exact.
	InPlace bool

	root string // of the machine; "" but in tests
}

// Image is the host image. Its /etc has the files of protocol.EtcFiles, and lasts until Release.
type Image struct {
	Etc string // the copy
	// Exact are the files of the host's /etc that are as harmless as their copies.
	Exact []string

	cache   Cache
	secrets []string
	held    *os.File
}

// index describes the current copy.
type index struct {
	Maker, Copy    string
	Watched        stamps
	Exact, Secrets []string
}

// Open makes a new copy only if packages or /etc have changed.
func (c Cache) Open(ctx context.Context) (*Image, error) {
	if image := c.current(ctx); image != nil {
		return image, nil
	}
	image, err := c.renew(ctx)
	if ctx.Err() == nil && err != nil {
		err = statedir.Explain(errdefs.Unavailablef("cannot keep the host image's /etc in %s: %w; make that folder writable, or free some room there", c.Dir, err))
	}
	return image, err
}

// Entries lists all of the image.
func (i *Image) Entries() []Entry {
	entries := System()
	for n := range entries {
		if entries[n].Path == "/usr" {
			entries[n].Hidden = i.secrets
		}
	}
	return append(entries, Entry{Path: "/etc", Source: i.Etc}, Entry{Path: "/var/run", Link: protocol.Run}, Entry{Path: "/var/lock", Link: protocol.Run + "/lock"})
}

// Outdated reports whether Open would now give other files.
func (i *Image) Outdated(ctx context.Context) bool {
	now, err := i.cache.Open(ctx)
	if err != nil {
		return true
	}
	defer now.Release()
	return now.Etc != i.Etc || !slices.Equal(now.secrets, i.secrets) || !slices.Equal(now.Exact, i.Exact)
}

// Release lets the copy be removed once there is a newer one.
func (i *Image) Release() { i.held.Close() }

func (c Cache) path(name string) string { return c.Dir + "/" + cacheFolder + "/" + name }

func (c Cache) indexPath() string {
	if c.InPlace {
		return c.path("in-place.json")
	}
	return c.path("index.json")
}

// maker tells whose index can be trusted. Nothing is synced to disk, so the copy is checked again after each boot.
func maker() string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // a sandbox needs /proc anyway
	return fmt.Sprint(version.Stamp, string(boot), protocol.EtcFiles(protocol.UID, protocol.UID))
}

// current returns nil unless the index still holds.
func (c Cache) current(ctx context.Context) *Image {
	var x index
	text, err := os.ReadFile(c.indexPath())
	if err != nil || json.Unmarshal(text, &x) != nil || x.Maker != maker() {
		return nil
	}
	image, err := c.hold(ctx, &x)
	if err == nil && !x.Watched.hold() {
		image.Release()
		return nil
	}
	return image
}

func (c Cache) hold(ctx context.Context, x *index) (*Image, error) {
	held, err := lockfile.Share(ctx, c.path(heldPrefix+x.Copy))
	if err != nil {
		return nil, err
	}
	return &Image{Etc: c.path(x.Copy), Exact: x.Exact, cache: c, secrets: x.Secrets, held: held}, nil
}

func (c Cache) renew(ctx context.Context) (*Image, error) {
	lock, err := lockfile.Lock(ctx, c.path("lock"))
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if image := c.current(ctx); image != nil {
		return image, nil
	}
	x := &index{Maker: maker(), Watched: stamps{}}
	shipped, unread := readShipped(ctx, c.root, x.Watched)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	found := scanEtc(c.root, shipped)
	for name, content := range protocol.EtcFiles(protocol.UID, protocol.UID) {
		found.items["/etc/"+name] = item{content: []byte(content), mode: 0o644}
	}
	if x.Copy, err = c.store(found.items); err != nil {
		return nil, err
	}
	maps.Copy(x.Watched, found.watched)
	x.Watched[c.path(x.Copy)], x.Secrets = stampNow(c.path(x.Copy)), found.secrets
	if c.InPlace {
		maps.Copy(x.Watched, found.ofShipped)
		x.Exact = slices.DeleteFunc(slices.Sorted(maps.Keys(found.items)), func(name string) bool { return !found.items[name].exact })
	}
	// A database that is closed to this user stays so. After any other failure, the next sandbox tries again.
	if unread == nil || errors.Is(unread, os.ErrPermission) {
		text, _ := json.Marshal(x) // its types cannot fail
		if os.WriteFile(c.path("index.part"), text, 0o600) == nil {
			_ = os.Rename(c.path("index.part"), c.indexPath()) // at worst the next sandbox scans again
		}
	}
	image, err := c.hold(ctx, x)
	for name, unused := range lockfile.Abandoned(c.path(""), heldPrefix) {
		if os.RemoveAll(c.path(name)) == nil {
			_ = lockfile.Remove(unused) // the next renewal tries again
		}
	}
	return image, err
}

// store returns the name of a copy that holds the items. It leaves one that is whole as it is, since sandboxes and VMs' disks depend on it.
func (c Cache) store(items map[string]item) (string, error) {
	names, digest := slices.Sorted(maps.Keys(items)), sha256.New()
	for _, name := range names {
		it := items[name]
		fmt.Fprintf(digest, "%q %q %o %d\n", name, it.link, it.mode, len(it.content))
		digest.Write(it.content)
	}
	id := fmt.Sprintf("%.12x", digest.Sum(nil))
	if err := os.WriteFile(c.path(heldPrefix+id), nil, 0o600); err != nil {
		return "", err
	}
	at := func(name string) string { return c.path(id) + strings.TrimPrefix(name, "/etc") }
	if !slices.ContainsFunc(names, func(name string) bool { return !items[name].isAt(at(name)) }) {
		return id, nil
	}
	if err := os.RemoveAll(c.path(id)); err != nil {
		return "", err
	}
	made := map[string]bool{"/": true}
	var makeFolder func(dir string) error
	makeFolder = func(dir string) error {
		if made[dir] {
			return nil
		}
		made[dir] = true
		return errors.Join(makeFolder(path.Dir(dir)), os.Mkdir(at(dir), 0o755), os.Chmod(at(dir), 0o755))
	}
	for _, name := range names {
		if err := errors.Join(makeFolder(path.Dir(name)), items[name].write(at(name))); err != nil {
			return "", errors.Join(err, os.RemoveAll(c.path(id)))
		}
	}
	return id, nil
}

func (it item) write(name string) error {
	if it.link != "" {
		return os.Symlink(it.link, name)
	}
	return errors.Join(os.WriteFile(name, it.content, it.mode), os.Chmod(name, it.mode))
}

func (it item) isAt(name string) bool {
	if it.link != "" {
		target, _ := os.Readlink(name) // an error gives another target
		return target == it.link
	}
	info, err := os.Lstat(name)
	if err != nil || info.Mode() != it.mode {
		return false
	}
	content, err := os.ReadFile(name)
	return err == nil && bytes.Equal(content, it.content)
}
