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
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/base/version"
	"github.com/sable/sable/internal/protocol"
)

// cacheFolder changes with the rule, and with what is kept in it or how. It has the copies of /etc, each named
// for its content. Beside each is a file that its users lock, and an index says which copy is the current one.
const (
	cacheFolder = "etc-2"
	heldPrefix  = "held-"
)

// Cache is where the copy of /etc is kept between runs.
type Cache struct {
	Dir string
	// InPlace is for a sandbox that reads the host's own files. It has every one of them checked each time, and fills Image.Exact.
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
	watched []stamps // while they hold, it is not outdated
}

// index describes the current copy. Its file has a second line for the part that is long.
type index struct {
	Maker, Copy string
	Watched     stamps
	Secrets     []string

	long struct {
		Shipped stamps
		Exact   []string
	}
}

// recheckAfter is how long one look at the shipped files of the copy lasts. That takes a millisecond or more, which a run of many sandboxes is spared.
const recheckAfter = time.Second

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

// Outdated reports whether Open would now give other files. A pool asks for each sandbox that it hands
// out, so a change to a shipped file of the copy counts only once some Open has seen it.
func (i *Image) Outdated(ctx context.Context) bool {
	if !slices.ContainsFunc(i.watched, func(s stamps) bool { return !s.hold() }) {
		return false
	}
	now, err := i.cache.Open(ctx)
	if err != nil {
		return true
	}
	defer now.Release()
	return now.Etc != i.Etc || !slices.Equal(now.secrets, i.secrets) || i.cache.InPlace && !slices.Equal(now.Exact, i.Exact)
}

// Release lets the copy be removed once there is a newer one.
func (i *Image) Release() { i.held.Close() }

func (c Cache) path(name string) string { return c.Dir + "/" + cacheFolder + "/" + name }

func (c Cache) indexPath() string { return c.path("index.json") }

// maker tells whose index can be trusted. Nothing is synced to disk, so the copy is checked again after each boot.
func maker() string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // a sandbox needs /proc anyway
	return fmt.Sprint(version.Stamp, string(boot), withheld, protocol.EtcFiles(protocol.UID, protocol.UID))
}

// current returns nil unless the index still holds.
func (c Cache) current(ctx context.Context) *Image {
	var x index
	read := stampNow(c.indexPath())
	text, err := os.ReadFile(c.indexPath())
	short, long, _ := bytes.Cut(text, []byte("\n"))
	if err != nil || json.Unmarshal(short, &x) != nil || x.Maker != maker() {
		return nil
	}
	if last, err := os.Stat(c.path("checked")); c.InPlace || err != nil || time.Since(last.ModTime()).Abs() > recheckAfter {
		if json.Unmarshal(long, &x.long) != nil || !x.long.Shipped.hold() {
			return nil
		}
		_ = os.WriteFile(c.path("checked"), nil, 0o600) // at worst the next sandbox looks again
	}
	image, err := c.hold(ctx, &x, read)
	if err == nil && !x.Watched.hold() {
		image.Release()
		return nil
	}
	return image
}

// hold takes the stamp that the index had when it was x.
func (c Cache) hold(ctx context.Context, x *index, ofIndex stamp) (*Image, error) {
	held, err := lockfile.Share(ctx, c.path(heldPrefix+x.Copy))
	if err != nil {
		return nil, err
	}
	watched := []stamps{{c.indexPath(): ofIndex}, x.Watched}
	if c.InPlace {
		watched = append(watched, x.long.Shipped)
	}
	return &Image{Etc: c.path(x.Copy), Exact: x.long.Exact, cache: c, secrets: x.Secrets, held: held, watched: watched}, nil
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
	x.Watched[c.path(x.Copy)], x.long.Shipped, x.Secrets = stampNow(c.path(x.Copy)), found.ofShipped, found.secrets
	x.long.Exact = slices.DeleteFunc(slices.Sorted(maps.Keys(found.items)), func(name string) bool { return !found.items[name].exact })
	// A database that is closed to this user stays so. After any other failure, the next sandbox tries again.
	if unread == nil || errors.Is(unread, os.ErrPermission) {
		short, _ := json.Marshal(x) // its types cannot fail
		long, _ := json.Marshal(x.long)
		if os.WriteFile(c.path("index.part"), slices.Concat(short, []byte("\n"), long), 0o600) == nil {
			_ = os.Rename(c.path("index.part"), c.indexPath()) // at worst the next sandbox scans again
		}
	}
	image, err := c.hold(ctx, x, stampNow(c.indexPath()))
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
