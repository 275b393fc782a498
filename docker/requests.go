package docker

import (
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"strings"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sable/sable/internal/base/retry"
)

// This file has the requests that take more than one plain call of Moby's client.

// create waits for the daemon's answer even after a cancel, or the container
// could come into being after it was removed.
func (d *daemon) create(ctx context.Context, name string, config *container.Config, host *container.HostConfig) error {
	uncanceled, cancel := context.WithTimeout(context.WithoutCancel(ctx), stepTimeout)
	defer cancel()
	_, err := d.api.ContainerCreate(uncanceled, client.ContainerCreateOptions{Name: name, Config: config, HostConfig: host})
	return cmp.Or(err, ctx.Err())
}

// attach returns a container's standard input and output as one stream, and
// writes its standard error to stderr. ctx bounds only the attaching.
func (d *daemon) attach(ctx context.Context, name string, stderr io.Writer) (io.ReadWriteCloser, error) {
	attached, err := d.streams.ContainerAttach(ctx, name, client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	if err != nil {
		return nil, err
	}
	return &attachment{WriteCloser: attached.Conn, frames: attached.Reader, stderr: stderr}, nil
}

// attachment takes apart the daemon's frames: a stream's number, three zeros, a big-endian
// length and the bytes. stdcopy.StdCopy would allocate whatever length a frame claims.
type attachment struct {
	io.WriteCloser
	frames io.Reader
	stderr io.Writer
	left   int64 // of a frame of standard output
}

func (a *attachment) Read(p []byte) (int, error) {
	for a.left == 0 {
		var header [8]byte
		if _, err := io.ReadFull(a.frames, header[:]); err != nil {
			return 0, err
		}
		size := int64(binary.BigEndian.Uint32(header[4:]))
		if stdcopy.StdType(header[0]) == stdcopy.Stdout {
			a.left = size
		} else if _, err := io.CopyN(a.stderr, a.frames, size); err != nil {
			return 0, err
		}
	}
	n, err := io.LimitReader(a.frames, a.left).Read(p)
	a.left -= int64(n)
	return n, err
}

// remove kills a container, and returns when it and its unnamed volumes are gone.
func (d *daemon) remove(name string) error {
	ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
	defer cancel()
	begun := time.Now()
	// The daemon may be removing it already. Docker calls that a conflict, and Podman an internal error.
	inProgress := func(err error) bool {
		return cerrdefs.IsConflict(err) || cerrdefs.IsInternal(err) && time.Since(begun) < 3*time.Second
	}
	err := retry.Policy{First: 2 * time.Millisecond, Longest: 100 * time.Millisecond}.While(ctx, inProgress, func() error {
		_, err := d.api.ContainerRemove(ctx, name, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
		return ignoreNotFound(err)
	})
	return d.failure("remove the container "+name, err)
}

// ensureVolume makes a local volume unless it exists, and returns its path on the daemon's machine.
func (d *daemon) ensureVolume(ctx context.Context, name string, labels map[string]string) (string, error) {
	found, err := d.api.VolumeInspect(ctx, name, client.VolumeInspectOptions{})
	if !cerrdefs.IsNotFound(err) {
		return found.Volume.Mountpoint, d.failure("make a volume", err)
	}
	made, err := d.api.VolumeCreate(ctx, client.VolumeCreateOptions{Name: name, Driver: "local", Labels: labels})
	if err != nil { // Podman refuses the second of two who make it at once
		if found, err := d.api.VolumeInspect(ctx, name, client.VolumeInspectOptions{}); err == nil {
			return found.Volume.Mountpoint, nil
		}
	}
	return made.Volume.Mountpoint, d.failure("make a volume", err)
}

// removeVolumes removes those of the sandbox that has the name.
func (d *daemon) removeVolumes(name string) error {
	ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
	defer cancel()
	label := labelSandbox + "=" + strings.TrimPrefix(name, namePrefix)
	found, err := d.api.VolumeList(ctx, client.VolumeListOptions{Filters: client.Filters{}.Add("label", label)})
	for _, volume := range found.Items {
		if err == nil && strings.HasPrefix(volume.Name, name) {
			_, err = d.api.VolumeRemove(ctx, volume.Name, client.VolumeRemoveOptions{})
			err = ignoreNotFound(err)
		}
	}
	return d.failure("remove the volumes of "+name, err)
}

func ignoreNotFound(err error) error {
	if cerrdefs.IsNotFound(err) {
		return nil
	}
	return err
}
