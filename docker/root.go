package docker

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/enclosemsg"
)

// A writable root is the container's own layer, and the code is root in a user namespace that the guest makes there.

// runtimeSuffix follows a sandbox's name in that of its volume for protocol.Runtime.
const runtimeSuffix = "-runtime"

// needsShift reports whether the container's root is that of the daemon's machine.
func (l *layout) needsShift() bool {
	return l.plan.WritableRoot && !l.ownKernel() && !l.daemon.hasSecurity("rootless") && !l.daemon.hasSecurity("userns")
}

// prepareRoot makes what a container with a writable root needs of the daemon.
func (in *instance) prepareRoot(ctx context.Context) (err error) {
	if in.needsShift() {
		if in.shifted, err = in.shiftedImage(ctx); err != nil {
			return err
		}
	}
	// Only a volume can be mounted twice: read-only for the code, and writable for the guest.
	in.hasVolume = true
	_, err = in.daemon.api.VolumeCreate(ctx, client.VolumeCreateOptions{
		Name: in.name + runtimeSuffix, Driver: "local", Labels: map[string]string{labelSandbox: in.plan.ID},
		DriverOpts: map[string]string{"type": "tmpfs", "device": "tmpfs", "o": fmt.Sprintf("nosuid,nodev,size=%d,mode=777", protocol.RuntimeSize)},
	})
	return in.daemon.failure("make a volume", err)
}

// openRoot follows confine, in place of scratch and sealVolumes. name is the sandbox's.
func (l *layout) openRoot(name string, bound []mounts.Mount) {
	enclosure := l.plan.Enclosure(slices.DeleteFunc(slices.Clone(l.plan.Mounts), func(m mounts.Mount) bool { return has(bound, &m) }))
	enclosure.Kata = l.level == sable.LevelVM
	l.info.User, l.info.WorkDir = l.image.user, l.image.workDir
	l.config.User, l.survey.UID, l.survey.GID = "0:0", 0, 0
	l.host.ReadonlyRootfs, l.host.CapAdd, l.host.Tmpfs = false, slices.Clone(enclosemsg.Capabilities), map[string]string{}
	if l.level != sable.LevelUserKernel {
		l.host.CapAdd = append(l.host.CapAdd, "SYS_ADMIN")
	}
	if l.needsShift() {
		l.config.Image, l.host.UsernsMode, enclosure.First = l.shifted, "host", shift // whatever Podman's default is
	}
	if !l.ownKernel() {
		enclosure.Owner = userOf(l.plan.Tenant).uid
		if l.plan.Tenant != "" {
			l.info.Weaken("tenants", "namespaces", "every writable root of this daemon has the same ids on its machine, so tenants share the kernel's quotas of pipe buffers and epoll watches", true)
		}
	}
	l.user = user{enclosure.First, enclosure.First}
	text, _ := json.Marshal(enclosure) // its types cannot fail
	l.config.Cmd = []string{enclosemsg.Mode, string(text)}

	for _, at := range []string{protocol.Runtime, enclosemsg.Runtime} {
		l.host.Mounts = append(l.host.Mounts, mount.Mount{
			Type: mount.TypeVolume, Source: name + runtimeSuffix, Target: at, ReadOnly: at == protocol.Runtime, VolumeOptions: &mount.VolumeOptions{NoCopy: true},
		})
	}
	l.survey.Paths = append(l.survey.Paths, protocol.Runtime) // runsc may keep the two apart
	if !l.plan.Mounted(protocol.SharedMemory) {
		l.host.Tmpfs[protocol.SharedMemory] = l.tmpfs(min(l.plan.Disk, l.plan.Memory/2), l.plan.Inodes(), protocol.ScratchModes[protocol.SharedMemory])
	}
	for _, dir := range l.image.volumes { // any other is polled with the root
		if dir != protocol.SharedMemory && (slashpath.Within(dir, "/dev") || slashpath.Within(dir, "/sys")) {
			l.host.Tmpfs[dir] = "ro"
		}
	}
	if l.daemon.mayCapLayers() { // with some slack, since the guest must see the limit passed to report it
		l.host.StorageOpt = map[string]string{"size": strconv.FormatInt(l.plan.Disk+l.plan.Disk/8+1<<20, 10)}
	}
}

// mayCapLayers reports whether the daemon's storage is of a kind that can have a quota for a container's layer alone.
func (d *daemon) mayCapLayers() bool {
	return d.info.Driver == "zfs" || slices.Contains(d.info.DriverStatus, [2]string{"Backing Filesystem", "xfs"})
}

// describeRoot follows a start that has succeeded.
func (l *layout) describeRoot() {
	backstop := ""
	if l.host.StorageOpt != nil {
		backstop = "; the daemon caps its layer an eighth higher"
	}
	l.info.PollLayer(l.plan, backstop)
}

// cannotEnclose explains a guest that ended before it had its user namespace, or a daemon that could not shift an image.
func (l *layout) cannotEnclose(why string) error {
	return errdefs.Unsupportedf("the Docker daemon at %s cannot give the code a root that is not its machine's (%s); "+
		"allow user namespaces there, or use rootless Docker, userns-remap or a current runsc as {Runtime}, or leave out {WritableRoot} and {User}",
		l.daemon.host, termsafe.Line(why, 400))
}
