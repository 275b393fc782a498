// Package image keeps OCI images as plain folders, for back ends that have no
// daemon to do it. A store is laid out like this:
//
//	version           the latest format that it has held
//	lock              shared by writers and exports, exclusive to the collector
//	names/HASH        one image's record
//	configs/HASH      an image's configuration
//	layers/2-DIFFID/  a layer: its index, its regular files by number, and its frame
//	roots/HASH/fs/    a root as the code sees it, whose files are hard links into layers; a built image's is made on first use
//	roots/HASH/lock   shared by every ref to that root
//	roots/HASH/layers the layers that stay for as long as that root does
//	roots/HASH/scratch what the image has in the folders that scratch space covers, if anything
//	roots/HASH/...    what others make of that root, such as a VM's disk
//	lowers/HASH/fs/   a layer beneath a writable root, as the kernel's overlay takes it, with true owners
//	lowers/HASH/...   its lock, its stack of layers, the folders beneath it, and its set-id files as an archive
//	steps/HASH        the layers of a build's cached step, of a cache mount or of a cached image, and whose they are
//	builds/ID         the layers that a running build needs, locked by that build
//	tmp/              work in progress, and what a killed writer left
//
// Everything is made in tmp and renamed into place, layers before their root
// and the root before its name, so whatever has a name is whole.
//
// An image of format 1 has no configuration, its layers (layers/DIFFID) have no
// attributes or frame, and all of its root can be read. It is used as it is, and
// shares nothing with an image of format 2.
//
// A download that is cut, or stands still for 30 seconds, goes on from where it stopped, and is checked against its
// digest as a whole. A 408, 429 or 5xx is retried, and so is an answer that has not begun in two minutes, until eight
// tries in a row or three minutes bring no new byte. A push is retried likewise, a layer at a time, and moves the tag
// last.
package image

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/image/owner"
)

const format = 2

// ErrNotFound marks a name that the store lacks. It is an errdefs.ErrInvalid too.
var ErrNotFound = owner.ErrNotFound

// Image describes a stored image. Env is as the image's author wrote it.
type Image struct {
	// Name is the reference in its short form, such as python:3.12-slim.
	Name string `json:"name"`
	// Digest is that of the manifest or index for a pull or an OCI layout, of the
	// configuration for a docker save archive, and of the uncompressed bytes for a root tarball.
	Digest   string   `json:"digest"`
	Platform string   `json:"platform"`
	Env      []string `json:"env"`
	// Size is the bytes of the files in all layers, shared ones included.
	Size  int64     `json:"size"`
	Added time.Time `json:"added"`
	// Format is that of the store when the image was added.
	Format int `json:"format"`
	// Note, if not empty, is a line on the image's owners and modes for the person who added it.
	Note string `json:"note,omitempty"`
}

// record is what a file in names holds.
type record struct {
	Image
	Layers []string `json:"layers"`
	// ConfigID names the configuration's file.
	ConfigID string `json:"config"`
	// User is the uid whose files count as the code's.
	User int `json:"user"`
}

func (r record) layerFolders() []string {
	if r.Format == 1 {
		return r.Layers
	}
	folders := make([]string, len(r.Layers))
	for i, id := range r.Layers {
		folders[i] = layerFolder(id)
	}
	return folders
}

func (r record) rootID() string {
	id := strings.Join(r.layerFolders(), " ")
	if r.Format != 1 {
		id += " for " + strconv.Itoa(r.User)
	}
	return hashOf(id)
}

// draft is an image whose layers are stored, and that has no name yet.
type draft struct {
	record
	config        []byte
	isRootTarball bool
	isBuilt       bool // its root waits for Ref.EnsureRoot
}

// Store is safe for concurrent use, by any number of processes.
type Store struct {
	dir    string
	limits limits
	// flush makes all that was written beneath a folder survive a power cut.
	flush func(dir string) error
}

// New returns the store at dir, which the first pull or import creates. It does no I/O.
func New(dir string) *Store {
	if abs, err := filepath.Abs(dir); err == nil {
		dir = abs
	}
	return &Store{dir: dir, limits: defaultLimits, flush: flushFileSystem}
}

// Default returns the store in SABLE_HOME.
func Default() (*Store, error) {
	home, err := statedir.Home()
	if err != nil {
		return nil, err
	}
	return New(filepath.Join(home, "images")), nil
}

// List returns the stored images in order of name.
func (s *Store) List() ([]Image, error) {
	records, err := s.records()
	if err != nil {
		return nil, err
	}
	images := make([]Image, len(records))
	for i, rec := range records {
		images[i] = rec.Image
	}
	slices.SortFunc(images, func(a, b Image) int { return strings.Compare(a.Name, b.Name) })
	return images, nil
}

// Remove forgets a name and frees what no other image needs. It fails
// if that would include a root that has a ref.
func (s *Store) Remove(ctx context.Context, ref string) error {
	parsed, err := ParseName(ref)
	if err != nil {
		return err
	}
	name := parsed.Short
	rec, err := s.lookUp(name)
	if err != nil {
		return err
	}
	return s.withoutCollector(ctx, func() error {
		records, err := s.records()
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(records, func(r record) bool { return r.Name != name && r.rootID() == rec.rootID() }) {
			if lock, err := lockfile.TryLock(s.rootLock(rec.rootID())); errors.Is(err, lockfile.ErrLocked) {
				return errdefs.Invalidf("image %s is in use by a sandbox; end the sandbox first", name)
			} else if err == nil {
				defer lock.Close()
			}
		}
		if err := os.Remove(s.path("names", hashOf(name))); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if owner.IsCached(name) {
			return s.forgetStepsOf(rec, records)
		}
		return nil
	})
}

func (s *Store) lookUp(name string) (record, error) {
	if err := s.checkVersion(); err != nil {
		return record{}, err
	}
	rec, err := s.readRecord(hashOf(name))
	if errors.Is(err, fs.ErrNotExist) && owner.IsBuilt(name) {
		err = owner.Missing(name)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = errdefs.Invalidf("%w: %s; get it with `sable image pull` or `sable image import`", ErrNotFound, name)
	}
	return rec, err
}

func (s *Store) records() ([]record, error) {
	if err := s.checkVersion(); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(s.path("names"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, errdefs.Unavailablef("cannot read the image store: %w", err)
	}
	var records []record
	for _, file := range files {
		if rec, err := s.readRecord(file.Name()); err == nil {
			records = append(records, rec)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return records, nil
}

func (s *Store) readRecord(file string) (rec record, err error) {
	path := s.path("names", file)
	data, err := os.ReadFile(path)
	if err != nil {
		return rec, errdefs.Unavailablef("cannot read the image store: %w", err)
	}
	rec.Format = 1 // whose records do not say
	if json.Unmarshal(data, &rec) != nil || hashOf(rec.Name) != file {
		return rec, errdefs.Unavailablef("the image record %s is damaged; delete it, then pull or import the image again", path)
	}
	return rec, nil
}

// checkVersion accepts a store that does not exist yet.
func (s *Store) checkVersion() error {
	data, err := os.ReadFile(s.path("version"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return errdefs.Unavailablef("cannot read the image store: %w", err)
	}
	if version := strings.TrimSpace(string(data)); version != "1" && version != strconv.Itoa(format) {
		return errdefs.Unavailablef("the image store %s has format %q and this Sable reads up to %d; upgrade Sable, or use another SABLE_HOME",
			s.dir, termsafe.Line(version, 20), format)
	}
	return nil
}

func (s *Store) path(elem ...string) string { return filepath.Join(s.dir, filepath.Join(elem...)) }

func (s *Store) rootLock(id string) string { return s.path("roots", id, "lock") }

func hashOf(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}
