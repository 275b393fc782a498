// Package apikeys stores the server's API keys, hashed, one to a file. Every
// request reads its key's file, so a change takes effect at once and no process
// needs a lock.
package apikeys

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/statedir"
)

const (
	version = 1
	// A key is the prefix, its ID and its secret, in lowercase hex. Some of
	// E2B's SDKs refuse to send a key of any other shape.
	prefix    = "e2b_"
	idLen     = 12
	secretLen = 48
	suffix    = ".json"
)

// ErrUnknown is the one answer to a malformed, a wrong and a revoked key.
var ErrUnknown = errors.New("no such key")

// Key is what is known of a key.
type Key struct {
	ID      string    `json:"id"`
	Tenant  string    `json:"tenant"`
	Admin   bool      `json:"admin"`
	Created time.Time `json:"created_at"`
}

// stored is a key's file. The secret is random and long, so a plain hash protects it.
type stored struct {
	Version int `json:"version"`
	Key
	SHA256 string `json:"sha256"`
}

// Store is a folder of keys. It is safe for concurrent use, by many processes.
type Store struct{ dir string }

// Open returns the store in SABLE_HOME.
func Open() (*Store, error) {
	dir, err := statedir.Dir("keys")
	return &Store{dir}, err
}

// Generate returns a new key that no store knows.
func Generate() string {
	random := make([]byte, (idLen+secretLen)/2)
	_, _ = rand.Read(random) // never fails
	return prefix + hex.EncodeToString(random)
}

// IDOf returns the ID in text, if that has the shape of a key.
func IDOf(text string) (id string, ok bool) {
	rest, ok := strings.CutPrefix(text, prefix)
	if !ok || !isHex(rest, idLen+secretLen) {
		return "", false
	}
	return rest[:idLen], true
}

func isHex(text string, length int) bool {
	return len(text) == length && strings.Trim(text, "0123456789abcdef") == ""
}

func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// Create makes a key, and returns the only copy of its text.
func (s *Store) Create(tenant string, admin bool) (string, Key, error) {
	text := Generate()
	id, _ := IDOf(text)
	key := Key{ID: id, Tenant: tenant, Admin: admin, Created: time.Now().UTC()}
	f, err := os.CreateTemp(s.dir, "new-")
	if err == nil {
		defer os.Remove(f.Name())
		err = errors.Join(json.NewEncoder(f).Encode(stored{version, key, hash(text)}), f.Sync(), f.Close())
	}
	if err == nil {
		err = os.Rename(f.Name(), s.path(id))
	}
	if err != nil {
		return "", key, errdefs.Unavailablef("cannot store the key: %w; make %s writable, or free some space", err, s.dir)
	}
	s.sync()
	return text, key, nil
}

func (s *Store) path(id string) string { return filepath.Join(s.dir, id+suffix) }

// sync makes a change outlast a loss of power, where a folder can be synced.
func (s *Store) sync() {
	if dir, err := os.Open(s.dir); err == nil {
		_ = dir.Sync()
		dir.Close()
	}
}

func (s *Store) read(id string) (k stored, err error) {
	data, err := os.ReadFile(s.path(id))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return k, ErrUnknown
	case err != nil:
		return k, errdefs.Unavailablef("cannot read a key: %w; run `sable key` and `sable serve` as the same user", err)
	case json.Unmarshal(data, &k) != nil || k.Version == version && (k.ID != id || k.Tenant == ""):
		return k, errdefs.Unavailablef("%s is damaged; remove it with `sable key revoke %s`", s.path(id), id)
	case k.Version != version:
		return k, errdefs.Unavailablef("%s has version %d, and this sable knows version %d; upgrade sable", s.path(id), k.Version, version)
	}
	return k, nil
}

// Check returns the key that text is, or ErrUnknown.
func (s *Store) Check(text string) (Key, error) {
	id, ok := IDOf(text)
	if !ok {
		return Key{}, ErrUnknown
	}
	k, err := s.read(id)
	if err != nil {
		return Key{}, err
	}
	if subtle.ConstantTimeCompare([]byte(hash(text)), []byte(k.SHA256)) != 1 {
		return Key{}, ErrUnknown
	}
	return k.Key, nil
}

// List returns the keys that it can read, oldest first, and an error for the others.
func (s *Store) List() ([]Key, error) {
	entries, failed := os.ReadDir(s.dir)
	list := []Key{}
	for _, entry := range entries {
		if id, ok := strings.CutSuffix(entry.Name(), suffix); ok && isHex(id, idLen) {
			if k, err := s.read(id); err == nil {
				list = append(list, k.Key)
			} else if !errors.Is(err, ErrUnknown) {
				failed = errors.Join(failed, err)
			}
		}
	}
	slices.SortFunc(list, func(a, b Key) int { return a.Created.Compare(b.Created) })
	return list, failed
}

// Revoke removes a key, given its ID or the key itself.
func (s *Store) Revoke(idOrKey string) error {
	id, ok := IDOf(idOrKey)
	if !ok {
		id = idOrKey
	}
	if !isHex(id, idLen) { // not shown, since it may be most of a key
		return errdefs.Invalidf("that is neither a key nor a key's ID; `sable key ls` lists the IDs")
	}
	if err := os.Remove(s.path(id)); errors.Is(err, fs.ErrNotExist) {
		return errdefs.Invalidf("there is no key %s; `sable key ls` lists them", id)
	} else if err != nil {
		return errdefs.Unavailablef("cannot revoke the key: %w; make %s writable", err, s.dir)
	}
	s.sync()
	return nil
}
