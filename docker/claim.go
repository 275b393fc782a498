package docker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/state"
)

// When Sable is killed, its guests lose their streams and end, and the daemon
// removes their containers. That leaves containers that had not started yet,
// frozen ones, and volumes with names. So the owner of a sandbox holds a claim,
// a locked empty file in SABLE_HOME, and whoever finds a claim unlocked removes
// what it names.

const (
	labelSandbox = "sable.sandbox" // on all that belongs to one sandbox, with its id
	labelCache   = "sable.cache"   // on volumes that sandboxes share

	claimsFolder = "docker"
	// stillborn is the age at which a container that is not running has no owner, on any machine.
	stillborn = time.Hour
)

// claimPrefix starts the names of claims on this daemon: their format, and who it is.
func (d *daemon) claimPrefix() string {
	who := cmp.Or(d.info.ID, d.Host)
	if d.Podman { // it makes up a new id each time
		who = d.Host
	}
	sum := sha256.Sum256([]byte(who))
	return "v1-" + hex.EncodeToString(sum[:8]) + "-"
}

// claim must come before anything of that name is made.
func (d *daemon) claim(name string) (*os.File, error) {
	dir, err := state.Dir(claimsFolder)
	if err != nil {
		return nil, err
	}
	f, err := createHeld(filepath.Join(dir, d.claimPrefix()+name))
	if err != nil {
		return nil, fault.Unavailablef("cannot record the sandbox: %v; set SABLE_HOME to a folder that you can write", err)
	}
	return f, nil
}

// release removes the container and the volume of that name, and then their
// claim. After a failure the claim stays for a later sweep.
func (d *daemon) release(claim *os.File, name string, volume bool) error {
	err := d.remove(name)
	if err == nil && volume {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		err = d.failure("remove the volume "+name, d.RemoveVolume(ctx, name))
	}
	claim.Close()
	if err == nil {
		_ = os.Remove(filepath.Join(filepath.Dir(claim.Name()), d.claimPrefix()+name)) // a sweep may have come between
	}
	return err
}

// sweep removes what dead owners left. What it fails to remove waits for the next one.
func (d *daemon) sweep(ctx context.Context) {
	if home, err := state.Home(); err == nil {
		dir := filepath.Join(home, claimsFolder)
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if name, ok := strings.CutPrefix(entry.Name(), d.claimPrefix()); ok && strings.HasPrefix(name, namePrefix) {
				if claim, err := takeOver(filepath.Join(dir, entry.Name())); err == nil {
					_ = d.release(claim, name, true)
				}
			}
		}
	}
	stopped, _ := d.Stopped(ctx, labelSandbox)
	for _, container := range stopped {
		if d.now().Sub(time.Unix(container.Created, 0)) > stillborn {
			_ = d.Remove(ctx, container.ID)
		}
	}
}
