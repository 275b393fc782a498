package docker

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
)

// helperSuffix follows a sandbox's name in that of its helper container.
const helperSuffix = "-carrier"

// createHelper makes a container that never runs. The API reaches a volume only
// through a container, and a helper is there for that alone.
func (d *daemon) createHelper(ctx context.Context, name string, image *imageInfo, labels map[string]string, mounts ...mount.Mount) error {
	host := &container.HostConfig{NetworkMode: "none", Mounts: mounts, Tmpfs: map[string]string{}}
	for _, dir := range image.volumes {
		if dir != guestDir {
			host.Tmpfs[dir] = "ro" // or the daemon would copy the folder into a new volume
		}
	}
	return d.create(ctx, name, &container.Config{Image: image.id, Entrypoint: []string{guestDir}, Labels: labels, Healthcheck: noHealthcheck}, host)
}

// prepareVolumes makes the volumeEntries, before the container starts.
//
// Since 29.7, Docker skips an archive's entry for the folder that it is unpacked in.
// So a volume gets its owner only from an archive that is unpacked in the folder
// above it. In the sandbox's container that folder is read-only, and in a helper it is not.
func (in *instance) prepareVolumes(ctx context.Context) (err error) {
	var mounts []mount.Mount
	byTarget := map[string][]tarEntry{}
	for dir, entries := range in.volumeEntries {
		i := slices.IndexFunc(in.created.Mounts, func(m container.MountPoint) bool { return m.Destination == dir && m.Name != "" })
		if i < 0 {
			return in.daemon.failure("prepare "+dir, fmt.Errorf("the container %s has no volume there", in.name))
		}
		target := path.Join(guestDir, strconv.Itoa(len(mounts)))
		mounts = append(mounts, mount.Mount{Type: mount.TypeVolume, Source: in.created.Mounts[i].Name, Target: target, VolumeOptions: &mount.VolumeOptions{NoCopy: true}})
		byTarget[target] = entries
	}
	if len(mounts) == 0 {
		return nil
	}
	d := in.daemon
	name, removeHelper := in.claimHelper()
	defer func() { err = errors.Join(d.failure("prepare the volumes", err), removeHelper()) }()
	if err := d.createHelper(ctx, name, &in.image, in.config.Labels, mounts...); err != nil {
		return err
	}
	if d.podman {
		return d.extractForPodman(ctx, name, byTarget)
	}
	var fromAbove []tarEntry
	for target, entries := range byTarget {
		for _, entry := range entries {
			entry.Name = path.Join(path.Base(target), entry.Name)
			fromAbove = append(fromAbove, entry)
		}
	}
	return d.extract(ctx, name, guestDir, fromAbove)
}

// claimHelper returns the name for a helper container of the sandbox's. If remove fails, the sandbox's end tries again.
func (in *instance) claimHelper() (name string, remove func() error) {
	name, in.hasHelper = in.name+helperSuffix, true
	return name, func() error {
		err := in.daemon.remove(name)
		in.hasHelper = err != nil
		return err
	}
}
