package service

import (
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
)

// What one request may carry.
const (
	maxFiles      = 1000
	maxEnvBytes   = 1 << 20
	maxLabels     = 32
	maxLabelBytes = 256
)

func checkEnv(env map[string]string) error {
	size := 0
	for name, value := range env {
		size += len(name) + len(value)
	}
	if size > maxEnvBytes {
		return errdefs.Invalidf("env is larger than %d MiB; pass such data in a file", maxEnvBytes>>20)
	}
	return nil
}

func checkLabels(labels map[string]string) error {
	for name, value := range labels {
		if len(labels) > maxLabels || max(len(name), len(value)) > maxLabelBytes {
			return errdefs.Invalidf("there are too many labels, or one is too long; give up to %d, with names and values of up to %d bytes", maxLabels, maxLabelBytes)
		}
	}
	return nil
}

func checkFiles(files []config.File) error {
	if len(files) > maxFiles {
		return errdefs.Invalidf("the request has %d files, and %d is the most; send an archive and unpack it", len(files), maxFiles)
	}
	return nil
}
