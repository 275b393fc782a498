// Package statedir locates what Sable keeps between runs.
package statedir

import (
	"os"
	"path/filepath"
	"runtime"

	"github.com/sable/sable/internal/base/errdefs"
)

// RootRuntime holds what all of root's Sable processes share until the machine restarts.
const RootRuntime = "/run/sable"

// Home returns the absolute path of SABLE_HOME, which need not exist.
func Home() (string, error) {
	if dir := os.Getenv("SABLE_HOME"); dir != "" {
		return filepath.Abs(dir)
	}
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "sable"), nil
	}
	if dir := os.Getenv("LOCALAPPDATA"); runtime.GOOS == "windows" && dir != "" {
		return filepath.Join(dir, "sable"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", errdefs.Unavailablef("no folder for Sable's state: %v; set SABLE_HOME to a folder that you can write", err)
	}
	return filepath.Join(home, ".local", "state", "sable"), nil
}

// Dir returns the named folder in SABLE_HOME, made if need be, private to its owner.
func Dir(name string) (string, error) {
	home, err := Home()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(home, name)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", Explain(errdefs.Unavailablef("cannot make Sable's state folder: %w; set SABLE_HOME to a folder that you can write", err))
	}
	return dir, nil
}
