package docker

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"strings"

	"github.com/moby/moby/client"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
)

// This file has what Podman needs because its service reads Docker's API differently.

// placeholder is a file that is in a volume only until the guest starts.
const placeholder = ".sable-placeholder"

// keepEmpty keeps the image's files out of a volume. Podman ignores NoCopy, and fills any
// volume that is empty. In a copied folder, those files would then be copied to the host.
func (l *layout) keepEmpty(volume string) {
	l.addToVolume(volume, tar.Header{Name: placeholder, Mode: 0o600})
	l.survey.Remove = append(l.survey.Remove, protocol.Text(path.Join(volume, placeholder)))
}

// extractForPodman unpacks entries in a helper container's volumes. Podman reaches a volume only by a path
// inside it, and gives a volume to root after the first archive that it unpacks there, so each gets two.
func (d *daemon) extractForPodman(ctx context.Context, helper string, byVolume map[string][]tarEntry) error {
	for dir, entries := range byVolume {
		for range 2 {
			if err := d.extract(ctx, helper, dir, entries); err != nil {
				return err
			}
		}
	}
	return nil
}

// podmanControllers returns the cgroup controllers that Podman's service has. Only Podman's own API lists them.
func (d *daemon) podmanControllers(ctx context.Context) ([]string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+client.DummyHost+"/v"+d.api.ClientVersion()+"/libpod/info", nil)
	if err != nil {
		return nil, err
	}
	response, err := d.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, errors.New(response.Status)
	}
	var info struct {
		Host struct{ CgroupControllers []string }
	}
	err = json.NewDecoder(response.Body).Decode(&info)
	return info.Host.CgroupControllers, err
}

// podmanMisreads are the characters that a mount's paths cannot have. Podman joins its fields with commas and splits them again.
const podmanMisreads = ",\"\r\n"

func (l *layout) checkMountsForPodman() error {
	for _, m := range l.host.Mounts {
		if strings.ContainsAny(m.Source+m.Target, podmanMisreads) {
			return errdefs.Unsupportedf("Podman cannot mount at %q; give a guest path with no comma, double quote or line break", m.Target)
		}
	}
	return nil
}
