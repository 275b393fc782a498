package service

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/host/exports"
	"github.com/sable/sable/internal/host/portproxy"
)

// An exported file is a copy, since its sandbox often ends before the user comes for it. Each tenant has
// a folder of them. A file's name there is a hash of its token and its name, so they outlast a restart.

const (
	exportStore = "downloads"
	exportLife  = 24 * time.Hour
)

func hashOf(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// export keeps a copy of a file under a name, and returns the token that opens it.
func (sb *Sandbox) export(ctx context.Context, path, name string) (token string, err error) {
	t := sb.tenant
	if err := sb.service.disk.admit(t.name, 0); err != nil {
		return "", err
	}
	dir, err := statedir.Dir(filepath.Join(exportStore, hashOf(t.name)))
	if err != nil {
		return "", err
	}
	t.exporting.Lock()
	defer t.exporting.Unlock()
	token, used := portproxy.NewToken(), sweepExports(dir)
	return token, used.Save(filepath.Join(dir, hashOf(token+"/"+name)), func(w io.Writer) error { return sb.sandbox.Download(ctx, path, w) })
}

// OpenExport returns the file that a token and a name stand for.
func (s *Service) OpenExport(token, name string) (*os.File, error) {
	for _, dir := range exportFolders() {
		file := filepath.Join(dir, hashOf(token+"/"+name))
		if info, err := os.Stat(file); err == nil && time.Since(info.ModTime()) < exportLife {
			return os.Open(file)
		}
	}
	return nil, errdefs.Classf(ErrNotFound, "there is no such file; the URL is wrong, or more than a day old")
}

func exportFolders() (dirs []string) {
	home, err := statedir.Home()
	if err != nil {
		return nil
	}
	tenants, _ := os.ReadDir(filepath.Join(home, exportStore)) // there is none until the first export
	for _, tenant := range tenants {
		dirs = append(dirs, filepath.Join(home, exportStore, tenant.Name()))
	}
	return dirs
}

// sweepExports removes a tenant's files that are too old, and counts the rest.
func sweepExports(dir string) *exports.Used {
	used := &exports.Used{}
	entries, _ := os.ReadDir(dir) // a folder that cannot be read cannot be written either
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || time.Since(info.ModTime()) >= exportLife && os.Remove(filepath.Join(dir, entry.Name())) == nil {
			continue
		}
		used.Bytes, used.Files = used.Bytes+info.Size(), used.Files+1
	}
	return used
}

func (s *Service) keepSweepingExports() {
	s.poll(func() time.Duration {
		for _, dir := range exportFolders() {
			sweepExports(dir)
		}
		return time.Hour
	})
}
