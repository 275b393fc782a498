package auditlog

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
)

const (
	privatePrefix = "sable-audit-private-key-1:"
	publicPrefix  = "ed25519:"

	hasModes = runtime.GOOS != "windows"
)

// PublicKey checks a log's signatures.
type PublicKey [ed25519.PublicKeySize]byte

func (k PublicKey) String() string { return publicPrefix + hex.EncodeToString(k[:]) }

// ParsePublicKey reads what String wrote.
func ParsePublicKey(s string) (PublicKey, error) {
	raw, ok := cutHex(s, publicPrefix, ed25519.PublicKeySize)
	if !ok {
		return PublicKey{}, errdefs.Invalidf("not a public key: want %s and 64 hex digits, as `sable audit key` prints", publicPrefix)
	}
	return PublicKey(raw), nil
}

func (k PublicKey) signed(digest Hash, sig []byte) bool { return ed25519.Verify(k[:], digest[:], sig) }

// Check returns a *Broken unless r is exactly as the holder of k wrote it.
func (k PublicKey) Check(r *Record) error {
	if !k.signed(r.digest(r.sums()), r.Sig) {
		return &Broken{r.Seq, reasonEdited}
	}
	return nil
}

type privateKey ed25519.PrivateKey

func (k privateKey) sign(digest Hash) []byte { return ed25519.Sign(ed25519.PrivateKey(k), digest[:]) }
func (k privateKey) public() PublicKey       { return PublicKey(k[ed25519.SeedSize:]) }

func cutHex(s, prefix string, size int) ([]byte, bool) {
	digits, ok := strings.CutPrefix(strings.TrimSpace(s), prefix)
	raw, err := hex.DecodeString(digits)
	return raw, ok && err == nil && len(raw) == size
}

// HostKey returns the public half of the key in dir.
func HostKey(dir string) (PublicKey, error) {
	key, err := loadKey(dir)
	if err != nil {
		return PublicKey{}, err
	}
	return key.public(), nil
}

func loadKey(dir string) (privateKey, error) {
	path := filepath.Join(dir, keyFile)
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errdefs.Unavailablef("the audit key is missing (%w); restore it, or move %s aside to start a new log", err, dir)
	} else if err != nil {
		return nil, err
	}
	if hasModes && info.Mode().Perm()&0o077 != 0 {
		return nil, errdefs.Unavailablef("the audit key %s is open to other users; run chmod 600 on it", path)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	seed, ok := cutHex(string(text), privatePrefix, ed25519.SeedSize)
	if !ok {
		return nil, errdefs.Unavailablef("the audit key %s is damaged; restore it, or move %s aside to start a new log", path, dir)
	}
	return privateKey(ed25519.NewKeyFromSeed(seed)), nil
}

// ensureKey loads the key or makes one. The caller holds the write lock, and
// the key is on the disk before anything that it signs.
func ensureKey(dir string) (privateKey, error) {
	if key, err := loadKey(dir); !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	seed := make([]byte, ed25519.SeedSize)
	rand.Read(seed)
	path := filepath.Join(dir, keyFile)
	if err := lockfile.Replace(path, path+".new", fmt.Appendf(nil, "%s%x\n", privatePrefix, seed)); err != nil {
		return nil, err
	}
	if folder, err := os.Open(dir); err == nil {
		_ = folder.Sync() // not every system can sync a folder
		folder.Close()
	}
	return loadKey(dir)
}
