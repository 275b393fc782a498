package docker

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/moby/moby/client"

	"github.com/sable/sable/internal/base/cleanup"
	"github.com/sable/sable/internal/base/lockfile"
)

// When Sable is killed, its guests lose their streams and end, and the daemon
// removes their containers. That leaves containers that had not started yet,
// frozen ones, and volumes with names. So the owner of a sandbox holds a claim,
// a locked empty file in SABLE_HOME, and whoever finds a claim unlocked removes
// what it names.

const (
	labelSandbox = "sable.sandbox" // on all that belongs to one sandbox, with its id
	labelCache   = "sable.cache"   // on volumes that sandboxes share

	// neverStarted is the age at which a container that is not running has no owner, on any machine.
	neverStarted = time.Hour
)

func (d *daemon) claims() cleanup.Claims {
	who := cmp.Or(d.info.ID, d.host)
	if d.podman { // it makes up a new id each time
		who = d.host
	}
	return cleanup.Claims{Folder: "docker", Scope: who}
}

// release removes what a claim names, and then the claim. After a failure the claim stays for a later sweep.
func (d *daemon) release(claim *os.File, name string, extras bool) error {
	defer claim.Close()
	if err := d.removeClaimed(name, extras); err != nil {
		return err
	}
	_ = lockfile.Remove(claim) // or the next sweep does
	return nil
}

// removeClaimed removes the container of that name and, with extras, the helper container and the volumes that go by the name.
func (d *daemon) removeClaimed(name string, extras bool) (err error) {
	if extras { // first, or the container's unnamed volumes would be in use, and stay
		err = d.remove(name + helperSuffix)
	}
	if err == nil {
		err = d.remove(name)
	}
	if err == nil && extras {
		err = d.removeVolumes(name)
	}
	return err
}

// sweep removes what dead owners left. What it fails to remove waits for the next one.
func (d *daemon) sweep(ctx context.Context) {
	d.claims().Sweep(func(name string) error {
		if !strings.HasPrefix(name, namePrefix) {
			return errors.New("not a name that Sable gives")
		}
		return d.removeClaimed(name, true)
	})
	stopped, _ := d.api.ContainerList(ctx, client.ContainerListOptions{
		All: true, Filters: client.Filters{}.Add("label", labelSandbox).Add("status", "created", "exited"),
	})
	for _, container := range stopped.Items { // the newest comes first, so a helper container goes before its sandbox
		if ctx.Err() == nil && d.now().Sub(time.Unix(container.Created, 0)) > neverStarted {
			_ = d.remove(container.ID)
		}
	}
}
