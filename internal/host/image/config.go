package image

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
)

const hostPlatform = "linux/" + runtime.GOARCH

// parseConfig fills in a record's platform, environment and layers from an
// image's configuration, which must describe as many layers as its manifest.
func parseConfig(data []byte, layers int) (record, error) {
	var rec record
	var config v1.ConfigFile
	if err := json.Unmarshal(data, &config); err != nil {
		return rec, errdefs.Invalidf("its configuration is damaged (%w); rebuild the image", err)
	}
	if config.OS != "linux" {
		return rec, errdefs.Invalidf("it is for the system %q; use a Linux container image", termsafe.Line(config.OS, 40))
	}
	if len(config.RootFS.DiffIDs) != layers {
		return rec, errdefs.Invalidf("its manifest has %d layers and its configuration %d; rebuild the image", layers, len(config.RootFS.DiffIDs))
	}
	if layers > maxLayers {
		return rec, errdefs.Invalidf("it has more than %d layers; rebuild it with fewer", maxLayers)
	}
	for _, id := range config.RootFS.DiffIDs {
		if id.Algorithm != "sha256" {
			return rec, errdefs.Invalidf("a layer has no SHA-256 digest; rebuild the image")
		}
		rec.Layers = append(rec.Layers, id.Hex)
	}
	for _, variable := range config.Config.Env {
		if strings.Index(variable, "=") > 0 && !strings.Contains(variable, "\x00") {
			rec.Env = append(rec.Env, variable)
		}
	}
	platform := v1.Platform{OS: config.OS, Architecture: config.Architecture, Variant: config.Variant}
	rec.Platform = termsafe.Line(platform.String(), 60)
	return rec, checkPlatform(rec.Platform)
}

func (s *Store) configOf(rec record) ([]byte, error) {
	if rec.Format == 1 {
		return nil, errFormat1
	}
	config, err := os.ReadFile(s.path("configs", rec.ConfigID))
	if err != nil || hashOf(string(config)) != rec.ConfigID {
		return nil, errdefs.Unavailablef("its stored configuration is damaged; pull or import it again")
	}
	return config, nil
}

// Config returns the image's whole configuration.
func (r *Ref) Config() (*v1.ConfigFile, error) {
	data, err := r.store.configOf(r.rec)
	if err != nil {
		return nil, fmt.Errorf("cannot use %s: %w", r.Name, err)
	}
	return v1.ParseConfigFile(bytes.NewReader(data))
}

// rootConfig makes up the configuration of a root tarball, which is its one layer.
func rootConfig(id string) []byte {
	return fmt.Appendf(nil, `{"architecture":%q,"os":"linux","config":{},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]},"history":[{"created_by":"sable image import"}]}`, runtime.GOARCH, id)
}

func checkPlatform(platform string) error {
	if !strings.HasPrefix(platform+"/", hostPlatform+"/") {
		return errdefs.Invalidf("it is built for %s, not %s; use another image", platform, hostPlatform)
	}
	return nil
}

// ReadMetadata reads a JSON document of bounded size, and closes r. It takes
// what a call that opens one returns.
func ReadMetadata(r io.ReadCloser, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, maxMetadata+1))
	if len(data) > maxMetadata {
		return nil, errdefs.Invalidf("its manifest or configuration is over %d MiB; rebuild the image", maxMetadata>>20)
	}
	return data, err
}
