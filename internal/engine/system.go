package engine

import (
	"context"
	"net/http"
	"time"
)

// Info describes a daemon.
type Info struct {
	ID, Name, OSType, Architecture, KernelVersion string
	SystemTime                                    time.Time

	DefaultRuntime  string
	Runtimes        map[string]Runtime
	SecurityOptions []string

	// The daemon drops a limit that it cannot hold, with only a warning.
	MemoryLimit, SwapLimit, PidsLimit bool
	CPUQuota                          bool `json:"CpuCfsQuota"`
	CgroupVersion                     string
}

// Runtime is a program, or a containerd shim, that runs containers.
type Runtime struct {
	Path string
	Type string `json:"runtimeType"`
}

// Info asks the daemon about itself.
func (c *Client) Info(ctx context.Context) (info Info, err error) {
	err = c.call(ctx, http.MethodGet, "/info", nil, &info)
	return info, err
}

// Volume makes a local volume unless it exists, and returns its path on the daemon's machine.
func (c *Client) Volume(ctx context.Context, name string, labels map[string]string) (string, error) {
	var volume struct{ Mountpoint string }
	err := c.call(ctx, http.MethodGet, "/volumes/"+name, nil, &volume)
	if Status(err) == http.StatusNotFound {
		err = c.call(ctx, http.MethodPost, "/volumes/create", map[string]any{"Name": name, "Driver": "local", "Labels": labels}, &volume)
		if err != nil && c.call(ctx, http.MethodGet, "/volumes/"+name, nil, &volume) == nil {
			err = nil // Podman refuses the second of two who make it at once
		}
	}
	return volume.Mountpoint, err
}

// RemoveVolume removes a volume if it exists.
func (c *Client) RemoveVolume(ctx context.Context, name string) error {
	return unlessMissing(c.call(ctx, http.MethodDelete, "/volumes/"+name, nil, nil))
}
