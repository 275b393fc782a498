package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/audit"
	"github.com/sable/sable/images/dockerfile"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config/quantity"
	"github.com/sable/sable/internal/host/egress"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/packages"
)

// hostPath takes a template's relative path to be beside the config, wherever Sable was started.
func (o *Options) hostPath(path string) (string, error) {
	switch {
	case o.folder == "" || filepath.IsAbs(path):
		return path, nil
	case path == "" || path[0] == '~':
		return "", fmt.Errorf("%q is not a path, since no shell reads this file; write it out in full", path)
	}
	return filepath.Join(o.folder, path), nil
}

// program leaves a bare name for the PATH.
func (o *Options) program(path string) (string, error) {
	if filepath.Base(path) == path {
		return path, nil
	}
	return o.hostPath(path)
}

// requirement takes the path of a wheel as hostPath does.
func (o *Options) requirement(line string) (string, error) {
	if o.folder == "" {
		return line, nil
	}
	return packages.Anchored(line, o.folder), nil
}

// dockerfileAt takes a Dockerfile, whose folder is then the context, or that folder.
func dockerfileAt(path string) (sable.BuildSource, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, errdefs.Invalidf("{Build} needs a Dockerfile or its folder (%w); correct the path", err)
	} else if info.IsDir() {
		return dockerfile.At(path, dockerfile.Options{})
	}
	return dockerfile.At(filepath.Dir(path), dockerfile.Options{File: path})
}

// volume reads HOST:GUEST[:ro|:rw].
func (o *Options) volume(text string) (sable.Mount, error) {
	drive := filepath.VolumeName(text) // C: on Windows
	parts := strings.Split(text[len(drive):], ":")
	if len(parts) == 2 {
		parts = append(parts, "ro")
	}
	if len(parts) != 3 || parts[2] != "ro" && parts[2] != "rw" {
		return sable.Mount{}, fmt.Errorf("%q is not a mount; write HOST:GUEST, HOST:GUEST:ro or HOST:GUEST:rw", text)
	}
	host, err := o.hostPath(drive + parts[0])
	return sable.Mount{Host: host, Guest: parts[1], Writable: parts[2] == "rw"}, err
}

func parseAuditLimit(text string) (int64, error) {
	switch text {
	case "unlimited":
		return audit.Unlimited, nil
	case "0":
		return audit.NoOutput, nil
	}
	size, err := quantity.Size(text)
	if err != nil {
		return 0, errors.New("not a size; write one such as 64k or 10m, 0 to keep only hashes, or unlimited")
	}
	return size, nil
}

func checkLevel(text string) error {
	if !slices.Contains([]sable.Level{sable.LevelProcess, sable.LevelContainer, sable.LevelUserKernel, sable.LevelVM, sable.LevelHosted}, sable.Level(text)) {
		return fmt.Errorf("%q is not an isolation level; use process, container, user-kernel, vm or hosted", text)
	}
	return nil
}

func checkGlob(glob string) error { return mounts.CheckGlobs("hide", []string{glob}) }
func checkPip(want string) error  { return checkPackages(packages.Set{Pip: []string{want}}) }
func checkNPM(want string) error  { return checkPackages(packages.Set{NPM: []string{want}}) }
func checkRule(rule string) error { return checkNetwork(egress.Config{Allow: []string{rule}}) }
func checkPin(pin string) error   { return checkNetwork(egress.Config{Pins: []string{pin}}) }

func checkApt(want string) error {
	_, err := packages.Set{Apt: []string{want}}.AptPackages()
	return err
}

func checkPackages(set packages.Set) error {
	_, err := set.Wants()
	return err
}

// checkNetwork checks the rules alone. A secret needs its value only where its template is used.
func checkNetwork(network egress.Config) error {
	network.Getenv = func(name string) string {
		if slices.ContainsFunc(network.Secrets, func(s string) bool { return SecretName(s) == name }) {
			return "set"
		}
		return ""
	}
	gateway, err := egress.New(network)
	if err == nil {
		gateway.Close()
	}
	return err
}
