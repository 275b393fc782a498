// Package owner tells whose a stored image is, by its name.
//
// A tenant's images have names that start with sable.invalid/ID/, which no registry can have. All others are the
// operator's, who is the tenant "" or "local". A tenant can use the operator's images and its own, and can name only its own.
package owner

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/workspace/journal"
)

const (
	registry = "sable.invalid/"
	// Operator is the operator's ID.
	Operator = "local"
	cached   = "/cached:"
)

// ErrNotFound marks a name that the store lacks, or that is another tenant's. It is an errdefs.ErrInvalid too.
var ErrNotFound = errors.New("no such image")

// ID stands for a tenant in names.
func ID(tenant string) string {
	if journal.IsLocal(tenant) {
		return Operator
	}
	sum := sha256.Sum256([]byte(tenant))
	return hex.EncodeToString(sum[:16])
}

// Image returns the whole name of the image that a tenant calls NAME[:TAG].
func Image(tenant, name string) string {
	if ID(tenant) == Operator {
		return name
	}
	return registry + ID(tenant) + "/" + name
}

// Cached returns the name of an image that is built for a sandbox as it starts, and stays only as long as the tenant's cache has it.
func Cached(tenant, key string) string { return registry + ID(tenant) + cached + key }

// Template returns the name of the image that a server keeps for a build, of the owner with that ID.
func Template(id, build string) string { return registry + id + "/template:" + build }

// IsCached reports whether name is one of Cached's.
func IsCached(name string) bool { return strings.HasPrefix(name, registry+Of(name)+cached) }

// IsBuilt reports whether name can only be that of an image that was built here.
func IsBuilt(name string) bool { return strings.HasPrefix(strings.ToLower(name), registry) }

// Of returns the ID of an image's owner.
func Of(name string) string {
	if !IsBuilt(name) {
		return Operator
	}
	id, _, _ := strings.Cut(name[len(registry):], "/")
	return id
}

// Missing is the error for a name for which IsBuilt holds.
func Missing(name string) error {
	return errdefs.Invalidf("%w: %.200q; build it again", ErrNotFound, name)
}

// CheckUse answers for another tenant's image as for one that does not exist. The operator can use any.
func CheckUse(tenant, name string) error {
	if id, of := ID(tenant), Of(name); id != Operator && of != Operator && of != id {
		return Missing(name)
	}
	return nil
}

// CheckName refuses a name that a tenant may not give to an image.
func CheckName(tenant, name string) error {
	if id := ID(tenant); id != Operator && Of(name) != id {
		return errdefs.Invalidf("a tenant cannot name an image %.200q; give a name that starts with %s", name, Image(tenant, ""))
	}
	return nil
}
