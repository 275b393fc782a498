// Package cleanup records what a sandbox leaves behind, so that it can be removed
// even after its owner was killed: cgroups and folders in a Record, and containers
// and pods in Claims. Both are files that their owner keeps locked; see package lockfile.
package cleanup

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/base/statedir"
)

// Claims records what sandboxes leave at an engine or a cluster. A claim is an
// empty file, named for a container or a pod, that its owner keeps locked.
type Claims struct {
	Folder string // in SABLE_HOME
	Scope  string // identifies the engine or the namespace; a sweep sees no other's claims
}

func (c Claims) prefix() string {
	return fmt.Sprintf("v1-%.8x-", sha256.Sum256([]byte(c.Scope)))
}

// Add claims a name, before anything of that name is made. End the claim with
// lockfile.Remove once all of that name is gone, or close it to leave that to a sweep.
func (c Claims) Add(name string) (*os.File, error) {
	dir, err := statedir.Dir(c.Folder)
	if err != nil {
		return nil, err
	}
	claim, err := lockfile.Own(filepath.Join(dir, c.prefix()+name))
	if err != nil {
		return nil, errdefs.Unavailablef("cannot record the sandbox: %v; set SABLE_HOME to a folder that you can write", err)
	}
	return claim, nil
}

// Sweep calls remove with each name whose owner is gone. If it fails, the claim stays for the next sweep.
func (c Claims) Sweep(remove func(name string) error) {
	home, err := statedir.Home()
	if err != nil {
		return
	}
	for name, claim := range lockfile.Abandoned(filepath.Join(home, c.Folder), c.prefix()) {
		if remove(name) == nil {
			_ = lockfile.Remove(claim)
		}
	}
}
