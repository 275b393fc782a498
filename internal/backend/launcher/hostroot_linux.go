package launcher

import (
	"context"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

// describeHostOverlay lays a writable layer over each folder of the host image that can have one.
func (in *Instance) describeHostOverlay(ctx context.Context, config *setup.Config) error {
	entries, err := in.HostImage(ctx)
	if err != nil {
		return err
	}
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return err
	}
	// An overlay would show what a mount beneath the folder covers, in place of that mount.
	isWhole := func(dir protocol.Text) bool {
		return !slices.ContainsFunc(strings.Split(string(table), "\n"), func(line string) bool {
			fields := strings.SplitN(line, " ", 6)
			return len(fields) == 6 && strings.HasPrefix(fields[4], string(dir)+"/")
		})
	}
	var masks []setup.Entry // they come last, so that no layer covers them
	for _, e := range entries {
		if len(e.Masks) > 0 {
			masks, e.Masks = append(masks, setup.Entry{Path: e.Path, Masks: e.Masks}), nil
		}
		if e.Source != nil && isWhole(e.Source.Path) {
			e.Layer = &setup.Layer{}
		}
		config.Image = append(config.Image, e)
		if local := protocol.Text("/usr/local"); e.Path == "/usr" && e.Layer == nil && isWhole(local) && isFolder(string(local)) {
			config.Image = append(config.Image, setup.Entry{Path: local, Source: &setup.Source{Path: local}, Layer: &setup.Layer{}})
		}
	}
	config.Image = append(config.Image, masks...)
	if in.User.Own {
		return in.mapHostFolders(config.Image)
	}
	return nil
}

func isFolder(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// mapHostFolders gives each layer a view with the sandbox's ids, if its file system can have one.
func (in *Instance) mapHostFolders(entries []setup.Entry) error {
	ids, err := in.User.HostIDs(in.Guest)
	if err != nil {
		return explain(err)
	}
	defer ids.Close()
	for _, e := range entries {
		if e.Layer == nil {
			continue
		}
		fd, err := (&setup.Source{Path: e.Source.Path}).Detach()
		if err != nil {
			return explain(err)
		}
		if setup.Restrict(fd, setup.MountReadOnly) != nil || ids.Map(fd) != nil {
			unix.Close(fd)
			continue
		}
		e.Layer.Mapped = in.Pass(os.NewFile(uintptr(fd), string(e.Path)))
	}
	return nil
}
